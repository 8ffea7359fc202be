"""confacq against scikit-activeml and river on ten data sets, with equal budgets."""

import numpy as np

from benchmarks import peers, protocol, trials
from benchmarks.protocol import CORE, SHUFFLED, TIME_ORDERED

EVERY_SET = (*SHUFFLED, *TIME_ORDERED)
OURS = {
    "confacq": {},
    "confacq, no exploration": {"explore": 0},
    "confacq, balanced": {"objective": "balanced"},
    "confacq, margin policy": {"policy": "margin"},
}
FIGURES = ("share", "confidence", "accuracy", "calibration", "spend", "speed")
# One draw is a poor baseline: on covertype, random buying's confidence varies by half its mean.
RANDOM_DRAWS = 5
TOO_SLOW = {("cifar100_grey", "StreamProbabilisticAL")}


def runs_of(trial):
    runs = {name: trial.confacq(**settings) for name, settings in OURS.items()}
    runs["random"] = trial.random()
    runs |= {
        name: trial.peer(name) for name in peers.STREAM_PEERS if (trial.name, name) not in TOO_SLOW
    }
    if not trial.ordered:
        runs["confacq, offline SA"] = trial.exact_sa()
        runs |= {name: trial.peer(name) for name in peers.POOL_PEERS}
    return runs


def judged(trial):
    """Each policy's figures. On shuffled data, confidence and accuracy are those gained."""
    runs, split = runs_of(trial), trial.split
    before = 0 if trial.ordered else trial.refitted([]) * [1, 1, 0]
    best = None if trial.ordered else trial.gain(runs["confacq, offline SA"])

    def figures(run):
        return [
            np.nan if best is None else trial.gain(run) / best,
            *(trial.refitted(run.rows) - before) * [1, 100, 100],
            100 * run.asked / split.budget,
            len(split.pool) / run.seconds,
        ]

    found = {name: figures(run) for name, run in runs.items()}
    if trial.ordered:
        more = [figures(trial.random(draw)) for draw in range(1, RANDOM_DRAWS)]
        found["random"] = np.mean([found["random"], *more], axis=0)
    return found


class League:
    def __init__(self, folder, cache):
        self._found = {}
        for name in EVERY_SET:
            self._found[name] = [
                judged(trials.Trial(folder, name, seed, cache)) for seed in trials.SEEDS
            ]
            print(name, "done", flush=True)

    def of(self, figure, policy, names):
        """One row for each data set, one column for each seed."""
        column = FIGURES.index(figure)
        return np.array([[seed[policy][column] for seed in self._found[name]] for name in names])

    def table(self, figure, names, cell, mean=None):
        """`cell` and `mean` format a data set's seeds and all of them."""
        rows = []
        for policy in self._found[names[0]][0]:
            if (figure, policy) == ("speed", "random"):
                continue
            ran = [name for name in names if policy in self._found[name][0]]
            found = dict(zip(ran, self.of(figure, policy, ran), strict=True))
            rows.append([policy, *(cell(found[name]) if name in ran else "" for name in names)])
            if mean:
                rows[-1].append(mean(list(found.values())) if len(ran) == len(names) else "")
        return protocol.table(["Policy", *names, *["Mean"] * bool(mean)], rows)

    def with_spread(self, figure, names, digits):
        return self.table(
            figure,
            names,
            lambda seeds: trials.with_spread(seeds, digits),
            lambda found: f"{np.mean(found):.{digits}f}",
        )

    def best_peer(self, figure):
        means = {peer: self.of(figure, peer, CORE).mean() for peer in peers.STREAM_PEERS}
        return max(means.items(), key=lambda item: item[1])

    def targets(self):
        share = self.of("share", "confacq, no exploration", CORE).mean()
        peer, peer_share = self.best_peer("share")
        balanced = self.of("accuracy", "confacq, balanced", CORE).mean()
        balanced_share = self.of("share", "confacq, balanced", CORE).mean()
        accurate_peer, peer_accuracy = self.best_peer("accuracy")
        ours, random = (
            np.array([self.of(figure, policy, TIME_ORDERED).mean(1) for figure in FIGURES[1:3]])
            for policy in ("confacq", "random")
        )
        lift, points = 100 * (ours[0] / random[0] - 1), ours[1] - random[1]
        spent = self.of("spend", "confacq", TIME_ORDERED).min()
        checks = [
            (f"Share without exploration, against twice {peer}'s", share, 2 * peer_share),
            (f"Balanced: accuracy gained, against {accurate_peer}'s", balanced, peer_accuracy),
            ("Balanced: share", balanced_share, 0.5),
            ("Drift: confidence above random's on the worst set, %", lift.min(), 0),
            ("Drift: confidence above random's on average, %", lift.mean(), 20),
            ("Drift: accuracy above random's on the worst set, points", points.min(), -2),
            ("Drift: accuracy above random's on average, points", points.mean(), 0),
            ("Drift: budget spent in the worst run, %", spent, 97),
        ]
        rows = [
            [what, f"{found:.2f}", f"{least:.2f}", "met" if found >= least else "**missed**"]
            for what, found, least in checks
        ]
        return protocol.table(["Target", "Measured", "At least", ""], rows)


def main():
    arguments = trials.parser(__doc__).parse_args()
    league = League(arguments.data, arguments.cache)
    tables = {
        "targets": league.targets(),
        "share": league.with_spread("share", SHUFFLED, 2),
        "spend": league.table(
            "spend", EVERY_SET, lambda seeds: f"{seeds.min():.0f}–{seeds.max():.0f}"
        ),
        "speed": league.table(
            "speed", EVERY_SET, lambda seeds: f"{float(f'{np.median(seeds):.2g}'):,.0f}"
        ),
    }
    for kind, names in {"shuffled": SHUFFLED, "ordered": TIME_ORDERED}.items():
        for figure, digits in {"confidence": 3, "accuracy": 1, "calibration": 1}.items():
            tables[f"{kind}-{figure}"] = league.with_spread(figure, names, digits)
    for name, table in tables.items():
        protocol.publish(f"league-{name}", table, arguments.write)


if __name__ == "__main__":
    main()
