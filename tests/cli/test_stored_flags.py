"""A command that opens a state takes from it whatever the user leaves out."""

import asyncio
import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import joblib
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

from confacq_stream.kafka.daemon import startup
from tests.cli.invoke import confacq
from tests.cli.small_files import EMBEDDED, TRAINED, held, read, rows
from tests.released import examples

LOG = rows(200, 1).select(
    "a",
    "b",
    kind="label",
    customer="c" + pl.col("id"),
    note="note " + pl.col("id"),
    at=1_700_006_400 + 1728 * pl.int_range(200),  # 50 rows a day
)
ROLES = ("--id", "customer", "--label", "kind", "--keep", "note")
AUDIT = (*TRAINED, *ROLES, "--objective", "audit", "--budget", 5, "--per", "1d", "--time", "at")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows(30, 0).select("a", "b", kind="label").write_csv("train.csv")
    LOG[:100].write_csv("start.csv")
    LOG.write_csv("log.csv")


def replay(log, *flags, state="state", code=0):
    return confacq("replay", log, "--state", state, "--resume", "--json", *flags, code=code)


def forget_flags():
    """Leave only what earlier releases stored."""
    with closing(sqlite3.connect("state/ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE documents SET json = json_remove(json, '$.flags')")


@pytest.mark.parametrize("earlier_release", [False, True])
def test_a_replay_goes_on_as_if_every_flag_had_been_repeated(earlier_release):
    for state in ("state", "repeated"):
        replay("start.csv", *AUDIT, state=state)
    if earlier_release:
        forget_flags()
    replay("log.csv", *AUDIT, "--out", "repeated.csv", state="repeated")
    status = replay("log.csv", "--out", "out.csv").json
    assert (status["seen"], status["changes"], status["pending"]) == (200, [], 0)
    assert read("out.csv").equals(read("repeated.csv"))


def test_a_stored_setting_can_be_switched_or_unset():
    replay("start.csv", *AUDIT, "--max-pending", 3, "--policy", "margin")
    changes = ("--horizon", 50, "--unset", "max-pending", "--objective", "balanced")
    now = replay("log.csv", *changes).json["settings"]
    names = ("per", "horizon", "max_pending", "policy", "budget")
    assert [now[name] for name in names] == [None, 50, None, None, 5]
    assert replay("log.csv").json["settings"] == now
    assert replay("log.csv", "--per", "2d").json["settings"]["horizon"] is None
    assert "'colour'" in replay("log.csv", "--unset", "colour", code=2).err
    assert "both" in replay("log.csv", "--unset", "seed", "--seed", 1, code=2).err


def test_evaluation_rows_and_text_columns_need_not_be_repeated():
    LOG[150:].select("a", text="note", label="kind").write_csv("train.csv")
    for name in ("start.csv", "log.csv"):
        read(name).select("a", text="note", label="kind").write_csv(name)
    replay("start.csv", "--train", "train.csv", "--eval", "train.csv", *EMBEDDED, "--budget", 5)
    forget_flags()
    status = replay("log.csv", "--train", "train.csv").json
    assert (status["seen"], status["changes"]) == (200, [])


def test_a_model_file_is_not_loaded_on_the_ledgers_word():
    joblib.dump(GaussianNB(), "model.joblib")
    replay("start.csv", *AUDIT, "--model", "model.joblib")
    assert "give it as --model" in replay("log.csv", code=2).err
    assert replay("log.csv", "--model", "model.joblib").json["changes"] == []


def test_a_released_ledger_keeps_its_objective_and_model():
    examples.write_inputs("per")
    stored = Path(examples.__file__).parent / "f0906d7" / "per.sqlite.gz"
    Path("state").mkdir()
    Path("state/ledger.sqlite").write_bytes(gzip.decompress(stored.read_bytes()))
    status = replay("log.csv").json
    assert (status["seen"], status["changes"]) == (450, [])
    assert status["settings"]["objective"] == "confidence"


def test_a_selections_roles_serve_score_label_and_the_next_round():
    LOG.drop("kind").write_csv("pool.csv")
    usual = ("select", "pool.csv", "--state", "state", "--out", "sheet.csv")
    confacq(*usual, *TRAINED, *ROLES, "--budget", 4)
    confacq("score", "log.csv", "--state", "state", "--out", "scores.csv")
    assert read("scores.csv")["id"].to_list() == LOG["customer"].to_list()
    LOG.filter(LOG["customer"].is_in(list(held()))).write_csv("answers.csv")
    confacq("label", "answers.csv", "--state", "state")
    assert held().items() <= dict(LOG.select("customer", "kind").rows()).items()
    confacq(*usual, "--resume")
    assert len(held()) == 8


async def test_a_restarted_daemon_keeps_its_settings_and_its_topics(daemon, monkeypatch):
    first = {"objective": "audit", "model": "knn", "id": "key", "keep": ("note",)}
    daemon.settings |= first | {
        "group": f"{daemon.prefix}.ours",
        "samples_topic": f"{daemon.prefix}.orders",
    }
    async with daemon.running():
        before = await daemon.connects()
    jobs = []
    monkeypatch.setattr(startup, "run_daemon", lambda job, *_: jobs.append(job) or before)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # which only the main thread may call
    place = ("--brokers", daemon.brokers, "--prefix", daemon.prefix, "--state", daemon.state)
    await asyncio.to_thread(confacq, "run", *place, "--budget", 31)
    (job,) = jobs
    assert job.settings.model_dump() == before["settings"] | {"budget": 31, "classes": ()}
    assert (job.reading.id, job.reading.keep, job.daemon.group) == (
        "key",
        ("note",),
        before["group"],
    )
    assert job.kafka.topics.samples == daemon.topic("samples")
    assert daemon.brokers.encode() not in (daemon.state / "ledger.sqlite").read_bytes()
