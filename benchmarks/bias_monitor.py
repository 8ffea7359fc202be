"""The running monitor inside the engine: its false alarms, and its delay on real skew."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import binomtest

from benchmarks.protocol import (
    DOCS,
    TIME_ORDERED,
    Rows,
    mlp,
    ordered_split,
    parser,
    publish,
    shuffled,
    shuffled_split,
    table,
)
from confacq_stream import Acquirer
from confacq_stream.bias import ShiftMonitor

ALPHA, PURCHASES = 0.05, 200
NARROW = ("har70", "letter", "pendigits")
STREAMS = (*TIME_ORDERED, "trend", *NARROW)
FAIR_RUNS = 125  # on each stream
SKEWED_RUNS, SKEWED_PURCHASES = 20, 500


def stream(folder, name):
    if name in TIME_ORDERED:
        return ordered_split(folder, name, 0).pool
    if name in NARROW:
        return shuffled(folder, name, 0)[:10_000]
    x = np.random.default_rng(0).normal(size=(10_000, 4))
    return Rows(x + np.linspace(0, 50, len(x))[:, None], x[:, 0] > 0)


def fair_alarm(rows, seed):
    """When the alarm came in a run of random buying. Odd seeds use the moving window."""
    train = rows[np.random.default_rng(seed).choice(len(rows), 50)]
    acquirer = Acquirer(
        train.x,
        train.y,
        evaluation=None if seed % 2 else train.x,
        window=50,
        model="sklearn.dummy.DummyClassifier",  # random buying ignores the model
        refit_every=0,
        policy="random",
        budget=PURCHASES,
        horizon=len(rows),
        scale="none",
        shift_alpha=ALPHA,
        seed=seed,
    )
    acquirer.offer(rows.x)
    return acquirer.status()["shift"]["alarmed_at"] or np.inf


def false_alarms(folder):
    alarms = []
    for place, name in enumerate(STREAMS):
        rows = stream(folder, name)
        alarms += [fair_alarm(rows, 1000 * place + run) for run in range(FAIR_RUNS)]
    return alarms


def summarise_false_alarms(alarms):
    rate = binomtest(int(np.isfinite(alarms).sum()), len(alarms))
    low, high = rate.proportion_ci()
    return (
        f"The betting test raised a false alarm in {rate.statistic:.1%} of {len(alarms):,} runs "
        f"(95% interval {low:.1%} to {high:.1%})."
    )


def skewed_summaries(folder, name):
    """The monitor's last word in each run, by what caused the skew."""
    split = shuffled_split(folder, name, 0)
    model = mlp(0).fit(split.train.x, split.train.y)
    pool = split.pool

    def bought(policy, random, seed):
        acquirer = Acquirer(
            split.train.x,
            split.train.y,
            evaluation=split.evaluation.x,
            model=model,
            objective="confidence",
            policy=policy,
            budget=SKEWED_PURCHASES,
            horizon=len(pool),
            scale="none",
            seed=seed,
        )
        acquirer.offer(random.permutation(pool.x))
        return acquirer.status()["shift"]

    def favoured(random):
        monitor, favourites = ShiftMonitor(ALPHA), pool.x[pool.y == random.choice(pool.y)]
        for _ in range(SKEWED_PURCHASES):
            source = favourites if random.random() < 0.5 else pool.x
            monitor.update(random.choice(source), random.choice(pool.x))
        return monitor.summary()

    runs = [(np.random.default_rng(seed), seed) for seed in range(SKEWED_RUNS)]
    return {
        "half from one class": [favoured(random) for random, _ in runs],
        "buying by margin": [bought("margin", *run) for run in runs],
        "buying by CIP": [bought("cip", *run) for run in runs],
    }


def summarise_delays(delays):
    rows = []
    for name, by_cause in delays.items():
        for cause, summaries in by_cause.items():
            times = np.array([summary["alarmed_at"] or np.inf for summary in summaries])
            size, median = np.mean([summary["mmd2"] for summary in summaries]), np.median(times)
            delay = f"{median:.0f}" if np.isfinite(median) else f"over {SKEWED_PURCHASES}"
            caught = f"{np.isfinite(times).sum()} of {len(times)}"
            rows.append([f"`{name}`", cause, f"{size:.4f}", caught, delay])
    return table(["Data", "Skew", "MMD²", "Runs with an alarm", "Median delay, purchases"], rows)


def plot(alarms, delays):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")

    def curve(panel, times, last, label):
        counts = np.arange(last + 1)
        panel.plot(counts, (np.array(times) <= counts[:, None]).mean(axis=1), label=label)

    curve(left, alarms, PURCHASES, "betting test")
    left.axhline(ALPHA, color="grey", linestyle="--", label=f"α = {ALPHA}")
    for cause in delays[NARROW[0]]:
        times = [run["alarmed_at"] or np.inf for name in NARROW for run in delays[name][cause]]
        curve(right, times, SKEWED_PURCHASES, cause)
    left.set(title="Random buying", xlabel="Purchases", ylabel="Share of runs with an alarm")
    right.set(title="Skewed buying, betting test", xlabel="Purchases")
    left.legend()
    right.legend()
    figure.savefig(DOCS / "images" / "bias-monitor.png", dpi=80)


def main():
    arguments = parser(__doc__).parse_args()
    alarms = false_alarms(arguments.data)
    publish("bias-false-alarms", summarise_false_alarms(alarms), arguments.write)
    delays = {name: skewed_summaries(arguments.data, name) for name in NARROW}
    publish("bias-delay", summarise_delays(delays), arguments.write)
    if arguments.write:
        plot(alarms, delays)


if __name__ == "__main__":
    main()
