"""The accuracy that is stated where most classes have only one or two labels."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits

from confacq_stream import Acquirer
from tests.cli.invoke import confacq

CLASSES = 40
MODEL = ("--model", "logistic")


def rows(labels, seed):
    centres = np.random.default_rng(0).normal(size=(CLASSES, 20))
    x = centres[labels] + 0.9 * np.random.default_rng(seed + 1).normal(size=(len(labels), 20))
    return pl.DataFrame(x).with_columns(label=labels)


def scored(*flags):
    """What `score` says of the pool, and the truth."""
    result = confacq("score", "pool.csv", *flags, "--out", "out.csv", "--json").json
    return result, (pl.read_csv("out.csv")["predicted"] == pl.read_csv("pool.csv")["label"]).mean()


@pytest.fixture(autouse=True)
def _pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows(np.random.default_rng(0).integers(CLASSES, size=1000), 0).write_csv("pool.csv")


@pytest.mark.parametrize("each", [1, 2])
def test_one_or_two_labels_in_each_class_tell_nothing(each):
    rows(np.tile(np.arange(CLASSES), each), 1).write_csv("train.csv")
    result, truth = scored("--train", "train.csv", *MODEL)
    assert truth > 0.4
    assert result["current_accuracy"] is None
    assert "only one or two labels" in result["cannot_tell"]
    assert pl.read_csv("out.csv")["probability_correct"].mean() > truth / 3


@pytest.mark.parametrize("each", [[1, 2, 4], [3]])
def test_a_few_labels_a_class_give_an_interval_that_covers(each):
    for seed in range(1, 5):
        rows(np.repeat(np.arange(CLASSES), np.resize(each, CLASSES)), seed).write_csv("train.csv")
        result, truth = scored("--train", "train.csv", *MODEL)
        assert result["current_accuracy"]["low"] <= truth <= result["current_accuracy"]["high"]


def test_a_cold_round_of_mostly_new_classes_gets_no_figure_and_a_later_round_a_true_one():
    flags = "pool.csv", *MODEL, "--objective", "accuracy", "--state", "s", "--out", "sheet.csv"
    confacq("select", *flags, "--budget", 30)
    assert "cannot tell: most classes have only one or two" in confacq("status", "--state", "s").out
    confacq("select", *flags, "--budget", 120, "--resume")
    now = confacq("status", "--state", "s", "--json").json["estimates"]["current_accuracy"]
    assert now["low"] <= scored("--state", "s")[1] <= now["high"]
    confacq("report", "--state", "s", "--out", "report.html")
    assert "up from" not in Path("report.html").read_text("utf-8")


def test_labels_that_are_alone_in_their_classes_are_not_all_called_suspect():
    rows(np.arange(CLASSES), 1).write_csv("train.csv")
    flags = "--what", "suspects", "--train", "train.csv", "--out", "suspects.csv"
    assert "only one or two labels" in confacq("export", *flags, code=2).err


def test_a_model_that_only_learns_is_not_said_to_have_changed():
    x, y = load_digits(return_X_y=True)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(x))
        acquirer = Acquirer(budget=120, horizon=len(x), objective="accuracy", seed=seed)
        acquirer.offer(x[order], labels=y[order])
        assert acquirer.status()["estimates"]["cannot_tell"] is None
