"""Are the logged probabilities right, and do the intervals made from them cover the truth?"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import sem

from benchmarks.protocol import (
    DOCS,
    TIME_ORDERED,
    mlp,
    ordered_split,
    parser,
    publish,
    shuffled_split,
    table,
    trees,
)
from confacq_stream import Acquirer
from confacq_stream.bias import inverse_probability_weights, stream_estimates

REPLAYS = 200
DATA_SETS = ("har70", "letter", "pendigits", "gas")


def replay(split, model, order, seed):
    pool = split.pool[order]
    acquirer = Acquirer(
        split.train.x,
        split.train.y,
        evaluation=split.evaluation and split.evaluation.x,
        model=model,
        budget=split.budget,
        horizon=len(pool),
        scale="none",
        seed=seed,
    )
    acquirer.offer(pool.x, labels=pool.y)
    bought, status = acquirer.purchases, acquirer.status()
    chances = [purchase.probability for purchase in bought]
    estimates = stream_estimates(
        chances, [purchase.predicted for purchase in bought], [p.label for p in bought]
    )
    # Buying closes only when the budget runs out, so the closed samples are the last ones.
    open_rows = pool[: status["seen"] - status["closed"]]
    shares = estimates["class_shares"]
    covered = [
        str(label) in shares
        and shares[str(label)]["low"] <= np.mean(open_rows.y == label) <= shares[str(label)]["high"]
        for label in np.unique(open_rows.y)
    ]
    return estimates["accuracy"] | {
        "truth": np.mean(model.predict(open_rows.x) == open_rows.y),
        "total": inverse_probability_weights(chances).sum(),
        "open": len(open_rows),
        "spent": status["spent"],
        "size": estimates["effective_sample_size"],
        "shares_covered": np.mean(covered),
    }


def measure(folder, name):
    """Each figure of `replay`, as an array over the replays."""
    ordered = name in TIME_ORDERED
    split = (ordered_split if ordered else shuffled_split)(folder, name, 0)
    model = (trees if ordered else mlp)(0).fit(split.train.x, split.train.y)
    runs = []
    for seed in range(REPLAYS):
        order = slice(None) if ordered else np.random.default_rng(seed).permutation(len(split.pool))
        runs.append(replay(split, model, order, seed))
    return {figure: np.array([run[figure] for run in runs]) for figure in runs[0]}


def summarise(results):
    totals, intervals, distances, coverages = [], [], [], []
    for name, run in results.items():
        excess = run["total"] - run["open"]
        distances.append(excess.mean() / sem(excess))
        coverages.append(np.mean((run["low"] <= run["truth"]) & (run["truth"] <= run["high"])))
        errors = [100 * (run[kind] - run["truth"]) for kind in ("estimate", "unweighted")]
        totals.append(
            [
                f"`{name}`",
                f"{run['open'].mean():,.0f}",
                f"{run['total'].mean():,.0f} ± {sem(excess):.0f}",
                f"{run['spent'].mean():.0f}",
                f"{run['size'].mean():.0f}",
            ]
        )
        intervals.append(
            [
                f"`{name}`",
                f"{100 * run['truth'].mean():.1f}",
                f"{coverages[-1]:.1%}",
                f"{100 * np.mean(run['high'] - run['low']):.1f}",
                *(f"{error.mean():+.1f} / {np.sqrt(np.mean(error**2)):.1f}" for error in errors),
                f"{run['shares_covered'].mean():.1%}",
            ]
        )
    farthest = np.abs(distances).max()
    first = ["Data", "Seen while open", "Σ 1/p ± standard error", "Purchases", "Effective size"]
    second = ["Data", "True accuracy", "Covered", "Interval width", "Weighted: bias / RMSE"]
    second += ["Unweighted: bias / RMSE", "Class shares covered"]
    return (
        f"{table(first, totals)}\n\nThe largest gap is {farthest:.1f} standard errors (target: "
        f"within 2.5, which is a 5% level over four data sets; "
        f"{'met' if farthest <= 2.5 else 'missed'}).\n\n"
        f"Accuracy, widths and errors are in points:\n\n{table(second, intervals)}\n\n"
        f"The lowest coverage of accuracy is {min(coverages):.1%} (target: at least 90%; "
        f"{'met' if min(coverages) >= 0.9 else 'missed'})."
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
