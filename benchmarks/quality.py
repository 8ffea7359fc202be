"""How near one pass over a stream comes to offline SA, and what late labels cost."""

import numpy as np

from benchmarks import protocol, trials

VARIANTS = {
    "nothing else": {},
    "`--scorer da`": {"scorer": "da"},
    "`--scorer exact`": {"scorer": "exact"},
    "`--explore 0`": {"explore": 0},
    "`--explore 0 --grow-eval`": {"explore": 0, "grow_eval": True},
    "`--explore 0`, no `--eval`": {"explore": 0, "evaluation": None},
    "`--objective balanced`": {"objective": "balanced"},
}
DELAY = 1000


def shares(trial):
    best = trial.gain(trial.exact_sa())
    runs = [trial.random(), *(trial.confacq(**settings) for settings in VARIANTS.values())]
    return [trial.gain(run) / best for run in runs]


def late_gains(trial):
    """The gain with prompt labels and with late ones, judged by the first M and by the last."""
    usual = {"model": protocol.mlp(trial.seed), "refit_every": 25}
    runs = [trial.confacq(label_delay=delay, **usual) for delay in (0, DELAY)]
    before = trial.refitted([])[0]
    return [(trial.gain(run), trial.refitted(run.rows)[0] - before) for run in runs]


def over_trials(measure, arguments):
    """Indexed by data set, then seed."""
    return np.array(
        [
            [
                measure(trials.Trial(arguments.data, name, seed, arguments.cache))
                for seed in trials.SEEDS
            ]
            for name in protocol.CORE
        ]
    )


def share_table(arguments):
    found = over_trials(shares, arguments)
    rows = [
        [
            name,
            *map(trials.with_spread, found[:, :, column]),
            f"**{found[:, :, column].mean():.2f}**",
        ]
        for column, name in enumerate(["random buying", *VARIANTS])
    ]
    return protocol.table(["Settings", *protocol.CORE, "Mean"], rows)


def delay_table(arguments):
    found = over_trials(late_gains, arguments)
    rows = []
    for column, judged in enumerate(["the first M", "the refitted M"]):
        prompt, late = found[:, :, 0, column], found[:, :, 1, column]
        kept = late.mean(axis=1) / prompt.mean(axis=1)
        rows += [
            [judged, "prompt", *(trials.with_spread(gains, 4) for gains in prompt), ""],
            [judged, "late", *(trials.with_spread(gains, 4) for gains in late), ""],
            [judged, "kept", *(f"{share:.0%}" for share in kept), f"**{kept.mean():.0%}**"],
        ]
    return protocol.table(["Judged by", "Labels", *protocol.CORE, "Mean"], rows)


if __name__ == "__main__":
    parser = trials.parser(__doc__)
    parser.add_argument("--only", choices=["shares", "delay"])
    arguments = parser.parse_args()
    for part, table in {"shares": share_table, "delay": delay_table}.items():
        if arguments.only in (None, part):
            protocol.publish(f"quality-{part}", table(arguments), arguments.write)
