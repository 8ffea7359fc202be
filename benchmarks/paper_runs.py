"""The runs behind `benchmarks.paper`: every method on one power-law split of one data set."""

import time

import numpy as np

from benchmarks import judge
from benchmarks.protocol import IMAGES, Split, mlp, shuffled
from confacq_stream import Selector

ROWS, HELD_OUT = 5000, 2000
BUDGETS = (0.01, 0.05, 0.1, 0.2)  # shares of the pool
METHODS = ("sa", "ba", "knn-sa", "knn-ba", "da", "random", "equal")
KS = (1, 2, 4, 8)
DELTAS = (5, 10, 20, 35, 50, 100)
USUAL_BUDGET, DELTA_BUDGET = 0.05, 0.1
REFITTED, REFIT_BUDGETS = ("sa", "ba", "knn-ba", "da", "random"), (0.05, 0.2)


def power_law_split(rows, seed, held=HELD_OUT):
    """T : E : D = 1 : 4 : 5, where the class ranked i at random enters T with weight 1 / i."""
    rng = np.random.default_rng(seed)
    held_out, rest = rows[:held], rows[held : held + ROWS]
    weights = 1 / (1 + rng.permutation(rows.y.max() + 1))[rest.y]
    tenth = len(rest) // 10
    train = rng.choice(len(rest), tenth, replace=False, p=weights / weights.sum())
    others = rest[np.setdiff1d(np.arange(len(rest)), train)]
    return Split(rest[train], others[: 4 * tenth], others[4 * tenth :], held_out, 0)


class Experiment:
    def __init__(self, split, seed):
        self.split, self.seed = split, seed
        self.model = mlp(seed).fit(split.train.x, split.train.y)
        self.before = judge.held_out(split, self.model, [])

    def selector(self, method, share, **settings):
        """Unless told otherwise, DA buys in one round, as in the paper's figure 9."""
        budget, train = round(share * len(self.split.pool)), self.split.train
        usual = {"scale": "none", "on_shift": "off", "certify": False, "delta_b": budget}
        usual["objective"] = "confidence"
        return Selector(
            budget, method=method, model=self.model, seed=self.seed, **usual | settings
        ).fit(train.x, train.y, self.split.evaluation.x)

    def run(self, method, share, refit=False, **settings):
        selector = self.selector(method, share, **settings)
        start = time.process_time()
        rows = selector.select(self.split.pool.x).rows
        record = {"method": method, "budget": share, "seconds": time.process_time() - start}
        record["spent"] = len(rows) / selector.budget
        record["gain"] = (judge.held_out(self.split, self.model, rows) - self.before)[0]
        if refit:
            gain, accuracy, error = (
                judge.held_out_refitted(self.split, self.seed, rows) - self.before
            )
            record |= {"refitted": gain, "accuracy": 100 * accuracy, "calibration": -100 * error}
        return record | settings

    def certified(self, share):
        found = self.selector("sa", share, certify=True).select(self.split.pool.x)
        return {
            "budget": share,
            "independence": found.top_b_independence,
            "dominance": found.progressive_dominance,
            "of_bound": found.gain / found.bound,
        }


def runs(folder, name, seed):
    """One record a run. `sweep` says which figures it belongs to."""
    experiment = Experiment(power_law_split(shuffled(folder, name, seed), seed), seed)
    pool = experiment.split.pool
    for method in ("knn-sa", "da"):
        experiment.selector(method, BUDGETS[0]).select(pool.x)  # loads the kernels
    yield {"sweep": "start", "accuracy": 100 * experiment.before[1]}
    for share in BUDGETS:
        yield {"sweep": "conditions", **experiment.certified(share)}
        for method in METHODS:
            refit = method in REFITTED and share in REFIT_BUDGETS
            yield {"sweep": "budget", **experiment.run(method, share, refit)}
    for share in REFIT_BUDGETS:
        run = experiment.run("sa", share, refit=True, objective="balanced")
        yield {"sweep": "budget", **run, "method": "sa balanced"}
    for k in KS:
        kept = len(experiment.selector("knn-ba", USUAL_BUDGET, k=k).candidates(pool.x))
        run = experiment.run("knn-ba", USUAL_BUDGET, k=k)
        yield {"sweep": "k", "candidates": kept / len(pool), **run}
    for delta in DELTAS:
        yield {"sweep": "delta_b", **experiment.run("da", DELTA_BUDGET, delta_b=delta)}
    # One default forest on a thousand pixels takes longer than all the rest together.
    for regressor in ("trees", "forest", "knn", "mlp") if name not in IMAGES else ():
        yield {"sweep": "regressor", **experiment.run("da", USUAL_BUDGET, regressor=regressor)}
