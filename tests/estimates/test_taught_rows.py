"""Samples whose labels the model has since learnt say nothing of how good it is."""

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier

from confacq_stream import Acquirer
from tests.cli.invoke import confacq

X, y = make_classification(3000, 8, n_informative=5, class_sep=0.7, flip_y=0.25, random_state=1)
START = {"budget": 20, "horizon": 1000, "model": "extra-trees"}


def test_the_accuracy_now_is_that_on_new_rows():
    acquirer = Acquirer(X[:100], y[:100], **START)
    acquirer.offer(X[100:1100], labels=y[100:1100])
    acquirer.teach(X[100:900], y[100:900])
    found = acquirer.status()["estimates"]["current_accuracy"]
    truth = (acquirer.model.predict(X[1100:]) == y[1100:]).mean()
    assert found["low"] < truth < found["high"]
    assert found["estimate"] == pytest.approx(truth, abs=0.05)

    acquirer.teach(X[900:1100], y[900:1100])
    assert "new to the model" in acquirer.status()["estimates"]["cannot_tell"]


def test_the_stream_is_summed_as_it_was_predicted():
    acquirer, chances = Acquirer(X[:100], y[:100], **START), []
    for start in range(100, 1100, 30):
        chances += [each.probability_correct for each in acquirer.classify(X[start : start + 30])]
        acquirer.teach(X[start : start + 30], y[start : start + 30])
    weight, total, *_ = acquirer._engine.assessment.status()["stream"]["totals"]
    assert total / weight == pytest.approx(np.mean(chances), abs=0.03)


def test_rows_that_repeat_by_nature_still_count():
    coarse = np.sign(X[:, :4])
    acquirer = Acquirer(coarse[:100], **START)
    acquirer.teach(coarse[:100], y[:100])
    acquirer.offer(coarse[100:1100], labels=y[100:1100])
    assert acquirer._engine.assessment.status()["stream"]["totals"][0] > 900


def test_rows_bought_before_there_was_a_model_do_not_flatter_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame(X).with_columns(label=y).with_row_index("id")
    rows[:1500].drop("label").write_csv("pool.csv")
    confacq(
        *[
            "select",
            "pool.csv",
            "--model",
            "extra-trees",
            "--budget",
            "1000",
            "--state",
            "s",
            "--out",
            "o.csv",
        ]
    )
    bought = rows.join(pl.read_csv("o.csv"), "id", "semi")
    bought.select("id", "label").write_csv("answers.csv")
    confacq("label", "answers.csv", "--state", "s")
    found = confacq("status", "--state", "s", "--json").json["estimates"]["current_accuracy"]
    known = bought["id"].to_numpy()
    truth = ExtraTreesClassifier(random_state=0).fit(X[known], y[known]).score(X[1500:], y[1500:])
    assert found["low"] < truth < found["high"]
