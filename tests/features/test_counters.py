"""Ids, counters and epoch times are no features, and measurements still are."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, Selector
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_training
from tests.formats.samples import scored, tickets, written

RNG = np.random.default_rng(0)
TRAIN = tickets(60).sort("label").with_columns(ticket_no=np.arange(60))
LATER = tickets(300, seed=1).with_columns(ticket_no=np.arange(60, 360))


def is_used(name, cells):
    frame = pl.DataFrame({"a": RNG.normal(size=len(cells)), name: cells})
    space = FeatureSpace.fit(frame)
    return space.points(space.values(frame))[:, 1].any()


def test_a_counter_costs_no_accuracy_unless_the_user_insists(tmp_path):
    predicted, notes = scored(tmp_path, TRAIN, LATER)
    assert (predicted == LATER["label"]).mean() > 0.8
    assert "'ticket_no'" in notes
    predicted, notes = scored(tmp_path, TRAIN, LATER, "--feature", "ticket_no")
    assert (predicted == LATER["label"]).mean() < 0.7
    assert "ticket_no" not in notes


@pytest.mark.parametrize("form", [pl.DataFrame.clone, pl.DataFrame.to_numpy])
def test_python_leaves_it_out_and_its_models_take_the_same_columns(form):
    X, y, later = form(TRAIN.drop("label")), TRAIN["label"], form(LATER.drop("label"))
    for model in Selector().fit(X, y).model_, Acquirer(X, y, budget=5, horizon=50).model:
        assert np.mean(model.predict(later) == LATER["label"].to_numpy()) > 0.8


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("n", np.arange(20)),
        ("n", RNG.permutation(40) + 500),
        ("n", RNG.choice(1000, 300, replace=False)),
        ("customerId", [907, 12, 5501]),
        ("Order Number", RNG.choice(10**9, 30)),
        ("createdAt", RNG.uniform(1.6e12, 1.7e12, 5)),
        ("t", 1_700_000_000 * 10**9 + np.cumsum(RNG.integers(10**9, size=30))),
    ],
)
def test_what_is_left_out(name, cells):
    assert not is_used(name, cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", np.sort(RNG.choice(10**6, 200, replace=False))),
        ("air_quality_index", RNG.choice(500, 25, replace=False)),
        ("store_id", RNG.integers(5, size=50)),
        ("NO", [31, 7, 12, 90]),
        ("response_time", RNG.uniform(4e8, 9e10, 50)),
        ("revenue", RNG.uniform(1e9, 2e9, 50)),
        ("rooms", [1, 2, 3, 4, 5]),
    ],
)
def test_what_is_a_measurement(name, cells):
    assert is_used(name, cells)


def test_a_lone_column_is_used_whatever_it_looks_like():
    assert FeatureSpace.fit(np.arange(50.0)[:, None]).points(np.array([[3.0]])).any()


def test_a_state_that_used_a_counter_goes_on_using_it(tmp_path):
    path = written(tmp_path, "train.csv", TRAIN.drop("label"))
    before = read_training(path, TableOptions(feature=["ticket_no"]), "standard", cold=True).space
    assert before.fitted[2] == replace(before.fitted[2], unused=False)
    again = read_training(path, TableOptions(), "standard", cold=True, stored=before).space
    assert again.fitted == before.fitted


def test_python_can_insist():
    X, y = TRAIN.drop("label"), TRAIN["label"]
    acquirer = Acquirer(X, y, feature=["ticket_no"], budget=5, horizon=50)
    for model in Selector(feature=["ticket_no"]).fit(X, y).model_, acquirer.model:
        assert np.mean(model.predict(LATER) == LATER["label"].to_numpy()) < 0.7
