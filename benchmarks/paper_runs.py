"""The runs behind `benchmarks.paper`: every method on one power-law split of one data set."""

import time

import numpy as np

from benchmarks.protocol import IMAGES, Split, mlp, shuffled
from confacq_stream import Selector

BUDGETS = (0.01, 0.05, 0.1, 0.2)  # shares of the pool
KS = (1, 2, 4, 8)
DELTAS = (5, 10, 20, 35, 50, 100)
K_BUDGET, DELTA_BUDGET = 0.05, 0.1
METHODS = ("sa", "ba", "knn-sa", "knn-ba", "da", "random", "equal")
REFITTED = ("sa", "ba", "knn-ba", "da", "random")
REFIT_BUDGETS = (0.05, 0.2)
HELD_OUT = 2000


def power_law_split(folder, name, seed, size):
    """T : E : D = 1 : 4 : 5, where the class ranked i at random enters T with weight 1 / i."""
    rows, rng = shuffled(folder, name, seed), np.random.default_rng(seed)
    held_out, rest = rows[:HELD_OUT], rows[HELD_OUT : HELD_OUT + size]
    weights = 1 / (1 + rng.permutation(rows.y.max() + 1))[rest.y]
    tenth = len(rest) // 10
    train = rng.choice(len(rest), tenth, replace=False, p=weights / weights.sum())
    others = rest[np.setdiff1d(np.arange(len(rest)), train)]
    return Split(rest[train], others[: 4 * tenth], others[4 * tenth :], held_out, 0)


def calibration_error(probabilities, hits, bins=10):
    """Expected calibration error of the top probability, over bins of equal width."""
    places = np.minimum((probabilities * bins).astype(int), bins - 1)
    return np.abs(np.bincount(places, probabilities - hits)).sum() / len(hits)


class Experiment:
    def __init__(self, split, seed):
        self.split, self.seed = split, seed
        self.model = mlp(seed).fit(split.train.x, split.train.y)
        self.before = self.judged(self.model, split.train.x, split.train.y)

    def confidence(self, model, x, y):
        selector = Selector(model=model, scale="none").fit(x, y)
        return selector.confidence(self.split.held_out.x).mean()

    def judged(self, model, x, y):
        held_out = self.split.held_out
        hits = model.predict(held_out.x) == held_out.y
        error = calibration_error(model.predict_proba(held_out.x).max(axis=1), hits)
        return {
            "refitted_gain": self.confidence(model, x, y),
            "accuracy": 100 * hits.mean(),
            "calibration": 100 * (1 - error),
            "reliability": 100 * (hits.mean() + 1 - error) / 2,
        }

    def run(self, method, share, refit=False, certify=False, **settings):
        train, pool = self.split.train, self.split.pool
        budget = round(share * len(pool))
        selector = Selector(
            budget,
            method=method,
            model=self.model,
            scale="none",
            seed=self.seed,
            on_shift="off",
            certify=False,
            **{"delta_b": budget} | settings,
        ).fit(train.x, train.y, self.split.evaluation.x)
        start = time.process_time()
        selection = selector.select(pool.x)
        record = {"method": method, "budget": share, "seconds": time.process_time() - start}
        bought = pool[selection.rows]
        x, y = np.vstack([train.x, bought.x]), np.concatenate([train.y, bought.y])
        record["gain"] = self.confidence(self.model, x, y) - self.before["refitted_gain"]
        record["spent"] = len(bought) / budget
        if refit:
            after = self.judged(mlp(self.seed).fit(x, y), x, y)
            record |= {name: after[name] - self.before[name] for name in after}
        if certify:
            found = selector.set_params(certify=True).select(pool.x)
            record |= {
                "independence": found.top_b_independence,
                "dominance": found.progressive_dominance,
                "of_bound": found.gain / found.bound,
            }
        return record


def runs(folder, name, seed, size):
    """One record a run. `sweep` says which figures it belongs to."""
    experiment = Experiment(power_law_split(folder, name, seed, size), seed)
    for method in ("knn-sa", "da"):
        experiment.run(method, BUDGETS[0])  # loads the kernels
    for share in BUDGETS:
        for method in METHODS:
            refit = method in REFITTED and share in REFIT_BUDGETS
            certify = method == "sa" and share in (BUDGETS[0], K_BUDGET)
            yield {"sweep": "budget", **experiment.run(method, share, refit, certify)}
    for k in KS:
        yield {"sweep": "k", "k": k, **experiment.run("knn-ba", K_BUDGET, k=k)}
    for delta in DELTAS:
        run = experiment.run("da", DELTA_BUDGET, delta_b=delta)
        yield {"sweep": "delta_b", "delta_b": delta, **run}
    # One default forest on a thousand pixels takes longer than all the rest together.
    for regressor in ("knn", "mlp", "forest") if name not in IMAGES else ():
        run = experiment.run("da", K_BUDGET, regressor=regressor)
        yield {"sweep": "regressor", "regressor": regressor, **run}
