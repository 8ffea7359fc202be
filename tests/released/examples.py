"""What users stored with a release: how each example is made, and how it is then used.

Only the command line and Kafka are touched, so the same steps run under the release, which
records what each example holds, and under today's code. The rows are scikit-learn's copy of the
Wisconsin breast cancer data. Every path is relative to the working folder.
"""

import asyncio
import base64
import gzip
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
from sklearn.datasets import load_breast_cancer

from tests import topics
from tests.cli.invoke import confacq

_cancer = load_breast_cancer()
_order = np.arange(569) * 211 % 569  # a shuffle that no library can change
FEATURES = ["radius", "texture", "perimeter", "area"]
ROWS = pl.DataFrame(_cancer.data[_order, :4], FEATURES).with_columns(
    id=pl.Series([f"{row:04}" for row in _order]),
    label=pl.Series(_cancer.target_names[_cancer.target[_order]]),
)
TRAIN, EVAL, LOG = slice(0, 39), slice(39, 119), slice(119, 569)
STORED_AFTER = 250  # of the log's 450 rows

_BUYING = "--train train.csv --budget 40 --delta-b 6 --refit-every 7"
_HORIZON = f"{_BUYING} --horizon 450"
LEDGERS = {
    "window": f"{_HORIZON} --window 100",
    "eval": f"{_HORIZON} --eval eval.csv --model naive-bayes --refit-weights inverse",
    "grow-eval": f"{_HORIZON} --eval eval.csv --grow-eval --objective balanced --scorer exact",
    "per": f"{_BUYING} --budget 9 --per 1d --time at --pending-timeout 6h --model naive-bayes",
    "text": f"{_HORIZON} --model naive-bayes --label-delay 20 --max-pending 15",
    "margin": f"{_HORIZON} --policy margin --model naive-bayes",
    "da": f"{_HORIZON} --eval eval.csv --scorer da --model naive-bayes --on-shift off",
    "accuracy": f"{_HORIZON} --objective accuracy --seed 3",
    "audit": f"{_BUYING} --budget 9 --per 1d --time at --objective audit --model naive-bayes",
}
# A cold start with test rows, which goes through a change of model and a carry-over.
_COLD = "--budget 40 --horizon 450 --objective accuracy --test eval.csv"
STAGES = {
    80: _COLD,
    160: f"{_COLD} --model naive-bayes",
    STORED_AFTER: f"{_COLD} --model naive-bayes --train train.csv --carry-over",
}
CONFIG = """version = 1
train = "train.csv"
budget = 40
model = "naive-bayes"
delta-b = 6
refit_every = 7
ignore = ["area"]
policy = "cip"
shift-test = "repeated"

[replay]
budget = 12
explore = 0.3
"""
_DAEMON = f"{_HORIZON} --eval eval.csv --model naive-bayes --workers --partitions 1"
_COUNTS = ("seen", "spent", "budget", "pending", "labelled", "expired", "refits", "retrains")
_PATIENCE = 300  # seconds; a first start compiles the kernels


def run(words):
    return confacq(*words.split(), "--json").json


def write_inputs(name="window", whole=True):
    """The files of an example, with the log as it was when stored, or `whole` as it is later."""
    rows, place = ROWS, pl.int_range(pl.len())
    if name == "text":
        shape = pl.when(pl.col("area") > 600).then(pl.lit("wide")).otherwise(pl.lit("slim"))
        rows = rows.with_columns(
            shape=pl.when(place % 11 > 0).then(shape),
            texture=pl.when(place % 13 > 0).then("texture"),
        )
    log = rows[LOG]
    if name in ("per", "audit"):  # 72 rows a day
        log = log.with_columns(at=1_700_006_400 + 1200 * place)
    if name in ("per", "text"):  # a third of the labels are late, and half of those never come
        log = log.with_columns(label=pl.when(place % (6 if whole else 3) > 0).then("label"))
    rows[TRAIN].write_csv("train.csv")
    rows[EVAL].write_csv("eval.csv")
    (log if whole else log[:STORED_AFTER]).write_csv("log.csv")


def bought(path):
    table = pl.read_csv(path, schema_overrides={"id": pl.String})
    wanted = ("id", "predicted", "label", "gain", "probability")
    return {name: table[name].to_list() for name in wanted if name in table.columns}


def held():
    """What the state holds, as its user would ask for it."""
    status = run("status --state state")
    run("export --state state --out held.csv")
    return {name: status[name] for name in _COUNTS} | bought("held.csv")


def store_ledger(path):
    path.write_bytes(gzip.compress(Path("state/ledger.sqlite").read_bytes(), mtime=0))


def restore_ledger(path):
    Path("state").mkdir()
    Path("state/ledger.sqlite").write_bytes(gzip.decompress(path.read_bytes()))


def make_ledger(name, store):
    write_inputs(name, whole=False)
    run(f"replay log.csv --state state {LEDGERS[name]}")
    store_ledger(store / f"{name}.sqlite.gz")


def open_ledger(name, store):
    write_inputs(name)
    restore_ledger(store / f"{name}.sqlite.gz")
    return {"opened": held()}


def _answer(ids, *annotators):
    asked = ROWS.filter(pl.col("id").is_in(ids))
    answers = [asked.select("id", "label", annotator=pl.lit(name)) for name in annotators]
    pl.concat(answers).write_csv("answers.csv")
    run("label answers.csv --state state")


def make_stages(store):
    write_inputs()
    for rows, flags in STAGES.items():
        ROWS[LOG][:rows].write_csv("log.csv")
        run(f"replay log.csv --state state --resume {flags}")
    _answer(held()["id"][:4], "a", "b")
    store_ledger(store / "stages.sqlite.gz")


def make_rounds(store):
    """Two rounds of `select` with nothing but defaults, of which the second is still out."""
    write_inputs()
    ROWS[LOG].drop("label").write_csv("pool.csv")
    run("select pool.csv --train train.csv --budget 8 --state state --out first.csv")
    _answer(held()["id"], "a")
    run("select pool.csv --resume --budget 6 --state state --out second.csv")
    store_ledger(store / "rounds.sqlite.gz")


def people_and_changes():
    status, first = run("status --state state"), held()["id"][0]
    answers = run(f"explain {first} --state state")["answers"]
    return {"changes": status["changes"], "agreement": status["agreement"], "answers": answers}


def make_files(store):
    write_inputs("text")
    run(f"replay log.csv --state state {LEDGERS['text']}")
    run("export --state state --what model --out model.joblib")
    run("export --state state --what pipeline --out pipeline.joblib")
    run("export --state state --what regressor --out regressor.json")
    run("select log.csv --train train.csv --budget 8 --model naive-bayes --out buy.csv --state .")
    Path("config.toml").write_text(CONFIG)
    exported = "model.joblib", "pipeline.joblib", "regressor.json"
    for name in (*exported, "selection.json", "config.toml"):
        store_file(name, store)


def store_file(path, store):
    (store / f"{Path(path).name}.gz").write_bytes(gzip.compress(Path(path).read_bytes(), mtime=0))


def restore_file(name, store):
    Path(name).write_bytes(gzip.decompress((store / f"{name}.gz").read_bytes()))


def use_model(store, name="model.joblib"):
    write_inputs("text")
    restore_file(name, store)
    rows = pl.read_csv("eval.csv").drop("id", "label")
    served = joblib.load(name).predict(pd.DataFrame(rows.to_dict(as_series=False)))
    return {"served": {"predicted": list(map(str, served))}}


def use_regressor(store):
    write_inputs("text")
    restore_file("regressor.json", store)
    run("screen log.csv --regressor regressor.json --count 12 --out sold.csv")
    return {"sold": bought("sold.csv")}


FILES = {
    "model": use_model,
    "pipeline": partial(use_model, name="pipeline.joblib"),
    "regressor": use_regressor,
}


class Topics:
    """One prefix's topics. The stored messages name the prefix `stored`, whatever it is here."""

    def __init__(self, brokers, prefix):
        self.brokers, self.prefix = brokers, prefix

    def send(self, use, values, **options):
        asyncio.run(topics.send(self.brokers, f"{self.prefix}.{use}", values, **options))

    def read(self, use):
        records = asyncio.run(topics.read(self.brokers, f"{self.prefix}.{use}"))
        return [record.value.decode() for record in records]

    def send_samples(self, rows):
        self.send("samples", ROWS[LOG][rows].drop("label").to_dicts())

    def restore(self, store, *uses):
        messages = json.loads(gzip.decompress((store / "messages.json.gz").read_bytes()))
        for use in ("samples", *uses):
            asyncio.run(topics.create(self.brokers, f"{self.prefix}.{use}"))
        self.send_samples(slice(None))
        for use in uses:
            moved = (text.replace('"stored.', f'"{self.prefix}.') for text in messages[use])
            self.send(use, [text.encode() for text in moved])

    @contextmanager
    def running(self, words):
        """A command as a process. Yields a function that waits for a condition."""
        place = ["--brokers", self.brokers, "--prefix", self.prefix]
        command = [sys.executable, "-m", "confacq_stream", *words.split(), *place]
        deadline = time.monotonic() + _PATIENCE

        def until(condition):
            while not condition():
                assert process.poll() is None, f"{words} ended"
                assert time.monotonic() < deadline
                time.sleep(0.3)

        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield until
            finally:
                process.terminate()


def _status_has(**figures):
    return lambda: run("status --state state").items() >= figures.items()


def make_daemon(kafka, store):
    """A daemon's ledger part-way, and all that passed between it and a worker, to the end."""
    write_inputs()
    with kafka.running("screen"):
        with kafka.running(f"run --state state {_DAEMON}") as until:
            until(lambda: kafka.read("model"))
            kafka.send_samples(slice(STORED_AFTER))
            until(_status_has(seen=STORED_AFTER, unsent=0))
            answers = ROWS.filter(pl.col("id").is_in(held()["id"][:10])).select("id", "label")
            kafka.send("labels", answers.to_dicts())
            until(_status_has(labelled=10, unsent=0))
        store_ledger(store / "daemon.sqlite.gz")
        with kafka.running(f"run --state state {_DAEMON}") as until:
            kafka.send_samples(slice(STORED_AFTER, None))
            orders = kafka.read("model")[-1:]
            until(_status_has(seen=450, unsent=0))
    messages = {use: kafka.read(use) for use in ("candidates", "labels")} | {"model": orders}
    text = json.dumps(messages).replace(kafka.prefix, "stored")
    (store / "messages.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    _move_ledger(store / "daemon.sqlite.gz", kafka.prefix, "stored", Path("moved.sqlite"))
    (store / "daemon.sqlite.gz").write_bytes(
        gzip.compress(Path("moved.sqlite").read_bytes(), mtime=0)
    )


def _move_ledger(stored, old, new, path):
    """A copy of a ledger whose topics have another prefix."""
    path.write_bytes(gzip.decompress(stored.read_bytes()))
    with closing(sqlite3.connect(path, isolation_level=None)) as ledger:
        for table in ("samples", "offsets", "journal", "outbox"):
            ledger.execute(f"UPDATE {table} SET topic = replace(topic, ?, ?)", (old, new))
        ledger.execute("VACUUM")


def open_daemon(kafka, store):
    write_inputs()
    Path("state").mkdir()
    _move_ledger(store / "daemon.sqlite.gz", "stored", kafka.prefix, Path("state/ledger.sqlite"))
    return {"opened": held()}


def resume_daemon(kafka, store):
    """The opened ledger goes on with the stored workers' messages. Gives the requested ids."""
    kafka.restore(store, "candidates", "labels")
    with kafka.running(f"run --state state {_DAEMON}") as until:
        until(_status_has(seen=450, unsent=0))
    return [json.loads(request)["id"] for request in kafka.read("requests")]


def obey_orders(kafka, store):
    """A worker screens by the stored regressor message."""
    kafka.restore(store, "model")

    def stretches():
        return [json.loads(text) for text in kafka.read("candidates")]

    with kafka.running("screen") as until:
        until(lambda: any(stretch["stop"] == 450 for stretch in stretches()))
    rows = [row for stretch in stretches() for row in stretch["forwarded"]]
    ids = [json.loads(base64.urlsafe_b64decode(row["value"]))["id"] for row in rows]
    reasons = {name: [row[name] for row in rows] for name in ("candidate", "uniform")}
    return {"forwarded": {"id": ids} | reasons}
