"""Self-train an SVM on wine: does stopping on covariate shift help or hurt its accuracy?

The second experiment of "Not All Data Are Created Equal". scikit-learn ships the data.
"""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.protocol import DOCS, parser, publish, table
from confacq_stream.bias import ShiftMonitor, shift_test

RUNS, SIZES, LABELLED, TEST, BATCH, ALPHA = 40, (45, 69, 96, 120), 9, 58, 3, 0.05


@dataclass
class Run:
    """Entry i of each curve is from after i batches. A stop is a number of batches, or None."""

    accuracy: np.ndarray
    mmd2: np.ndarray
    repeated_stop: int | None
    betting_stop: int | None


def self_train(size, seed, by_confidence=True):
    random = np.random.default_rng(seed)
    x, y = load_wine(return_X_y=True)
    x, test_x, y, test_y = train_test_split(
        x, y, train_size=size, test_size=TEST, stratify=y, random_state=seed
    )
    scaler = StandardScaler().fit(x)
    x, test_x = scaler.transform(x), scaler.transform(test_x)
    known_x, pool, known_y, _ = train_test_split(
        x, y, train_size=LABELLED, stratify=y, random_state=seed
    )
    fair = pool[random.integers(len(pool), size=len(pool))]
    monitor, accuracy, mmd2, rejections = ShiftMonitor(ALPHA), [], [np.nan], []
    while True:
        model = SVC().fit(known_x, known_y)
        accuracy.append(np.mean(model.predict(test_x) == test_y))
        if not len(pool):
            break
        sureness = model.decision_function(pool).max(axis=1)
        order = np.argsort(-sureness) if by_confidence else random.permutation(len(pool))
        batch, pool = pool[order[:BATCH]], pool[order[BATCH:]]
        known_x, known_y = np.vstack([known_x, batch]), np.append(known_y, model.predict(batch))
        selected = known_x[LABELLED:]
        for pair in zip(batch, fair[len(selected) - BATCH :], strict=False):
            monitor.update(*pair)
        test = shift_test(selected, fair[: len(selected)], permutations=199, seed=len(selected))
        mmd2.append(test.mmd2)
        if test.p_value <= ALPHA:
            rejections.append(len(accuracy))
    betting_stop = -(-monitor.summary()["alarmed_at"] // BATCH) if monitor.alarmed else None
    return Run(np.array(accuracy), np.array(mmd2), min(rejections, default=None), betting_stop)


def stopped(runs, rule):
    return f"{np.mean([getattr(run, rule) is not None for run in runs]):.0%}"


def accuracy_at(runs, stop):
    """Mean accuracy and its standard error, in percent."""
    values = [100 * run.accuracy[stop(run)] for run in runs]
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.1f}"


def summarise(results, controls):
    stops, accuracies = [], []
    for size, runs in results.items():
        varied = [run for run in runs if np.ptp(run.accuracy[1:])]
        links = np.array([np.corrcoef(run.accuracy[1:], run.mmd2[1:])[0, 1] for run in varied])
        stops.append(
            [
                size,
                *(
                    stopped(some, rule)
                    for some in (runs, controls[size])
                    for rule in ("repeated_stop", "betting_stop")
                ),
            ]
        )
        accuracies.append(
            [
                size,
                accuracy_at(runs, lambda run: 0),
                accuracy_at(runs, lambda run: run.repeated_stop or -1),
                accuracy_at(runs, lambda run: run.betting_stop or -1),
                accuracy_at(runs, lambda run: -1),
                f"{(links < -0.3).sum()} / {(links > 0.3).sum()}",
            ]
        )
    rules = ["repeated", "betting"]
    stop_header = [f"{kind}: {rule}" for kind in ("Self-training", "Random") for rule in rules]
    header = ["At the start", "Repeated test", "Betting test", "Never stopping"]
    return (
        f"Share of runs that were stopped:\n\n{table(['Rows', *stop_header], stops)}\n\n"
        "Test accuracy in percent, ± one standard error:\n\n"
        f"{table(['Rows', *header, 'Goals agree / compete'], accuracies)}"
    )


def plot(results):
    figure, panels = plt.subplots(
        3, len(SIZES), figsize=(11, 6), sharex="col", sharey="row", layout="constrained"
    )
    for (top, middle, bottom), (size, runs) in zip(panels.T, results.items(), strict=True):
        for panel, curve in ((top, "accuracy"), (middle, "mmd2")):
            curves = np.array([getattr(run, curve) for run in runs])
            panel.plot(curves[:8].T, color="C0", alpha=0.25, linewidth=1)
            panel.plot(curves.mean(axis=0), color="C0", linewidth=2.5)
        batches = np.arange(len(runs[0].accuracy))
        for rule, colour in (("repeated", "C1"), ("betting", "C2")):
            stops = np.array([getattr(run, f"{rule}_stop") or np.inf for run in runs])
            shares = (stops <= batches[:, None]).mean(axis=1)
            bottom.step(batches, shares, where="post", color=colour, label=f"{rule} test")
        top.set_title(f"{size} rows")
    for panel, name in zip(panels[:, 0], ("Test accuracy", "MMD²", "Runs stopped"), strict=True):
        panel.set_ylabel(name)
    panels[2, 0].legend()
    figure.supxlabel(f"Batches of {BATCH} (bold: mean of {RUNS} runs; faint: the first 8)")
    figure.savefig(DOCS / "images" / "bias-self-training.png", dpi=80)


def main():
    arguments = parser(__doc__).parse_args()
    results, controls = (
        {size: [self_train(size, seed, by_confidence) for seed in range(RUNS)] for size in SIZES}
        for by_confidence in (True, False)
    )
    publish("bias-self-training", summarise(results, controls), arguments.write)
    if arguments.write:
        plot(results)


if __name__ == "__main__":
    main()
