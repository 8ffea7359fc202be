"""Replay's speed and memory, beside the peers and a bare matrix product. Needs Linux."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import joblib
import numpy as np
import polars as pl
from river import active, compat
from threadpoolctl import threadpool_limits

from benchmarks import judge, peers, protocol
from confacq_stream import Acquirer

REPEATS = 3
TRAIN, EVALUATION = 1000, 4000
PEER_BATCH = 100
ROW_GROUPS = (100_000, 600_000)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# The command itself, with its peak memory told at exit.
MEASURED_COMMAND = """
import atexit, sys
from confacq_stream.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


class Files:
    """A shuffled data set as `confacq replay` takes it, with a fitted M."""

    def __init__(self, data, name, folder):
        rows = protocol.shuffled(data, name, 0)
        self.train, self.evaluation = rows[:TRAIN], rows[TRAIN : TRAIN + EVALUATION]
        self.stream, self.folder = rows[TRAIN + EVALUATION :], Path(tempfile.mkdtemp(dir=folder))
        self.model = judge.fitted(protocol.mlp, 0, self.train)
        joblib.dump(self.model, self.folder / "model.joblib")
        for part in "train", "evaluation", "stream":
            self.write(part, getattr(self, part))

    def write(self, name, rows, group=None):
        frame = pl.DataFrame(rows.x).with_columns(label=rows.y)
        frame.write_parquet(
            self.folder / f"{name}.parquet", row_group_size=group or 2**22 // frame.width
        )

    def replay(self, budget, *flags, log="stream"):
        """Seconds of acquisition, seconds in all, and peak megabytes."""
        runs = [self._replay_once(log, budget, flags) for _ in range(REPEATS)]
        return [median(figures) for figures in zip(*runs, strict=True)]

    def _replay_once(self, log, budget, flags):
        state, began = tempfile.mkdtemp(dir=self.folder), time.perf_counter()
        usual = f"--train train.parquet --model model.joblib --scale none --json --budget {budget}"
        command = [
            sys.executable,
            "-c",
            MEASURED_COMMAND,
            "replay",
            f"{log}.parquet",
            "--state",
            state,
        ]
        ended = subprocess.run(
            [*command, *usual.split(), *flags],
            cwd=self.folder,
            env=os.environ | ONE_THREAD,
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            raise SystemExit(ended.stderr)
        peak = int(ended.stderr.partition("VmHWM:")[2].split()[0]) / 1024
        return json.loads(ended.stdout)["seconds"], time.perf_counter() - began, peak


def seconds_of(work):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(REPEATS))


def skactiveml_rate(files, budget):
    x = files.stream.x[:100_000]

    def work():
        rate, classes = budget / len(files.stream), len(files.model.classes_)
        peer = peers.SkactivemlStream("VariableUncertainty", rate, classes, 0)
        peer.use(files.model, files.train)
        for start in range(0, len(x), PEER_BATCH):
            peer.ask(x[start : start + PEER_BATCH])

    return len(x) / seconds_of(work)


def river_rate(files):
    classifier = compat.convert_sklearn_to_river(files.model, files.model.classes_.tolist())
    sampler = active.EntropySampler(classifier, seed=0)
    samples = [dict(enumerate(row)) for row in files.stream.x[:5000].tolist()]
    return len(samples) / seconds_of(lambda: [sampler.predict_proba_one(x) for x in samples])


def one_at_a_time_rate(files, budget):
    samples = files.stream.x[:50_000].tolist()

    def work():
        acquirer = Acquirer(
            files.train.x,
            files.train.y,
            evaluation=files.evaluation.x,
            model=files.model,
            scale="none",
            budget=budget,
            horizon=len(files.stream),
        )
        for sample in samples:
            acquirer.offer_one(sample)

    return len(samples) / seconds_of(work)


def hapt_table(files):
    count, given = len(files.stream), ("--eval", "evaluation.parquet")
    runs = {
        "`confacq replay`": (files.replay(1000, *given), "300,000; under 1,000 MB"),
        "with the moving window": (files.replay(1000), "50,000"),
        "with `--scorer exact`": (files.replay(1000, *given, "--scorer", "exact"), ""),
    }
    rows = [
        [name, f"{count / seconds:,.0f}", f"{whole:.1f}", f"{peak:.0f}", target]
        for name, ((seconds, whole, peak), target) in runs.items()
    ]
    ours = count / runs["`confacq replay`"][0][0]
    singly = one_at_a_time_rate(files, 1000)
    rows.append(["`Acquirer.offer_one`", f"{singly:,.0f}", "", "", "10,000"])
    for name, rate, target in [
        (f"VariableUncertainty, batches of {PEER_BATCH}", skactiveml_rate(files, 1000), 5),
        ("EntropySampler", river_rate(files), 100),
    ]:
        rows.append([name, f"{rate:,.0f}", "", "", f"replay {target}× as fast: {ours / rate:.1f}×"])
    header = ["", "Samples a second", "Whole command, s", "Peak MB", "Target"]
    return protocol.table(header, rows)


def length_table(files):
    stream, rows = files.stream, []
    for group in ROW_GROUPS:
        found = []
        for repeats in 1, 10:
            files.write("long", stream[np.tile(np.arange(len(stream)), repeats)], group)
            found.append(np.array(files.replay(1000, "--eval", "evaluation.parquet", log="long")))
            figures = (f"{figure:.2f}" for figure in found[-1])
            rows.append([f"{group:,}", f"{repeats * len(stream):,}", *figures])
        rows.append(["", "ratio", *(f"{ratio:.2f}" for ratio in found[1] / found[0])])
    header = ["Rows to a group", "Samples", "Acquisition, s", "Whole command, s", "Peak MB"]
    return protocol.table(header, rows)


def mnist_table(files):
    x, evaluation = files.stream.x, files.evaluation.x
    products = np.empty((len(x), len(evaluation)), np.float32)
    bare = seconds_of(lambda: np.matmul(x, evaluation.T, out=products))
    seconds = files.replay(250, "--eval", "evaluation.parquet")[0]
    header = ["Replay, s", "Bare product, s", "Replay is faster by", "Target"]
    return protocol.table(
        header, [[f"{seconds:.2f}", f"{bare:.2f}", f"{bare / seconds:.1f}×", "3×"]]
    )


def help_line():
    command = [sys.executable, "-m", "confacq_stream", "--help"]
    seconds = seconds_of(lambda: subprocess.run(command, check=True, capture_output=True))
    return f"`confacq --help` answers in {seconds:.2f} s (target: under 0.5 s)."


def main():
    arguments = protocol.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        hapt, mnist = (Files(arguments.data, name, folder) for name in ("hapt", "mnist"))
        protocol.publish("speed-hapt", hapt_table(hapt), arguments.write)
        protocol.publish("speed-mnist", mnist_table(mnist), arguments.write)
        protocol.publish("speed-length", length_table(hapt), arguments.write)
        protocol.publish("speed-help", help_line(), arguments.write)


if __name__ == "__main__":
    main()
