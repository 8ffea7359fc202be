"""Rows that the model has learnt, and copies, are no test of it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, Selector
from tests.cli.invoke import confacq

MODEL = ("--train", "train.csv", "--model", "extra-trees")
SCORE = ("score", "pool.csv", *MODEL, "--labelled", "fair.csv", "--out", "out.csv")
REPLAY = ("replay", "pool.csv", *MODEL, "--objective", "accuracy", "--budget", 40, "--state", "s")


def rows(count, seed, coarse=False):
    """Two classes that overlap. Coarse rows take only a few dozen distinct values."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    x = random.normal(size=(count, 2)) + 2 * labels[:, None]
    return pl.DataFrame(x.round(0 if coarse else 6), ["a", "b"]).with_columns(label=labels)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows(100, 0).write_csv("train.csv")
    rows(400, 1).write_csv("pool.csv")


def test_copies_of_labelled_rows_count_once():
    pl.concat([rows(25, 2)] * 12).write_csv("fair.csv")
    result = confacq(*SCORE, "--accept", 0.95, "--json").json
    assert (result["accept"]["fair_labels"], result["accept"]["accepted"]) == (25, 0)
    assert "Of 300 labelled rows, left out 275 that repeat another." in result["notes"]
    rows(25, 2).write_csv("fair.csv")
    once = confacq(*SCORE, "--accept", 0.95, "--json").json
    assert result["current_accuracy"] == once["current_accuracy"]


def test_too_few_distinct_labelled_rows_are_refused():
    pl.concat([rows(100, 0), *[rows(5, 2)] * 10]).write_csv("fair.csv")
    assert "only 5 are neither training rows nor copies" in confacq(*SCORE, code=2).err


def test_repeats_count_where_the_scored_rows_repeat_as_much():
    for seed, (name, count) in enumerate({"train": 100, "pool": 2000, "fair": 300}.items()):
        rows(count, seed, coarse=True).write_csv(f"{name}.csv")
    accept = confacq(*SCORE, "--accept", 0.8, "--json").json["accept"]
    assert accept["fair_labels"] > 290
    assert accept["accepted"] > 1000


def test_copies_among_a_states_fair_purchases_count_once():
    pl.concat([rows(25, 2)] * 40).sample(fraction=1, shuffle=True, seed=0).write_csv("log.csv")
    confacq("replay", "log.csv", *MODEL, "--objective", "audit", "--budget", 300, "--state", "s")
    flags = "--state", "s", "--accept", 0.95, "--out", "out.csv", "--json"
    accept = confacq("score", "pool.csv", *flags).json["accept"]
    assert 0 < accept["fair_labels"] <= 25
    assert not accept["accepted"]


def test_the_training_file_is_no_test():
    said = confacq(*REPLAY, "--test", "train.csv").out
    assert "cannot tell; left out 100 that the model has learnt" in said
    assert confacq("status", "--state", "s", "--json").json["estimates"]["test"]["accuracy"] is None
    confacq("report", "--state", "s", "--out", "report.html")
    assert "left out 100 that the model has learnt" in Path("report.html").read_text("utf-8")


def test_test_rows_that_were_given_bought_or_copied_are_left_out_and_counted():
    train, stream, fresh = rows(100, 0), rows(400, 1), rows(200, 2)
    test = pl.concat([train, stream, fresh, fresh[:50]])
    settings = {"budget": 40, "horizon": 400, "objective": "accuracy"}
    given = train.drop("label"), train["label"]
    acquirer = Acquirer(*given, test=(test.drop("label"), test["label"]), **settings)
    bought = [each.row for each in acquirer.offer(stream.drop("label"), labels=stream["label"])]
    fair = pl.concat([stream[np.delete(np.arange(400), bought)], fresh])
    right = acquirer.model.predict(fair.drop("label")) == fair["label"].to_numpy()
    found = acquirer.status()["estimates"]["test"]
    assert (found["rows"], found["learnt"], found["copies"]) == (560, 140, 50)
    assert found["accuracy"]["estimate"] == right.mean()


def test_test_rows_may_repeat_as_much_as_the_stream_does():
    for seed, (name, count) in enumerate({"train": 100, "pool": 2000, "test": 300}.items()):
        rows(count, seed, coarse=True).write_csv(f"{name}.csv")
    test = confacq(*REPLAY, "--test", "test.csv", "--json").json["estimates"]["test"]
    assert test["rows"] > 280


def test_the_selector_leaves_out_training_rows_and_copies_too():
    train, fair, pool = rows(100, 0), rows(25, 2), rows(400, 1).drop("label")
    selector = Selector().fit(train.drop("label"), train["label"])
    clean, padded = (
        selector.probability_correct(pool, known.drop("label"), known["label"])
        for known in (fair, pl.concat([train, *[fair] * 12]))
    )
    assert padded == pytest.approx(clean)
