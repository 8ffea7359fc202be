"""What the running monitor costs a replay, and `confacq shift` at 50,000 rows a side."""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import joblib
import numpy as np
import polars as pl

from benchmarks.commands import result_and_timing
from benchmarks.protocol import (
    Rows,
    Split,
    load,
    mlp,
    parser,
    publish,
    shuffled,
    shuffled_split,
    table,
)
from confacq_stream.stream.skew import SkewMonitor
from tests.cli.invoke import confacq

REPEATS, SIDE = 5, 50_000


def saved(rows, path):
    pl.DataFrame(rows.x).with_columns(label=rows.y).write_parquet(path)
    return path


def splits(folder):
    hapt = shuffled(folder, "hapt", 0)
    yield "hapt", Split(hapt[:1000], hapt[1000:5000], hapt[5000:], None, 1000)
    for name in ("har70", "mnist"):
        yield name, shuffled_split(folder, name, 0)


@contextmanager
def monitor_clock():
    """Time all of the engine's work for the monitor, since two replays differ by more than that."""
    watch, spells = SkewMonitor.observe, []

    def timed(*arguments):
        start = time.perf_counter()
        events = watch(*arguments)
        spells.append(time.perf_counter() - start)
        return events

    with mock.patch.object(SkewMonitor, "observe", timed):
        yield spells


def seconds_in_monitor(split, scratch):
    joblib.dump(mlp(0).fit(split.train.x, split.train.y), scratch / "model.joblib")
    command = [
        *("replay", saved(split.pool, scratch / "log.parquet"), "--budget", split.budget),
        *("--train", saved(split.train, scratch / "train.parquet"), "--scale", "none"),
        *("--eval", saved(split.evaluation, scratch / "eval.parquet"), "--json"),
        *("--model", scratch / "model.joblib", "--horizon", len(split.pool)),
        *("--objective", "confidence"),
    ]

    runs = []
    for _ in range(REPEATS):
        with TemporaryDirectory() as state, monitor_clock() as spells:
            confacq(*command, "--state", state)
        runs.append(sum(spells))
    return np.median(runs)


def monitor_cost(folder, scratch):
    costs = [
        f"{1e6 * seconds_in_monitor(split, scratch) / split.budget:.0f} µs on `{name}`"
        for name, split in splits(folder)
    ]
    return f"The monitor costs a purchase {', '.join(costs)}."


def sides(folder):
    hapt, digits = shuffled(folder, "hapt", 0), load(folder, "mnist")
    yield "`hapt`, two random draws", hapt[:SIDE], hapt[-SIDE:]
    hapt = load(folder, "hapt")
    yield "`hapt`, the first and the last rows", hapt[:SIDE], hapt[-SIDE:]
    moved = Rows(np.roll(digits.x[-SIDE:], 1, axis=1), digits.y[-SIDE:])
    yield "`mnist`, one side moved by a pixel", digits[:SIDE], moved


def shift_at_scale(folder, scratch):
    rows = []
    for name, first, second in sides(folder):
        saved(first, scratch / "first.parquet")
        saved(second, scratch / "second.parquet")
        result, took = result_and_timing("shift first.parquet second.parquet --scale none", scratch)
        found = result["features"], f"{result['mmd2']:.2g}", f"{result['p_value']:.3f}"
        rows.append([name, *found, f"{took.seconds:.0f}", f"{took.megabytes:,.0f}"])
    return table(["Samples", "Features", "MMD²", "p-value", "Seconds", "Peak memory, MB"], rows)


def main():
    arguments = parser(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        publish("bias-cost", monitor_cost(arguments.data, Path(scratch)), arguments.write)
        publish("bias-shift", shift_at_scale(arguments.data, Path(scratch)), arguments.write)


if __name__ == "__main__":
    main()
