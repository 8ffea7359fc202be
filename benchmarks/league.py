"""Confidence, and accuracy under drift, against scikit-activeml and river with equal budgets."""

import numpy as np

from benchmarks import peers, protocol, trials
from benchmarks.protocol import SHUFFLED, TIME_ORDERED

OURS = {
    "`--objective accuracy`": {"objective": "accuracy"},
    "`--objective confidence`": {"objective": "confidence"},
    "`--objective balanced`": {"objective": "balanced"},
    "`--policy margin`": {"policy": "margin"},
}
FIGURES = ("share", "confidence", "accuracy", "calibration")
# One draw is a poor baseline: on covertype, random buying's confidence varies by half its mean.
RANDOM_DRAWS = 5
TOO_SLOW = {("cifar100_grey", "StreamProbabilisticAL")}


def runs_of(trial):
    ours = [*OURS.items()][0 if trial.ordered else 1 :]  # with M frozen, accuracy cannot move
    runs = {name: trial.confacq(**settings) for name, settings in ours}
    runs["random"] = trial.random()
    runs |= {
        name: trial.peer(name) for name in peers.STREAM_PEERS if (trial.name, name) not in TOO_SLOW
    }
    if not trial.ordered:
        runs["`select`, exact SA"] = trial.exact_sa()
        runs |= {name: trial.peer(name) for name in peers.POOL_PEERS}
    return runs


def judged(trial):
    """Each policy's figures. On shuffled data, confidence and accuracy are those gained."""
    runs = runs_of(trial)
    before = 0 if trial.ordered else trial.refitted([]) * [1, 1, 0]
    best = None if trial.ordered else trial.gain(runs["`select`, exact SA"])

    def figures(run):
        return [
            np.nan if best is None else trial.gain(run) / best,
            *(trial.refitted(run.rows) - before) * [1, 100, 100],
        ]

    found = {name: figures(run) for name, run in runs.items()}
    if trial.ordered:
        more = [figures(trial.random(draw)) for draw in range(1, RANDOM_DRAWS)]
        found["random"] = np.mean([found["random"], *more], axis=0)
    return found


def table(folder, cache, names, detailed, means):
    """One figure for each data set, and the means of others. Each is `(figure, digits)`."""
    found = {
        name: [judged(trials.Trial(folder, name, seed, cache)) for seed in trials.SEEDS]
        for name in names
    }

    def seeds(name, policy, figure):
        return [seed[policy][FIGURES.index(figure)] for seed in found[name]]

    rows = []
    for policy in found[names[0]][0]:
        ran = [name for name in names if policy in found[name][0]]
        overall = [
            f"{np.mean([seeds(name, policy, figure) for name in names]):.{digits}f}"
            if ran == [*names]
            else ""
            for figure, digits in (detailed, *means.values())
        ]
        figure, digits = detailed
        cells = [
            trials.with_spread(seeds(name, policy, figure), digits) if name in ran else ""
            for name in names
        ]
        rows.append([policy, *overall, *cells])
    return protocol.table(["Buying", detailed[0].title(), *means, *names], rows)


def main():
    arguments = trials.parser(__doc__).parse_args()
    error = {"Calibration error": ("calibration", 1)}
    tables = {
        "ordered": (TIME_ORDERED, ("accuracy", 1), {"Confidence": ("confidence", 3), **error}),
        "shuffled": (SHUFFLED, ("share", 2), {"Accuracy gained": ("accuracy", 1), **error}),
    }
    for name, shape in tables.items():
        text = table(arguments.data, arguments.cache, *shape)
        protocol.publish(f"league-{name}", text, arguments.write)


if __name__ == "__main__":
    main()
