from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from confacq_stream import InputError
from confacq_stream.records.block import Samples
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.lock import is_locked
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.ledger.writing import Ledger
from tests.cli.invoke import confacq
from tests.released import wine_ledger as wine
from tests.replay.logs import EVAL, TRAIN, Folder


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("used"))
    folder.replay("--eval", folder.eval)
    return folder


def with_cell(rows, column, row, value):
    return rows.with_columns(rows[column].clone().scatter(row, value))


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--scale", "none", "--scale was standard and is now none"),
        ("--ignore", "area", "no longer has the columns 'area'"),
        ("--train", TRAIN.with_columns(age=pl.col("area") / 7), "new columns 'age'"),
        ("--train", TRAIN[:40], "training file has 40 rows where it had 49"),
        (
            "--train",
            with_cell(TRAIN, "area", 5, 1.0),
            "training file has other values in data row 5",
        ),
        ("--train", with_cell(TRAIN, "label", 6, "new"), "another label in data row 6"),
        (
            "--eval",
            with_cell(EVAL, "area", 7, None),
            "evaluation file has other values in data row 7",
        ),
    ],
)
def test_a_difference_is_refused_by_name(used, flag, value, message):
    if isinstance(value, pl.DataFrame):
        value = used.write("other.csv", value)
    flags = ["--resume", flag, value]
    before = used.purchases()
    refusal = used.replay(*flags, code=2).err
    assert message in refusal
    assert "--carry-over" in refusal
    assert used.purchases() == before


def test_the_evaluation_rows_stay_when_they_are_left_out(used):
    assert used.replay("--resume").json["changes"] == []


def test_the_same_rows_saved_another_way_and_operational_settings_are_taken(tmp_path):
    folder = Folder(tmp_path)
    folder.replay()
    TRAIN.select(reversed(TRAIN.columns)).write_parquet(tmp_path / "train.parquet")
    folder.replay("--resume", "--train", tmp_path / "train.parquet", "--max-pending", 3)
    with LedgerView.open(folder.state) as ledger:
        assert [stage.settings.max_pending for stage in ledger.stages()] == [None, 3]


@pytest.mark.parametrize("kept", [0, 1, 100, 4096, 0.5, -1, -4096])
def test_a_ledger_that_was_cut_short_is_refused(used, tmp_path, kept):
    whole = (used.state / "ledger.sqlite").read_bytes()
    part = whole[: len(whole) // 2 if kept == 0.5 else kept]
    (tmp_path / "ledger.sqlite").write_bytes(part)
    refusal = used.replay("--eval", used.eval, "--resume", state=tmp_path, code=2).err
    assert "not a ledger" in refusal
    assert "not a ledger" in confacq("status", "--state", tmp_path, code=2).err
    with pytest.raises(InputError, match="not a ledger"):
        State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED)
    assert (tmp_path / "ledger.sqlite").read_bytes() == part


def test_a_state_killed_before_its_first_commit_starts_afresh(tmp_path):
    Ledger(tmp_path).close()
    with State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED) as state:
        assert not state.resumed


def test_a_second_decider_is_refused_until_the_first_has_gone(tmp_path):
    with State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED):
        assert is_locked(tmp_path)
        with pytest.raises(InputError, match="another confacq process"):
            State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED)
        assert is_locked(tmp_path)
    assert not is_locked(tmp_path)
    with pytest.raises(InputError, match="made by confacq run"):
        State(tmp_path, wine.GIVEN, wine.SETTINGS, {"command": "replay"})
    with State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED) as state:
        assert state.resumed


@pytest.mark.parametrize("committed", [False, True])
def test_a_failure_keeps_a_new_state_only_if_it_holds_work(tmp_path, committed):
    def fail():
        with State(tmp_path, wine.GIVEN, wine.SETTINGS, wine.FIXED) as state:
            if committed:
                state.commit(Checkpoint())
            raise ConnectionError

    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ConnectionError):
        fail()
    kept = {"ledger.sqlite", "decider.lock"} if committed else set()
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", *kept}


def test_the_ledger_does_not_grow_with_samples(tmp_path):
    given = replace(wine.GIVEN, evaluation=wine.STREAM)
    settings = wine.SETTINGS.model_copy(update={"horizon": 1000, "model": "naive-bayes"})
    random, sizes = np.random.default_rng(0), []
    for commits in (20, 60):
        with State(tmp_path, given, settings, wine.FIXED) as state:
            for _ in range(commits):
                ids = np.arange(state.engine.seen, state.engine.seen + 5000).astype(str).tolist()
                state.engine.offer(Samples(random.choice(wine.STREAM, 5000), ids))
                state.commit(Checkpoint(offsets={("samples", 0): state.engine.seen}), history=True)
        sizes.append((tmp_path / "ledger.sqlite").stat().st_size)
    assert state.engine.seen == 400_000
    assert sizes[1] < sizes[0] + 100_000
