"""Whole commands' speed and memory, beside a peer and beside earlier commits."""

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
from benchmarks.commands import ROOT, Timing, checkout, side_by_side, timed
from benchmarks.protocol import Split
from confacq_stream import Acquirer

REPEATS = 3
TRAIN, EVALUATION = 1000, 4000
PEER_BATCH = 100
ACCURACY = "--objective accuracy"  # the default, but not in every earlier commit
FROZEN = "--objective confidence --model model.joblib --eval evaluation.parquet --scale none"
# Not a setting: it shows what the chances and the estimates cost.
NO_ESTIMATES = """
from confacq_stream.estimates.assessment import Assessment
for hook in "start on_purchase on_label before_refit after_refit on_step finish".split():
    setattr(Assessment, hook, lambda *_, **__: None)
"""


class Files:
    """A data set as `confacq replay` takes it."""

    def __init__(self, rows, budget, folder, packages):
        parts = rows[:TRAIN], rows[TRAIN : TRAIN + EVALUATION], rows[TRAIN + EVALUATION :]
        self.split, self.folder = Split(*parts, None, budget), Path(tempfile.mkdtemp(dir=folder))
        self.packages = packages
        for name, part in zip(("train", "evaluation", "stream"), parts, strict=True):
            frame = pl.DataFrame(part.x).with_columns(label=part.y)
            frame.write_parquet(
                self.folder / f"{name}.parquet", row_group_size=2**22 // frame.width
            )

    def freeze(self):
        self.model = judge.fitted(protocol.mlp, 0, self.split.train)
        joblib.dump(self.model, self.folder / "model.joblib")

    def replay(self, flags, prelude=""):
        usual = f"replay stream.parquet --train train.parquet --budget {self.split.budget} {flags}"

        def once(package):
            state = Path(tempfile.mkdtemp(dir=self.folder)).name
            return timed(f"{usual} --state {state}", self.folder, package, prelude)

        return side_by_side(once, [ROOT] if prelude else self.packages, REPEATS)

    def split_strategy(self, model):
        def fit(rows):
            return judge.fitted(MODELS[model], 0, rows)

        shape = self.split, 0, None, fit, REFIT_EVERY, PEER_BATCH
        with threadpool_limits(1):  # which is the faster for these small calls
            return [Timing(seconds_of(lambda: peers.run_stream("Split", *shape), repeats=1))]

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

        return [Timing(seconds_of(work) * len(split.pool) / len(samples))]


def seconds_of(work, repeats=REPEATS):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def hapt(data, folder, packages):
    files = Files(protocol.shuffled(data, "hapt", 0), 1000, folder, packages)
    return {
        "`confacq replay`, all defaults": files.replay(ACCURACY),
        "scikit-activeml's Split, with extra trees": files.split_strategy("extra-trees"),
    }


def frozen(data, folder, packages):
    files = Files(protocol.shuffled(data, "hapt", 0), 1000, folder, packages)
    files.freeze()
    return {
        "`confacq replay`": files.replay(FROZEN),
        "The same, with the estimates cut out": files.replay(FROZEN, NO_ESTIMATES),
        "`offer_one`": files.one_at_a_time(),
    }


def embeddings(data, folder, packages):
    rows = embedded(data / "banking77.parquet")
    files = Files(rows, (len(rows) - TRAIN - EVALUATION) // 20, folder, packages)
    return {
        "All defaults but `--scale none`": files.replay(f"{ACCURACY} --scale none"),
        "`--model logistic`": files.replay(f"{ACCURACY} --model logistic --scale none"),
        "scikit-activeml's Split, same model and refits": files.split_strategy("logistic"),
    }


def mnist(data, folder, packages):
    files = Files(protocol.shuffled(data, "mnist", 0), 250, folder, packages)
    files.freeze()
    x, evaluation = files.split.pool.x, files.split.evaluation.x
    with threadpool_limits(1):
        bare = seconds_of(lambda: x @ evaluation.T)
    return {
        "A frozen MLP, `--eval` and `confidence`": files.replay(FROZEN),
        "One product of the stream with E, on one thread": [Timing(bare)],
    }


def round_of_labels(data, folder, packages):
    """20 of 400 rows are picked, and their labels handed in."""
    rows, folder = protocol.shuffled(data, "letter", 0)[:500], Path(tempfile.mkdtemp(dir=folder))
    frame = pl.DataFrame(rows.x).with_columns(label=rows.y)
    frame[:100].write_csv(folder / "train.csv")
    pool = frame[100:].with_columns(id=np.arange(400))
    pool.drop("label").write_csv(folder / "pool.csv")
    waiting = {package: [] for package in packages}

    def select(package):
        waiting[package].append(name := Path(tempfile.mkdtemp(dir=folder)).name)
        flags = f"{ACCURACY} --budget 20 --state {name} --out {name}.csv"
        return timed(f"select pool.csv --train train.csv {flags}", folder, package)

    def label(package):
        sheet = folder / f"{(name := waiting[package].pop())}.csv"
        pl.read_csv(sheet).select("id").join(pool, "id").select("id", "label").write_csv(sheet)
        return timed(f"label {sheet.name} --state {name}", folder, package)

    return {
        f"`confacq {step.__name__}`": side_by_side(step, packages, 7) for step in (select, label)
    }


def table(runs, commits):
    def seconds(timing):
        engine = f" ({timing.engine_seconds:.1f})" * (timing.engine_seconds >= 0.5)
        return f"{timing.seconds:.1f}{engine}"

    rows = []
    for name, (own, *earlier) in runs.items():
        cells = [*map(seconds, earlier)] or [""] * len(commits)
        rows.append([name, seconds(own), f"{own.megabytes:.0f}" * (own.megabytes > 0), *cells])
    return protocol.table(["", "Seconds", "Peak MB", *(f"Seconds at {c}" for c in commits)], rows)


def main():
    tables = {work.__name__: work for work in (hapt, frozen, embeddings, mnist)}
    tables["round"] = round_of_labels
    parser = protocol.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--against", nargs="+", default=[], help="commits to time in the same run")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        packages = [ROOT, *(checkout(commit, folder) for commit in chosen.against)]
        for name in chosen.only:
            text = table(tables[name](chosen.data, folder, packages), chosen.against)
            protocol.publish(f"speed-{name}", text, chosen.write)


if __name__ == "__main__":
    main()
