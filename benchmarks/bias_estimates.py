"""Are the logged probabilities right, and do the intervals made from them cover the truth?"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import sem
from sklearn.naive_bayes import GaussianNB

from benchmarks.protocol import (
    DOCS,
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
FIGURES = ("estimate", "low", "high", "unweighted")


def replay(split, model, order, seed, refit_every):
    pool = split.pool[order]
    acquirer = Acquirer(
        split.train.x,
        split.train.y,
        evaluation=split.evaluation and split.evaluation.x,
        model=model,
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
        "spent": status["spent"],
        "size": estimates["effective_sample_size"],
        "shares": shares_and_truths(estimates["class_shares"], pool.y[:seen_open], pool.y),
    }


def shares_and_truths(shares, open_labels, labels):
    """A row for each class. One that was never bought has no interval, which counts as a miss."""
    rows = []
    for label in np.unique(labels):
        share = shares.get(str(label), {})
        rows.append([*(share.get(name, 0) for name in FIGURES), np.mean(open_labels == label)])
    return rows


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


def intervals(runs):
    """A table of coverage, width and errors, in points."""
    rows = []
    for name, run in runs.items():
        errors = [100 * (run[kind] - run["truth"]) for kind in ("estimate", "unweighted")]
        rows.append(
            [
                f"`{name}`",
                f"{100 * run['truth'].mean():.1f}",
                f"{coverage(run):.1%}",
                f"{100 * np.mean(run['high'] - run['low']):.1f}",
                # Over the classes, biases would cancel.
                *(
                    f"{np.abs(error.mean(axis=0)).mean():.1f} / {np.sqrt(np.mean(error**2)):.1f}"
                    for error in errors
                ),
            ]
        )
    header = ["Data", "Truth", "Covered", "Interval width"]
    return table([*header, "Weighted: bias / RMSE", "Unweighted: bias / RMSE"], rows)


def summarise(results):
    totals, distances = [], []
    for name, run in results.items():
        excess = run["total"] - run["open"]
        distances.append(abs(excess.mean()) / sem(excess))
        totals.append(
            [
                f"`{name}`",
                f"{run['open'].mean():,.0f}",
                f"{run['total'].mean():,.0f} ± {sem(excess):.0f}",
                f"{run['spent'].mean():.0f}",
                f"{run['size'].mean():.0f}",
            ]
        )
    shares = {
        name: dict(zip((*FIGURES, "truth"), np.moveaxis(run["shares"], -1, 0), strict=True))
        for name, run in results.items()
    }
    lowest = min(map(coverage, results.values()))
    header = ["Data", "Seen while open", "Σ 1/p ± standard error", "Purchases", "Effective size"]
    return (
        f"{table(header, totals)}\n\nThe largest gap is {max(distances):.1f} standard errors "
        "(target: within 2.4, which is a 5% level over three data sets; "
        f"{'met' if max(distances) <= 2.4 else 'missed'}).\n\n"
        f"Accuracy as it ran:\n\n{intervals(results)}\n\nThe lowest coverage is {lowest:.1%} "
        f"(target: at least 90%; {'met' if lowest >= 0.9 else 'missed'}).\n\n"
        f"Class shares, averaged over the classes:\n\n{intervals(shares)}"
    )


def plot(results, shown=30):
    figure, panels = plt.subplots(1, len(results), figsize=(11, 3.5), layout="constrained")
    for panel, (name, runs) in zip(panels, results.items(), strict=True):
        run = {key: values[:shown] for key, values in runs.items()}
        reaches = run["estimate"] - run["low"], run["high"] - run["estimate"]
        panel.errorbar(
            range(shown), run["estimate"], reaches, fmt=".", linewidth=1, label="weighted, 95%"
        )
        panel.plot(run["unweighted"], "x", markersize=4, zorder=3, label="unweighted")
        panel.plot(run["truth"], color="black", linewidth=1, label="truth")
        panel.set(title=name, xlabel="Replay")
    panels[0].set_ylabel("Accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(DOCS / "images" / "bias-estimates.png", dpi=80)


def main():
    arguments = parser(__doc__).parse_args()
    results = {name: measure(arguments.data, name) for name in DATA_SETS}
    publish("bias-estimates", summarise(results), arguments.write)
    if arguments.write:
        plot(results)


if __name__ == "__main__":
    main()
