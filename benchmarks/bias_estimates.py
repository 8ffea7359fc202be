"""Are the logged probabilities right, and do the intervals made from them cover the truth?"""

import numpy as np
from scipy.stats import sem
from sklearn.naive_bayes import GaussianNB

from benchmarks.protocol import (
    TIME_ORDERED,
    mlp,
    ordered_split,
    parser,
    publish,
    shuffled_split,
    table,
)
from confacq_stream import Acquirer
from confacq_stream.bias import inverse_probability_weights, stream_estimates

REPLAYS, STRETCHES = 200, 8
DATA_SETS = ("har70", "letter", "gas")


def replay(split, model, order, seed, refit_every):
    pool = split.pool[order]
    acquirer = Acquirer(
        split.train.x,
        split.train.y,
        evaluation=split.evaluation and split.evaluation.x,
        model=model,
        objective="confidence",
        refit_every=refit_every,
        budget=split.budget,
        horizon=len(pool),
        scale="none",
        seed=seed,
    )
    # Labels come between stretches, so M is known for every sample and not only the bought ones.
    hits = []
    for places in np.array_split(np.arange(len(pool)), STRETCHES):
        hits.append(acquirer.model.predict(pool.x[places]) == pool.y[places])
        for purchase in acquirer.offer(pool.x[places]):
            acquirer.label(purchase.id, pool.y[purchase.row])
    bought, status = acquirer.purchases, acquirer.status()
    chances = [purchase.probability for purchase in bought]
    estimates = stream_estimates(
        chances, [purchase.predicted for purchase in bought], [p.label for p in bought]
    )
    # Buying closes only when the budget runs out, so the closed samples are the last ones.
    seen_open = status["seen"] - status["closed"]
    return estimates["accuracy"] | {
        "truth": np.concatenate(hits)[:seen_open].mean(),
        "total": inverse_probability_weights(chances).sum(),
        "open": seen_open,
    }


def measure(folder, name):
    """Each figure of `replay`, as an array over the replays."""
    ordered = name in TIME_ORDERED
    split = (ordered_split if ordered else shuffled_split)(folder, name, 0)
    # Naive Bayes, as refitting a forest would take most of the time.
    model = (GaussianNB() if ordered else mlp(0)).fit(split.train.x, split.train.y)
    runs = []
    for seed in range(REPLAYS):
        order = slice(None) if ordered else np.random.default_rng(seed).permutation(len(split.pool))
        runs.append(replay(split, model, order, seed, refit_every=10 if ordered else 0))
    return {figure: np.array([run[figure] for run in runs]) for figure in runs[0]}


def coverage(run):
    return np.mean((run["low"] <= run["truth"]) & (run["truth"] <= run["high"]))


def summarise(results):
    rows = [
        [
            f"`{name}`",
            f"{run['open'].mean():,.0f}",
            f"{run['total'].mean():,.0f} ± {sem(run['total'] - run['open']):.0f}",
            f"{coverage(run):.1%}",
            *(
                f"{abs(100 * (run[kind] - run['truth']).mean()):.1f}"
                for kind in ("estimate", "unweighted")
            ),
        ]
        for name, run in results.items()
    ]
    return table(["Data", "Samples", "Σ 1/p", "Covered", "Bias, weighted", "Unweighted"], rows)


def main():
    arguments = parser(__doc__).parse_args()
    results = {name: measure(arguments.data, name) for name in DATA_SETS}
    publish("bias-estimates", summarise(results), arguments.write)


if __name__ == "__main__":
    main()
