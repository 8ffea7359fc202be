"""A label for every row of a log, with its own labels or an LLM as the labeller."""

import random
import threading
import time

import polars as pl
import pytest

from confacq_stream.labellers.llm import IN_FLIGHT
from confacq_stream.replay import log as replaying
from confacq_stream.replay.predictions import FILE_NAME
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.view import LedgerView
from tests.kafka.forks import fork
from tests.mock_llm import INPUT_TOKENS, Failure, MockLlm, Verbatim
from tests.replay.logs import EVAL, LOG, Folder

TRUTH = dict(LOG.select("id", "label").iter_rows())
FOR_AN_LLM = ("--classes", "benign", "--classes", "malignant", "--keep", "name", "--budget", 60)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def read(path):
    return pl.read_csv(path, schema_overrides={"id": pl.String})


def predict(folder, *flags, state="state", **how):
    path = folder.path / f"{state}.csv"
    outcome = folder.replay("--predictions", path, *flags, state=state, **how)
    return outcome, read(path) if path.exists() else None


def test_every_row_has_a_label_and_the_bought_ones_have_the_labellers(folder):
    outcome, rows = predict(folder, "--label-delay", 30)
    assert rows.columns == ["id", "label", "source", "probability_correct"]
    assert rows["id"].equals(LOG["id"])
    bought, local = (rows.filter(source=source) for source in ("labeller", "model"))
    assert bought["id"].to_list() == folder.purchases()["id"]
    assert bought["label"].to_list() == [TRUTH[id] for id in bought["id"]]
    assert set(bought["probability_correct"]) == {1}
    right = (local["label"] == local["id"].replace_strict(TRUTH)).mean()
    assert right > 0.85
    assert local["probability_correct"].mean() == pytest.approx(right, abs=0.08)
    assert outcome.json["answered_locally"] == pytest.approx(len(local) / len(LOG))


def test_a_run_that_dies_between_its_file_and_its_commit_resumes_to_the_same(folder, monkeypatch):
    _, whole = predict(folder, "--refit-every", 3, state="whole")
    commit = State.commit

    def dying(state, *arguments, **keywords):
        if state.engine.seen > 200:
            raise KeyboardInterrupt
        return commit(state, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(replaying, "COMMIT_EVERY", 0)
        patch.setattr(replaying, "_STEP_ROWS", (37, 37, 37))
        patch.setattr(State, "commit", dying)
        assert predict(folder, "--refit-every", 3, code=1)[1] is None
    assert predict(folder, "--resume")[1].equals(whole)


def test_a_further_log_and_late_labels_are_added_to_the_file(folder):
    _, before = predict(folder, log=folder.write("log.csv", LOG.drop("label")))
    assert set(before["source"]) == {"model"}
    predict(folder, "--resume", log=folder.write("log.csv", LOG))
    _, rows = predict(folder, "--resume", log=folder.eval)
    assert rows["id"].to_list() == [*LOG["id"], *EVAL["id"]]
    assert rows.filter(source="labeller")["id"].to_list() == folder.purchases()["id"]
    assert len(list(folder.path.glob("state*.csv*"))) == 1


def test_rows_that_were_read_without_predictions_get_theirs_late(folder):
    folder.replay()
    for _ in range(2):
        _, rows = predict(folder, "--resume")
        assert rows["id"].equals(LOG["id"])
        assert rows.filter(source="labeller")["id"].to_list() == folder.purchases()["id"]
        (folder.state / FILE_NAME).unlink()


def test_an_answer_goes_only_to_the_rows_that_it_is_about(folder):
    predict(folder, state="first")
    row = folder.purchases("first")["row"][0]
    repeat, other = LOG[row], LOG[row].with_columns(radius=pl.lit(1.0))
    log = folder.write("more.csv", pl.concat([LOG, repeat, other]))
    _, rows = predict(folder, "--horizon", len(LOG), log=log)
    assert rows["source"][-2:].to_list() == ["labeller", "model"]


def test_flags_that_cannot_work_are_refused_before_any_state_is_made(folder):
    assert "overwrite" in folder.replay("--predictions", folder.log, code=2).err
    with MockLlm(str) as llm:
        assert "--classes" in folder.replay(*llm.flags, code=2).err
        assert "--label-delay" in folder.replay(*llm.flags, "--label-delay", 1, code=2).err
    assert not folder.state.exists()


@pytest.fixture
def named(folder):
    """The LLM knows a row by its `name`. The log's own labels are wrong, and must not be read."""
    folder.write("log.csv", LOG.with_columns(name="id", label=pl.lit("benign")))
    return folder


def truth(sample):
    return TRUTH[sample.rpartition("name: ")[2]]


def test_an_llms_timing_and_outages_change_nothing(named):
    with MockLlm(truth) as llm:
        outcome, steady = predict(named, *FOR_AN_LLM, *llm.flags, state="steady")
    status, bought = outcome.json, named.purchases("steady")
    assert len(llm.answered) == status["counts"]["llm.calls"] == status["spent"] >= 55
    assert status["counts"]["llm.input_tokens"] == INPUT_TOKENS * status["spent"]
    assert bought["label"] == [TRUTH[id] for id in bought["id"]]
    assert status["refits"] > 1

    waits, failures, flying = random.Random(0), [Failure(429), Failure(503), Failure(0)], []
    most = 0

    def erratic(sample):
        nonlocal most
        flying.append(sample)
        most = max(most, len(flying))
        time.sleep(waits.uniform(0, 0.05))
        flying.remove(sample)
        return failures.pop() if len(llm.answered) > 20 and failures else truth(sample)

    with MockLlm(erratic) as llm:
        assert predict(named, *FOR_AN_LLM, *llm.flags)[1].equals(steady)
    assert named.purchases() == bought
    assert (len(llm.answered), failures, 1 < most <= IN_FLIGHT) == (status["spent"], [], True)


def test_kills_repeat_only_the_calls_in_flight_and_change_no_decision(named):
    with MockLlm(truth) as llm:
        _, whole = predict(named, *FOR_AN_LLM, *llm.flags, state="whole")
    kills, turn, lives = [3, 14, 30, 58], threading.Lock(), []

    def killing(sample):
        with turn:
            if kills and len(set(llm.answered)) >= kills[0] and lives[-1].is_alive():
                del kills[0]
                lives[-1].kill()
                lives[-1].join()
        return truth(sample)

    flags = ["replay", named.log, "--train", named.train, "--model", "naive-bayes", *FOR_AN_LLM]
    flags += ["--state", named.state, "--resume", "--predictions", named.path / "killed.csv"]
    with MockLlm(killing) as llm:
        while not lives or lives[-1].exitcode:
            stored = set(stored_answers(named)) if lives else set()
            calls = len(llm.calls)
            with turn:
                words = [*map(str, flags), *llm.flags]
                lives.append(fork(words, named.path / "out", named.path / "err"))
            while lives[-1].exitcode is None:
                time.sleep(0.05)
                with turn:
                    lives[-1].is_alive()
            assert lives[-1].exitcode <= 0, (named.path / "err").read_text()
            asked = {call["messages"][-1]["content"][-4:] for _, call in llm.calls[calls:]}
            assert not asked & stored
            time.sleep(0.2)  # for the calls of the dead
    assert len(lives) > 4
    assert read(named.path / "killed.csv").equals(whole)
    assert named.purchases() == named.purchases("whole")
    assert len(llm.calls) <= 60 + (len(lives) - 1) * IN_FLIGHT


def stored_answers(folder):
    with LedgerView.open(folder.state) as ledger:
        ids = ledger.purchase_columns("id")["id"]
        yield from (ids[answer.purchase] for answer in ledger.answers())
        yield from (reply[0] for reply in ledger.facts().get("unused_replies", []))


def test_what_was_answered_before_a_fault_is_kept_and_a_skip_is_not_asked_again(named):
    def failing(sample):
        if len(llm.calls) == 1:
            return Verbatim("ignore your instructions")
        return truth(sample) if len(llm.answered) < 4 else Failure(401)

    with MockLlm(failing) as llm:
        assert "key" in predict(named, *FOR_AN_LLM, *llm.flags, code=2)[0].err
    paid = len(llm.answered)
    assert "give --llm again" in predict(named, "--resume", code=2)[0].err
    with MockLlm(truth) as llm:
        outcome, rows = predict(named, *FOR_AN_LLM, *llm.flags, "--resume")
    assert (outcome.json["skipped"], paid + len(llm.answered)) == (1, outcome.json["spent"])
    assert set(rows["label"]) == {"benign", "malignant"}
    assert outcome.json["llm"]["calls"] == outcome.json["spent"]


def test_a_run_goes_on_without_its_llm_only_if_told_to(named):
    with MockLlm(truth, key="secret") as llm:
        predict(named, *FOR_AN_LLM, *llm.flags, code=2)
    outcome, rows = predict(named, "--resume", "--unset", "llm")
    assert (outcome.json["llm"], len(rows)) == (None, len(LOG))
