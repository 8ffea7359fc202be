"""The whole `replay` command's speed and memory, beside its refits and a peer. Needs Linux."""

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
from threadpoolctl import threadpool_limits

from benchmarks import judge, peers, protocol
from benchmarks.accuracy_protocol import MODELS, REFIT_EVERY, embedded
from benchmarks.protocol import Split
from confacq_stream import Acquirer

REPEATS = 3
TRAIN, EVALUATION = 1000, 4000
PEER_BATCH = 100
# These would slow one side or the other.
UNSET = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
FROZEN = "--objective confidence --model model.joblib --eval evaluation.parquet --scale none"

# The command itself, with its peak memory told at exit.
MEASURED_COMMAND = """
import atexit, sys
from confacq_stream.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


class Files:
    """A data set as `confacq replay` takes it."""

    def __init__(self, rows, budget, folder):
        parts = rows[:TRAIN], rows[TRAIN : TRAIN + EVALUATION], rows[TRAIN + EVALUATION :]
        self.split, self.folder = Split(*parts, None, budget), Path(tempfile.mkdtemp(dir=folder))
        for name, part in zip(("train", "evaluation", "stream"), parts, strict=True):
            frame = pl.DataFrame(part.x).with_columns(label=part.y)
            frame.write_parquet(
                self.folder / f"{name}.parquet", row_group_size=2**22 // frame.width
            )

    def freeze(self):
        self.model = judge.fitted(protocol.mlp, 0, self.split.train)
        joblib.dump(self.model, self.folder / "model.joblib")

    def replay(self, flags="", checkout=None):
        """Seconds and peak megabytes. The median leaves out a first run that compiles."""
        runs = [self._replay_once(flags, checkout) for _ in range(REPEATS)]
        return [median(figures) for figures in zip(*runs, strict=True)]

    def _replay_once(self, flags, checkout):
        usual = f"replay stream.parquet --train train.parquet --budget {self.split.budget} {flags}"
        state = ["--state", tempfile.mkdtemp(dir=self.folder)]
        command = [sys.executable, "-c", MEASURED_COMMAND, *usual.split(), *state]
        settings = {name: value for name, value in os.environ.items() if name not in UNSET}
        settings |= {"PYTHONPATH": str(checkout.resolve())} if checkout else {}
        began = time.perf_counter()
        ended = subprocess.run(
            command, cwd=self.folder, env=settings, capture_output=True, text=True
        )
        if ended.returncode:
            raise SystemExit(ended.stderr)
        peak = int(ended.stderr.partition("VmHWM:")[2].split()[0]) / 1024
        return time.perf_counter() - began, peak

    def refits_alone(self, model):
        sizes = range(0, self.split.budget + 1, REFIT_EVERY)
        trains = [judge.with_bought(self.split, np.arange(size)) for size in sizes]
        with threadpool_limits(1):
            return seconds_of(lambda: [judge.fitted(MODELS[model], 0, rows) for rows in trains])

    def split_strategy(self, model):
        def fit(rows):
            return judge.fitted(MODELS[model], 0, rows)

        shape = self.split, 0, None, fit, REFIT_EVERY, PEER_BATCH
        with threadpool_limits(1):  # which is the faster for these small calls
            return seconds_of(lambda: peers.run_stream("Split", *shape), repeats=1)

    def one_at_a_time(self):
        """Seconds for the whole stream, at the rate of its first 50,000 samples."""
        split, samples = self.split, self.split.pool.x[:50_000].tolist()
        settings = {"evaluation": split.evaluation.x, "model": self.model, "scale": "none"}
        settings["objective"] = "confidence"

        def work():
            pace = {"budget": split.budget, "horizon": len(split.pool)}
            acquirer = Acquirer(split.train.x, split.train.y, **settings, **pace)
            for sample in samples:
                acquirer.offer_one(sample)

        return seconds_of(work) * len(split.pool) / len(samples)

    def table(self, runs):
        rows = [
            [
                name,
                f"{seconds:.1f}",
                f"{len(self.split.pool) / seconds:,.0f}",
                f"{peak:.0f}" * (peak > 0),
            ]
            for name, (seconds, peak) in runs.items()
        ]
        return protocol.table(["", "Seconds", "Samples a second", "Peak MB"], rows)


def seconds_of(work, repeats=REPEATS):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def hapt(data, folder, _):
    files = Files(protocol.shuffled(data, "hapt", 0), 1000, folder)
    files.freeze()
    runs = {
        "`confacq replay`, all defaults": files.replay(),
        "`--model extra-trees`": files.replay("--model extra-trees"),
        "Its 41 fits alone, in scikit-learn on one thread": (files.refits_alone("extra-trees"), 0),
        "`--objective confidence`": files.replay("--objective confidence --model extra-trees"),
        "scikit-activeml's Split, same model and refits": (files.split_strategy("extra-trees"), 0),
        "A frozen MLP, `--eval` and `confidence`": files.replay(FROZEN),
        "The same through `offer_one`": (files.one_at_a_time(), 0),
    }
    return files.table(runs)


def embeddings(data, folder, _):
    rows = embedded(data / "banking77.parquet")
    files = Files(rows, (len(rows) - TRAIN - EVALUATION) // 20, folder)
    runs = {
        "`--model logistic`": files.replay("--model logistic --scale none"),
        "scikit-activeml's Split, same model and refits": (files.split_strategy("logistic"), 0),
    }
    return files.table(runs)


def mnist(data, folder, against):
    files = Files(protocol.shuffled(data, "mnist", 0), 250, folder)
    files.freeze()
    x, evaluation = files.split.pool.x, files.split.evaluation.x
    with threadpool_limits(1):
        bare = seconds_of(lambda: x @ evaluation.T)
    runs = {"A frozen MLP, `--eval` and `confidence`": files.replay(FROZEN)}
    runs["One product of the stream with E, on one thread"] = bare, 0
    if against:
        print(f"{against}: {files.replay(FROZEN, against)[0]:.1f} s")
    return files.table(runs)


def main():
    tables = {table.__name__: table for table in (hapt, embeddings, mnist)}
    parser = protocol.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--against", type=Path, help="another checkout, to time on mnist too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            text = tables[name](arguments.data, folder, arguments.against)
            protocol.publish(f"speed-{name}", text, arguments.write)


if __name__ == "__main__":
    main()
