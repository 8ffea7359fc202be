"""What a release stored for a label on every sample: the `auto` model, with text, dates and costs;
an LLM's answers, taught rows and predictions; and the classifier that workers are sent.

These are made and used as those of `examples` are.
"""

import asyncio
import base64
import gzip
import json
from datetime import date, timedelta
from pathlib import Path

import joblib
import pandas as pd
import polars as pl

from tests import topics
from tests.mock_llm import MockLlm
from tests.released import examples
from tests.released.examples import EVAL, LOG, STORED_AFTER, TRAIN, run

ROWS = examples.ROWS.with_columns(
    note=pl.format("case {} is {} wide", "id", pl.col("radius").round().cast(int)),
    day=pl.Series([date(2024, 1, 1) + timedelta(row) for row in range(len(examples.ROWS))]),
)
_FLAGS = (
    "--train train.csv --embed note --embedder hashing --classes benign --classes malignant "
    "--cost malignant=3 --budget 40 --horizon 450"
)
_PREDICTIONS = 25
# Workers predict only for what they do not forward, so little is bought.
_DAEMON = "--train train.csv --eval eval.csv --budget 4 --horizon 45000 --workers --predict"


def _write_inputs(rows=None):
    ROWS[TRAIN].write_csv("train.csv")
    ROWS[LOG][:rows].drop("label").write_csv("log.csv")


def _replay(flags=""):
    """Gives the ids that the LLM was asked about."""
    labels = dict(ROWS.select("id", "label").rows())

    def id_in(sample):
        return sample.partition("case ")[2][:4]

    with MockLlm(lambda sample: labels[id_in(sample)]) as llm:
        words = " ".join(llm.flags)
        run(f"replay log.csv --state state --resume --predictions all.csv {words} {flags}")
    return [*map(id_in, llm.answered)]


def _contents():
    status = run("status --state state")
    predicted = pl.read_csv("all.csv", infer_schema=False)[:STORED_AFTER]
    return {
        "opened": {"taught": status["taught"], "cost": status["settings"]["cost"]},
        "predicted": predicted.select("id", "label", "source").to_dict(as_series=False),
    }


def make_labelled(store):
    """Gives what the release wrote, since opening the ledger writes no predictions."""
    _write_inputs(STORED_AFTER)
    _replay(_FLAGS)
    ROWS[EVAL][:3].write_csv("more.csv")
    run("label more.csv --state state")
    run("export --state state --what model --out auto.joblib")
    examples.store_file("auto.joblib", store)
    examples.store_file("state/predictions.log", store)
    examples.store_ledger(store / "labelled.sqlite.gz")
    return _contents() | {"bought": examples.held()}


def resume_labelled(store):
    """What the ledger held, by the end of the whole log; and the ids that were paid for now."""
    _write_inputs()
    examples.restore_ledger(store / "labelled.sqlite.gz")
    examples.restore_file("predictions.log", store)
    Path("predictions.log").rename("state/predictions.log")
    bought, asked = examples.held(), _replay()
    return _contents() | {"bought": bought}, asked


def use_auto(store):
    examples.restore_file("auto.joblib", store)
    rows = ROWS[EVAL].drop("id", "label").with_columns(pl.col("day").cast(pl.String))
    served = joblib.load("auto.joblib").predict(pd.DataFrame(rows.to_dict(as_series=False)))
    return {"served": {"predicted": list(map(str, served))}}


def make_classifier(kafka, store):
    examples.write_inputs()
    with kafka.running(f"run --state state {_DAEMON} --partitions 1") as until:
        until(lambda: kafka.read("model"))
    parts = asyncio.run(topics.read(kafka.brokers, f"{kafka.prefix}.classifier"))
    messages = {
        "model": kafka.read("model")[-1].replace(kafka.prefix, "stored"),
        "parts": [
            [part.key.decode(), base64.b64encode(part.value).decode(), name, digest.decode()]
            for part in parts
            for name, digest in part.headers
        ],
    }
    (store / "classifier.json.gz").write_bytes(
        gzip.compress(json.dumps(messages).encode(), mtime=0)
    )


def obey_classifier(kafka, store):
    """A worker predicts by the stored classifier."""
    messages = json.loads(gzip.decompress((store / "classifier.json.gz").read_bytes()))
    for use in ("samples", "classifier", "model"):
        asyncio.run(topics.create(kafka.brokers, f"{kafka.prefix}.{use}"))
    kafka.send_samples(slice(None))
    for key, value, name, digest in messages["parts"]:
        options = {"key": key.encode(), "headers": [(name, digest.encode())]}
        kafka.send("classifier", [base64.b64decode(value)], **options)
    kafka.send("model", [messages["model"].replace('"stored.', f'"{kafka.prefix}.').encode()])
    with kafka.running("screen") as until:
        until(lambda: len(kafka.read("predictions")) >= _PREDICTIONS)
    predictions = [json.loads(text) for text in kafka.read("predictions")[:_PREDICTIONS]]
    return {"predicted": {name: [each[name] for each in predictions] for name in ("id", "label")}}
