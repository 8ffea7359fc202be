import signal
import subprocess
import sys
import time
from contextlib import suppress

import polars as pl
import pytest

from confacq_stream.replay import log as replay
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.stream.engine import Engine
from tests.cli.invoke import confacq
from tests.replay.logs import EVAL, LOG, TRAIN, Folder

DAY = 86_400


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def spoiled(rows, bad):
    """The rows with an infinite area wherever `bad` holds."""
    return rows.with_columns(area=pl.when(bad).then(float("inf")).otherwise("area"))


def test_the_output_has_the_contracts_columns_and_the_logs_own_cells(folder):
    out = folder.state / "bought.csv"
    result = folder.replay("--eval", folder.eval, "--out", out)
    assert result.err == ""
    assert [result.json[name] for name in ("seen", "budget", "rejected")] == [400, 20, 0]
    assert 0 < result.json["seconds"] < 60
    bought = pl.read_csv(out, schema_overrides={"id": pl.String})
    assert bought.columns[-7:] == [
        "predicted",
        "label",
        "id",
        "gain",
        "row",
        "probability",
        "reason",
    ]
    assert len(bought) == result.json["spent"] == 20
    assert bought["row"].is_sorted()
    assert bought["id", "label"].equals(LOG[bought["row"]]["id", "label"])


def test_a_log_without_ids_or_labels_gives_row_numbers_to_label(folder):
    result = folder.replay(log=folder.write("bare.csv", LOG.drop("id", "label"))).json
    bought = folder.purchases()
    assert bought["id"] == [str(row) for row in bought["row"]]
    assert result["pending"] == 20
    assert set(bought["label"]) == {None}


def test_stdin_and_other_formats_buy_what_the_csv_buys(folder):
    LOG.write_parquet(folder.path / "log.parquet")
    LOG.write_ndjson(folder.path / "log.jsonl")
    folder.replay()
    folder.replay(log=folder.path / "log.parquet", state="parquet")
    folder.replay(log=folder.path / "log.jsonl", state="jsonl")
    folder.replay("--horizon", 400, log="-", stdin=LOG.write_csv(), state="stdin")
    for state in ("parquet", "jsonl", "stdin"):
        assert folder.purchases(state) == folder.purchases()


def test_rejected_rows_are_reported_and_change_nothing_else(folder):
    bad = pl.int_range(pl.len()) % 2 == 1
    result = folder.replay(log=folder.write("bad.csv", spoiled(LOG, bad)))
    assert [result.json[name] for name in ("seen", "rejected", "spent")] == [200, 200, 20]
    assert len(result.err.splitlines()) == 200
    assert "line 3:" in result.err
    assert "line 401:" in result.err
    assert result.json["rejections"][0]["line"] == 3
    folder.replay(log=folder.write("clean.csv", LOG.filter(~bad)), state="clean")
    assert folder.purchases()["id"] == folder.purchases("clean")["id"]
    assert folder.purchases()["row"] == [2 * row for row in folder.purchases("clean")["row"]]


def test_per_renews_the_budget_and_a_future_time_counts_as_now(folder):
    times = [1_700_006_400 + row * DAY / 100 for row in range(399)] + [4_000_000_000]
    log = folder.write("timed.csv", LOG.with_columns(at=pl.Series(times)))
    result = folder.replay("--per", "1d", "--time", "at", "--budget", 5, log=log).json
    days = pl.Series([row // 100 for row in folder.purchases()["row"] if row < 399])
    assert set(days) == {0, 1, 2, 3}
    assert days.unique_counts().max() == 5
    assert result["time"] < time.time()
    assert "1 rows had a time in the future" in result["warnings"][-1]


def test_delayed_labels_hold_up_a_capped_run_and_all_come_in_the_end(folder):
    result = folder.replay("--label-delay", 50, "--max-pending", 1).json
    assert pl.Series(folder.purchases()["sample"]).diff().min() > 50
    assert (result["pending"], result["labelled"]) == (0, result["spent"])


@pytest.mark.parametrize(
    ("flags", "log", "message"),
    [
        (["--per", "1d"], None, "--time"),
        (["--pending-timeout", "1d"], None, "--time"),
        (["--per", "1d", "--time", "when"], None, "when"),
        (["--model", "naive-bays"], None, "did you mean naive-bayes"),
        (["--out", "no/such/folder.csv"], None, "no folder"),
        ([], "-", "--horizon"),
        (["--horizon", 9], "-", "area"),
        ([], LOG[:0], "no rows"),
        ([], LOG.drop("area"), "area"),
        ([], spoiled(LOG, True), "line 2"),
    ],
)
def test_a_mistake_leaves_nothing_behind(folder, flags, log, message):
    if isinstance(log, pl.DataFrame):
        log = folder.write("log.csv", log)
    before = set(folder.path.iterdir())
    flags = ["--out", folder.path / "out.csv", *flags]
    stdin = LOG.drop("area").write_csv()
    assert message in folder.replay(*flags, log=log, state="a/b", stdin=stdin, code=2).err
    assert set(folder.path.iterdir()) == before


def test_the_output_cannot_replace_an_input(folder):
    assert "overwrite" in folder.replay("--out", folder.log, code=2).err


def test_a_used_state_needs_resume_and_then_adds_nothing(folder):
    first = folder.replay("--resume").json
    assert "--resume" in folder.replay(code=2).err
    again = folder.replay("--resume").json
    assert (again["seen"], again["spent"]) == (first["seen"], first["spent"])
    assert "nothing to buy" in folder.replay("--resume", "--budget", 30, code=2).err


@pytest.fixture
def interrupt(monkeypatch):
    """Commit after every 37 rows, and stop in the third step of each run."""
    offer, calls = Engine.offer, []

    def interrupted(*arguments):
        calls.append(bought := offer(*arguments))
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt
        return bought

    def begin():
        monkeypatch.setattr(replay, "COMMIT_EVERY", 0)
        monkeypatch.setattr(replay, "_STEP_ROWS", (37, 37, 37))
        monkeypatch.setattr(Engine, "offer", interrupted)

    return begin


def test_a_run_stopped_again_and_again_buys_what_an_undisturbed_one_does(folder, interrupt):
    log = folder.write("bad.csv", spoiled(LOG, pl.int_range(pl.len()) % 20 == 0))
    flags = ["--label-delay", 30, "--refit-every", 4, "--delta-b", 5, "--resume"]
    whole = folder.replay(*flags, log=log, state="whole").json
    interrupt()
    for _ in range(5):
        folder.replay(*flags, log=log, code=1)
    assert "part-way" in folder.replay(*flags, log=folder.eval, code=2).err
    resumed = folder.replay(*flags, log=log).json
    assert folder.purchases() == folder.purchases("whole")
    for name in ("seen", "rejected", "rejections", "confidence", "refits", "shift", "estimates"):
        assert resumed[name] == whole[name]


def test_a_killed_run_resumes_to_the_same_purchases(folder):
    rows = pl.concat([LOG.drop("id")] * 500).with_columns(
        pl.col("area") + pl.int_range(pl.len()) / 1e4
    )
    log = folder.write("long.csv", rows)
    flags = ["--horizon", str(len(rows)), "--eval", folder.eval]
    folder.replay(*flags, log=log, state="whole")
    program = "from confacq_stream import cli; from confacq_stream.replay import log; "
    program += "log.COMMIT_EVERY = 0; cli.main()"
    arguments = ["replay", "-", "--train", folder.train, "--state", folder.state, *flags]
    arguments += ["--budget", "20", "--model", "naive-bayes"]
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdin=subprocess.PIPE
    ) as run:
        try:
            # The pipe stays open, so the run cannot end by itself.
            run.stdin.write(rows[:-1000].write_csv().encode())
            run.stdin.flush()
            deadline, spent = time.monotonic() + 200, 0
            while not spent and run.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
                with suppress(NoLedgerError), LedgerView.open(folder.state) as ledger:
                    spent = ledger.status()["spent"]
            assert confacq("status", "--state", folder.state, "--json").json["running"]
            assert "another confacq" in folder.replay(*flags, "--resume", log=log, code=2).err
        finally:
            run.kill()
    assert run.returncode == -signal.SIGKILL
    killed = confacq("status", "--state", folder.state, "--json").json
    assert not killed["running"]
    assert 0 < killed["seen"] < len(rows)
    folder.replay(*flags, "--resume", log=log)
    assert folder.purchases() == folder.purchases("whole")


def test_labels_filled_in_afterwards_are_taken_on_resuming(folder):
    assert folder.replay(log=folder.write("log.csv", LOG.drop("label"))).json["refits"] == 0
    folder.write("log.csv", LOG)
    result = folder.replay("--resume").json
    assert (result["seen"], result["labelled"]) == (400, 20)
    assert result["refits"] > 0
    bought = folder.purchases()
    assert bought["label"] == LOG["label"][bought["row"]].to_list()


def test_a_top_up_is_spread_over_the_rows_that_were_appended(folder):
    folder.replay("--budget", 10, log=folder.write("log.csv", LOG[:200]))
    moved = folder.write("moved.csv", LOG)
    result = folder.replay("--resume", "--budget", 25, log=moved).json
    assert (result["seen"], result["spent"], result["settings"]["horizon"]) == (400, 25, 200)
    assert sum(row >= 200 for row in folder.purchases()["row"]) == 15


def test_a_further_log_continues_the_stream_if_it_has_ids(folder):
    folder.replay()
    more = ["--resume", "--budget", 25]
    bare = folder.write("bare.csv", EVAL.drop("id"))
    assert "row numbers would repeat" in folder.replay(*more, log=bare, code=2).err
    result = folder.replay(*more, log=folder.eval).json
    assert (result["seen"], result["spent"]) == (520, 25)
    assert folder.replay(*more).json["seen"] == 520


@pytest.mark.parametrize("rows", [LOG[:300], pl.concat([LOG[:200], LOG[200:].reverse()])])
def test_a_log_that_was_edited_is_refused(folder, rows):
    folder.replay()
    folder.write("log.csv", rows)
    assert "no longer begins with the 400 rows" in folder.replay("--resume", code=2).err


@pytest.mark.parametrize("start", ["log", "stdin", "eval", "unlabelled", "one class"])
def test_a_cold_start_learns_every_class_and_resumes_from_the_state(folder, start):
    first = {"unlabelled": TRAIN.drop("label"), "one class": TRAIN.filter(label="benign")}
    flags = ["--eval", folder.eval] * (start == "eval")
    flags += ["--train", folder.write("first.csv", first[start])] if start in first else []
    usual = ["--state", folder.state, "--budget", 30, "--horizon", 400, "--model", "naive-bayes"]
    log = "-" if start == "stdin" else folder.write("log.csv", LOG[:200])
    early = confacq("replay", log, *usual, *flags, "--json", stdin=LOG[:200].write_csv()).json
    late = confacq("replay", folder.write("log.csv", LOG), *usual, "--resume", "--json").json
    assert (early["seen"], late["seen"], late["spent"], late["changes"]) == (200, 400, 30, [])
    with LedgerView.open(folder.state) as ledger:
        latest = ledger.purchases()[-15:]
    assert {purchase.predicted for purchase in latest} == {"benign", "malignant"}
    assert (
        "purchase 1" in confacq("explain", folder.purchases()["id"][0], "--state", folder.state).out
    )


def test_a_label_outside_the_classes_is_set_aside_until_it_is_mended(folder):
    flags = ["--classes", "benign", "--classes", "malignant", "--resume"]
    folder.write("log.csv", LOG.with_columns(pl.col("label").replace("benign", "bening")))
    result = folder.replay(*flags)
    assert "'benign'" in result.err
    assert 0 < result.json["pending"] == result.err.count("At sample") < 20
    assert set(folder.purchases()["label"]) == {"malignant", None}
    folder.write("log.csv", LOG)
    assert folder.replay(*flags).json["labelled"] == 20


def test_a_log_read_again_does_not_undo_a_correction_but_may_make_one(folder):
    def log_says(label):
        mended = pl.when(id=id).then(pl.lit(label)).otherwise("label")
        folder.write("log.csv", LOG.with_columns(label=mended))
        folder.replay("--resume")
        return folder.purchases()["label"][0]

    folder.replay()
    id, original = folder.purchases()["id"][0], folder.purchases()["label"][0]
    with State.reopen(folder.state) as state:
        state.answers.take((checkpoint := Checkpoint()).answers, id, "unsure")
        state.commit(checkpoint)
    assert [log_says(label) for label in (original, "cyst", original)] == [
        "unsure",
        "cyst",
        original,
    ]


def test_several_training_files_buy_what_their_rows_in_one_do(folder):
    folder.replay()
    parts = [folder.write("a.csv", TRAIN[:20]), folder.write("b.csv", TRAIN[20:])]
    folder.replay("--train", parts[0], "--train", parts[1], state="two")
    assert folder.purchases("two") == folder.purchases()
