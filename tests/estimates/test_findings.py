"""The statistics behind the findings, where the truth is known."""

import numpy as np
import pytest

from confacq_stream.bias.columns import Layout, changing
from confacq_stream.estimates import weighted
from confacq_stream.estimates.forecast import next_round, with_loss
from confacq_stream.features.columns import Column
from confacq_stream.stream.survey import Survey
from confacq_stream.stream.thinning import Thinned

KINDS = [Column("normal"), Column("skewed"), Column("rare"), Column("city", "text", tuple("abcd"))]
LAYOUT = Layout([*KINDS, Column("ticket", unused=True)], {})


def steady(rng, rows=1500):
    cells = rng.normal(size=rows), rng.lognormal(0, 3, rows), rng.random(rows) < 0.01
    return np.column_stack([*cells, rng.integers(4, size=rows), np.arange(rows)])


def test_a_steady_stream_seldom_has_a_changed_column():
    rng = np.random.default_rng(0)
    assert sum(bool(changing(LAYOUT, steady(rng))[1]) for _ in range(200)) <= 8


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        (0, lambda cells: cells * 2, "mostly"),
        (1, lambda cells: cells * 10, "median"),
        (2, lambda cells: np.where(np.arange(len(cells)) % 4, cells, np.nan), "empty in 25%"),
        (3, lambda cells: np.where(cells == 1, -1, cells), "a new category|'b' in 0%"),
    ],
)
def test_a_change_is_named_and_dated(column, change, words):
    rows = steady(np.random.default_rng(1))
    rows[1000:, column] = change(rows[1000:, column])
    first, [changed] = changing(LAYOUT, rows)
    assert (changed.name, first) == (KINDS[column].name, pytest.approx(1000, abs=40))
    assert any(each in changed.how for each in words.split("|"))


def test_columns_that_change_at_different_times_each_have_their_own():
    rows = steady(np.random.default_rng(2))
    rows[400:, 0] += 2
    rows[1100:, 1] = 0
    found = {each.name: each.first for each in changing(LAYOUT, rows)[1]}
    assert found == pytest.approx({"normal": 400, "skewed": 1100}, abs=10)


def test_a_long_stream_is_surveyed_from_its_start_to_its_last_moments():
    survey, rng = Survey(1), np.random.default_rng(0)
    for stop in range(0, 200_001, 1000):
        numbers = np.arange(max(stop - 1000, 0), stop)
        survey.add(Thinned(numbers[:, None], rng.random(len(numbers)), 1.0, False), stop, None)
    samples = survey.state()["places"][:, 0]
    np.testing.assert_allclose(survey.state()["rows"][:, 0], samples)
    assert len(samples) <= 3000
    assert min((samples < 20_000).sum(), (samples > 199_000).sum()) > 80


def test_weighted_purchases_give_intervals_that_hold_for_a_rare_class():
    rng, covered = np.random.default_rng(0), []
    pairs = np.array([["a", "a"], ["a", "b"], ["b", "a"], ["b", "b"]])  # predicted, true
    for _ in range(100):
        predicted, truth = pairs[rng.choice(4, 5000, p=[0.94, 0.03, 0.01, 0.02])].T
        chances = np.where(predicted == "b", 0.3, 0.04)
        bought = rng.random(5000) < chances
        count = bought.sum()
        columns = chances[bought], [0.04] * count, [0.8] * count, predicted[bought], truth[bought]
        found = weighted.by_class(
            dict(zip(weighted.COLUMNS, map(list, columns), strict=False)), {"b": 10}
        )
        figures = found["classes"]["b"]["precision"], found["classes"]["b"]["recall"], found["cost"]
        covered.append(
            [f["low"] < t < f["high"] for f, t in zip(figures, (2 / 3, 0.4, 0.31), strict=True)]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


@pytest.mark.parametrize(("power", "worth_it"), [(0.0, False), (0.6, True)])
def test_the_forecast_follows_the_learning_curve(power, worth_it):
    def loss(labels):
        return 0.5 * (labels / 4) ** -power

    losses = []
    for labels in range(20, 201, 5):
        losses = with_loss(losses, 0, labels, *loss(labels) * np.array([1, 0.8, 1.2]))
    gain = next_round(losses, 100, constant=0.5, classes=4)
    assert gain["estimate"] == pytest.approx(loss(200) - loss(300), abs=0.004)
    assert gain["worth_it"] == worth_it
