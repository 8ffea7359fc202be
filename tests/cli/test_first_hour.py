"""What the commands tell someone who is new to them, and who makes the usual mistakes."""

import shlex

import polars as pl
import pytest
from sklearn.datasets import make_blobs

from tests.cli.invoke import confacq
from tests.mock_llm import MockLlm

STATE = "--state", "s"
X, Y = make_blobs(400, n_features=3, centers=3, random_state=0)
ROWS = pl.DataFrame(X).with_columns(label=Y).with_row_index("id")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.write_csv("known.csv")
    ROWS.drop("label").write_csv("pool.csv")


def first_round():
    confacq("select", "pool.csv", "--model", "logistic", "--budget", 40, *STATE, "--out", "1.csv")
    ROWS.join(pl.read_csv("1.csv"), "id", "semi").select("id", "label").write_csv("filled.csv")


def line(text, start):
    [found] = [" ".join(each.split()) for each in text.splitlines() if each.startswith(start)]
    return found


def test_predictions_from_peoples_labels_come_with_the_accuracy_that_status_gives():
    first_round()
    confacq("label", "filled.csv", *STATE)
    said = confacq("select", "pool.csv", *STATE, "--resume", "--predictions", "all.csv").out
    assert "%" in line(said, "accuracy")
    assert line(said, "accuracy") == line(confacq("status", *STATE).out, "accuracy")


def test_predictions_come_with_an_accuracy_without_a_state_too():
    flags = "--model", "logistic", "--budget", 40, "--predictions", "all.csv"
    assert "%" in line(confacq("select", "known.csv", *flags).out, "accuracy now")


def test_the_next_step_after_a_sheet_can_be_run():
    first_round()
    step = line(confacq("label", "filled.csv", *STATE).out, "Next: confacq select pool.csv")
    command = shlex.split(step)[2:]
    assert command[-1] in confacq(*command).out


def test_nobody_is_told_to_fill_in_a_sheet_that_is_full():
    first_round()
    confacq("select", "pool.csv", *STATE, "--resume", "--out", "2.csv")
    assert "label 2.csv" in line(confacq("label", "filled.csv", *STATE).out, "Next")
    assert "Next" not in confacq("select", "known.csv", "--budget", 5, "--out", "3.csv").out
    assert "Next: fill" in confacq("select", "pool.csv", "--budget", 5, "--out", "4.csv").out


def test_the_next_step_names_the_oldest_open_sheet_from_any_folder(tmp_path, monkeypatch):
    first_round()
    confacq("select", "pool.csv", *STATE, "--resume", "--out", "2.csv")
    monkeypatch.chdir(STATE[1])
    assert "label ../1.csv" in line(confacq("status", "--state", ".").out, "Next")
    (tmp_path / "1.csv").unlink()
    assert "label SHEET" in line(confacq("status", "--state", ".").out, "Next")


def test_a_wrong_column_name_is_noticed_with_no_training_file():
    select = "select", "known.csv", "--budget", 5, "--out", "1.csv"
    assert "did you mean 'label'" in confacq(*select, "--label", "lable", code=2).err
    assert "no column 'kind'" in confacq("select", "pool.csv", *select[2:], "--label", "kind").out
    assert repr(ROWS.columns[1]) in confacq(*select, "--probabilities", "p_", code=2).err


def test_a_check_with_no_mistakes_leaves_recall_in_doubt():
    texts = {f"{word} {word} n{n}": word for word in ("refund", "login") for n in range(100)}
    pl.DataFrame({"text": list(texts)}).write_csv("texts.csv")
    flags = shlex.split("--embed text --embedder hashing --classes refund --classes login")
    with MockLlm(texts.get) as server:
        flags += [*server.flags, "--model", "logistic", "--budget", 60, "--predictions", "all.csv"]
        result = confacq("select", "texts.csv", *flags, *STATE, "--json").json
    assert result["local_agreement"]["estimate"] == 1
    assert all(each["recall"]["low"] < 0.98 for each in result["estimates"]["classes"].values())
    assert "confacq report" in line(confacq("status", *STATE).out, "Next")


def test_usual_mistakes_are_refused_with_the_flag_that_mends_them():
    first_round()
    for command, flag in {
        "select pool.csv --state s --out 2.csv": "--resume",
        "export --state s --out model.joblib": "--what model",
        "select known.csv --train known.csv --label kind --budget 5 --out 2.csv": "--label",
    }.items():
        assert flag in confacq(*command.split(), code=2).err


def test_rows_that_were_not_asked_for_are_counted_rather_than_listed():
    first_round()
    ROWS.select("id", "label").write_csv("everything.csv")
    outcome = confacq("label", "everything.csv", *STATE, "--json")
    assert len(outcome.json["rejections"]) == 360
    assert len(outcome.err.splitlines()) == 11
    assert "350 more" in outcome.err
