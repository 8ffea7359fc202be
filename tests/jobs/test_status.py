"""`status` and `explain`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.replay.logs import LOG, TRAIN, Folder


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("used"))
    folder.write("train.csv", TRAIN.with_columns(TRAIN["area"].clone().scatter(0, None)))
    folder.replay("--explore", 0.4)
    with LedgerView.open(folder.state) as ledger:
        folder.records = ledger.purchases()
    return folder


def test_status_estimates_the_streams_accuracy_from_weighted_labels(used):
    status = confacq("status", "--state", used.state, "--json").json
    assert [status[name] for name in ("seen", "spent", "budget", "rejected")] == [400, 20, 20, 0]
    hits = [purchase.label == purchase.predicted for purchase in used.records]
    accuracy = status["estimates"]["accuracy"]
    assert accuracy["unweighted"] == np.mean(hits)
    assert 0.4 < accuracy["low"] < 0.9 < accuracy["high"]
    text = confacq("status", "--state", used.state).out
    for part in (
        "20 of 20",
        "Next: confacq report",
        "accuracy now",
        "accuracy as it ran",
        "'area'",
    ):
        assert part in text


def test_the_json_has_just_the_keys_that_the_manual_promises(used):
    manual = (Path(__file__).parents[2] / "docs/reference/results.md").read_text("utf-8")
    rows = manual.partition("| Keys |")[2].partition("\n\n")[0].splitlines()[2:]
    promised = {key for row in rows for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert set(confacq("status", "--state", used.state, "--json").json) == promised


def test_without_exploration_status_gives_no_estimate(tmp_path):
    Folder(tmp_path).replay("--explore", 0)
    text = confacq("status", "--state", tmp_path / "state").out
    assert "No unbiased estimate exists" in text
    assert "accuracy as it ran" not in text


def test_status_says_why_budget_is_left(tmp_path):
    folder = Folder(tmp_path)
    folder.replay(log=folder.write("log.csv", LOG.with_columns(id=pl.lit("same"))))
    text = confacq("status", "--state", folder.state).out
    for part in ("ended with budget to spare", "ids already bought", "1 of 20"):
        assert part in text


def test_a_failed_refit_shows_as_a_warning(tmp_path):
    folder = Folder(tmp_path)
    # Quadratic discriminants cannot be fitted to a class of one row.
    log = folder.write("log.csv", LOG.with_columns(label="id"))
    folder.replay("--model", "QuadraticDiscriminantAnalysis", log=log)
    text = confacq("status", "--state", folder.state).out
    assert "Warning: the last refit failed" in text
    assert "refit_failed" in text
    warnings = confacq("status", "--state", folder.state, "--json").json["warnings"]
    assert warnings[0].startswith("the last refit failed")
    confacq("report", "--state", folder.state, "--out", tmp_path / "report.html")
    assert "The last refit failed" in (tmp_path / "report.html").read_text()


def test_status_does_not_wait_for_the_heavy_libraries(used):
    command = [sys.executable, "-X", "importtime", "-m", "confacq_stream", "status"]
    run = subprocess.run(
        [*command, "--state", used.state], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"numba", "sklearn", "polars", "pandas", "scipy", "river"}


def test_a_folder_without_a_ledger_is_named_and_not_made(tmp_path):
    assert "no ledger in" in confacq("status", "--state", tmp_path / "typo", code=2).err
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("reason", "words"), [("score", "scored higher"), ("explore", "at random")]
)
def test_explain_tells_the_recorded_reason(used, reason, words):
    purchase = next(purchase for purchase in used.records if purchase.reason == reason)
    text = confacq("explain", purchase.id, "--state", used.state).out
    for part in (
        words,
        f"{purchase.gain:+.4g}",
        f"data row {purchase.sample},",
        repr(purchase.label),
    ):
        assert part in text
    record = confacq("explain", purchase.id, "--state", used.state, "--json").json
    assert record["probability"] == purchase.probability
    assert float(record["features"]["area"]) == LOG["area"][purchase.sample]


def test_explain_suggests_a_close_id(used):
    id = used.records[0].id
    assert f"did you mean {id!r}" in confacq("explain", f"{id}x", "--state", used.state, code=2).err


def test_users_text_cannot_steer_the_terminal(tmp_path):
    folder = Folder(tmp_path)
    log = LOG.with_columns(pl.col("id", "label") + "\x1bc")
    folder.replay(log=folder.write("log.csv", log))
    for command in (["status"], ["explain", folder.purchases()["id"][0]]):
        assert r"\x1bc" in confacq(*command, "--state", folder.state).out
