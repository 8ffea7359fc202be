"""A distance that learns which columns matter."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, Selector
from confacq_stream.features.metric import Metric
from confacq_stream.features.relevance import LEAST_WEIGHT, column_weights
from confacq_stream.features.space import FeatureSpace
from confacq_stream.pool.selection import select
from confacq_stream.pool.settings import SelectSettings
from confacq_stream.stream.screen import Screen
from tests.cli.invoke import confacq
from tests.stream.streams import World, record


def noisy(rows, noise, seed=0):
    """Two columns that hold the class, followed by columns of noise."""
    x = np.random.default_rng(seed).normal(size=(rows, 2 + noise))
    return x, (x[:, 0] > 0) + 2 * (x[:, 1] > 0)


def world(noise, given=20):
    x, y = noisy(given + 800, noise)
    labels = [*map(str, y)]
    return World(x[:given], labels[:given], None, x[given:], labels[given:])


def weights_of(x, y, **reading):
    space = FeatureSpace.fit(x, **reading)
    return column_weights(space, space.points(space.values(x)), np.asarray(y, np.int32), 0)


def test_noise_loses_its_weight():
    weights = weights_of(*noisy(150, 20))
    assert weights[:2].min() > 0.7
    assert weights[2:].max() < 0.3
    assert np.median(weights[2:]) == LEAST_WEIGHT


def test_columns_that_each_say_a_little_keep_plain_distance():
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=100)
    x = 0.3 * rng.normal(size=(10, 200))[y] + rng.normal(size=(100, 200))
    assert (weights_of(x, y) == 1).all()


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.ones((40, 3)), np.arange(40) % 2),
        (noisy(40, 3)[0], np.zeros(40)),
        (noisy(40, 3)[0], np.arange(40)),
    ],
    ids=["constant columns", "one class", "one label a class"],
)
def test_labels_that_say_nothing_keep_plain_distance(x, y):
    space = FeatureSpace.fit(noisy(40, x.shape[1] - 2)[0])
    assert (column_weights(space, space.points(x), y.astype(np.int32), 0) == 1).all()


def test_a_text_leads_until_the_labels_say_otherwise():
    x, y = noisy(200, 2)
    words = np.random.default_rng(1).choice(["red", "green", "blue", "dark", "pale"], (200, 3))
    table = pl.DataFrame(x).with_columns(text=pl.Series([" ".join(row) for row in words]))
    few, many = (weights_of(table[:n], y[:n], embed=["text"], embedder="hashing") for n in (9, 200))
    assert few[:-1].max() < 0.2 < few[-1]
    assert many[-1] < 0.5 < many[:2].min()


@pytest.mark.parametrize("noise", [6, 24])
def test_neither_batches_nor_restarts_change_what_a_new_metric_buys(noise):
    place, chosen = world(noise), {"budget": 70, "objective": "accuracy", "refit_every": 10}
    whole, cut = place.offer(place.engine(**chosen)), place.engine(**chosen)
    for start in range(0, 800, 160):
        cut = place.restarted(place.offer(cut, start, start + 160, batch=37))
    assert "reweighed" in [event.kind for event in whole.changes().events]
    assert record(cut) == record(whole)
    assert cut.status()["column_weights"] == whole.status()["column_weights"]


@pytest.mark.parametrize("noise", [6, 24])
def test_workers_screen_by_the_learnt_metric_without_knowing_of_it(noise):
    place = world(noise, given=100)
    engine = place.offer(place.engine(budget=20, objective="accuracy"))
    assert engine.metric.scales is not None
    theirs = Screen.from_plain(engine.screen().to_plain())
    # The window's own rows may lie on a split, and round to its other side.
    fresh = place.stream + np.random.default_rng(0).normal(0, 0.01, place.stream.shape)
    found = theirs.estimate(engine.classifier.space.points(fresh))
    own = engine.screening.regressor.estimate(engine.metric.points(fresh))
    assert np.isclose(found, own).mean() > 0.99


def test_the_papers_objective_keeps_plain_distance_even_after_a_change():
    place = world(10, given=100)
    engine = place.offer(place.engine(budget=20, objective="accuracy"), 0, 400)
    changed = place.restarted(engine, objective="confidence")
    assert (changed.metric.scales, changed.status()["column_weights"]) == (None, None)
    labelled = changed.classifier.space.points(
        np.vstack([place.train, *(purchase.values for purchase in changed.purchases)])
    )
    rows = changed.window.evaluation
    nearest = np.linalg.norm(rows.points[:, None] - labelled, axis=2).min(axis=1)
    np.testing.assert_allclose(np.minimum(rows.same_radius, rows.other_radius), nearest, atol=1e-4)


def test_a_pool_is_chosen_from_by_the_learnt_metric():
    x, y = noisy(700, 20)
    selector = Selector(20, model="naive-bayes").fit(x[:100], y[:100])
    problem = selector._problem(x[100:])
    metric = Metric(problem.classifier.space)
    learnt = select(replace(problem, metric=metric), SelectSettings(budget=20)).rows
    assert metric.weights[2:].max() < metric.weights[:2].min()
    assert learnt.tolist() == selector.select(x[100:]).rows.tolist()
    metric.set(np.ones(22), labels=100)
    plain = select(replace(problem, metric=metric), SelectSettings(budget=20)).rows
    assert set(plain) != set(learnt)


def test_status_and_the_report_name_the_columns(tmp_path):
    x, y = noisy(500, 4)
    table = pl.DataFrame(x, ["width", "height", *"abcd"]).with_columns(label=y)
    table[:150].write_csv(tmp_path / "train.csv")
    table[150:].write_csv(tmp_path / "log.csv")
    state = "--state", tmp_path / "state"
    given = tmp_path / "log.csv", "--train", tmp_path / "train.csv", "--budget", 10
    weights = confacq("replay", *given, *state, "--json").json["column_weights"]
    assert set(sorted(weights, key=weights.get)[-2:]) == {"width", "height"}
    confacq("report", *state, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Columns that count" in page
    assert "The labels show no use for" in page
    acquirer = Acquirer(table[:150].drop("label"), y[:150], budget=10, horizon=350)
    assert acquirer.status()["column_weights"] == pytest.approx(weights, abs=0.01)
