import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from confacq_stream.geometry.evaluation import radii, radius_cap
from confacq_stream.records.block import Samples
from tests import reference
from tests.stream.streams import World, blobs


@pytest.mark.parametrize("chosen", [{}, {"objective": "balanced"}, {"policy": "margin"}])
@pytest.mark.parametrize("width", [3, 40])
def test_gain_is_the_cip_just_before_the_purchase(chosen, width):
    world = blobs(width=width)
    engine = world.offer(world.engine(budget=30, **chosen))
    points, predict = engine.classifier.space.points, engine.classifier.predict
    evaluation, train = (points(world.evaluation), predict(world.evaluation)), world.train
    cap = radius_cap(points(train))
    for purchase in engine.purchases:
        sample = purchase.values[None]
        expected = reference.gain(
            points(sample), predict(sample), *evaluation, points(train), predict(train), cap
        )
        assert purchase.gain == pytest.approx(expected, abs=1e-9)
        train = np.vstack([train, sample])


@pytest.mark.parametrize("scorer", ["verified", "da", "exact"])
def test_buys_more_confidence_than_chance_on_digits(scorer):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order], [str(label) for label in y[order]]
    world = World(x[:100], y[:100], x[100:700], x[700:], y[700:])

    def gained(**chosen):
        engine = world.engine("logistic", budget=50, **chosen)
        before = engine.status()["confidence"]
        return world.offer(engine).status()["confidence"] - before

    assert gained(scorer=scorer) > 1.5 * gained(policy="random") > 0


def test_no_exploration_means_every_purchase_is_on_score():
    world = blobs()
    assert {p.reason for p in world.offer(world.engine(budget=300, explore=0)).purchases} == {
        "score"
    }


def test_an_id_is_bought_once():
    world = blobs()
    engine = world.engine(budget=200)
    engine.offer(Samples(world.stream, [str(row % 20) for row in range(1000)]))
    assert sorted(int(p.id) for p in engine.purchases) == list(range(20))
    assert engine.status()["repeated"] > 0


def test_the_oracle_hears_only_of_purchases():
    world, asked = blobs(), []
    engine = world.engine(budget=20)
    bought = engine.offer(Samples(world.stream, list(map(str, range(1000)))), asked.append)
    assert asked == [row for row, _ in bought] == [p.sample for p in engine.purchases]


def test_a_top_up_takes_a_new_horizon():
    world = blobs(samples=3000)
    engine = world.offer(world.engine(budget=20, horizon=500), 0, 1000)
    assert engine.status()["state"] == "exhausted"
    assert engine.status()["closed"] >= 500
    engine = world.offer(world.restarted(engine, budget=60, horizon=2000), 1000, 2000)
    assert 32 <= engine.status()["spent"] <= 48
    assert world.offer(world.restarted(engine), 2000).status()["spent"] == 60


def test_skew_can_stop_the_buying_until_the_setting_changes():
    world = blobs(samples=6000, classes=6)
    engine = world.offer(world.engine(budget=300, policy="margin", on_shift="stop"), 0, 5000)
    assert engine.status()["state"] == "stopped"
    assert engine.status()["spent"] < 200
    assert [event.kind for event in engine.changes().events] == ["shift"]
    assert world.restarted(engine).status()["state"] == "stopped"
    assert world.offer(world.restarted(engine, on_shift="warn"), 5000).status()["spent"] == 300


@pytest.mark.parametrize("drift", [0, 5])
def test_drift_is_reported_when_it_happens_and_the_window_follows(drift):
    world = blobs(samples=6000, evaluation=0, drift=drift)
    engine = world.offer(world.engine(budget=120))
    drifts = [event.sample for event in engine.changes().events if event.kind == "drift"]
    assert engine.status()["drifts"] == len(drifts)
    assert all(3000 < sample < 3300 for sample in drifts)
    assert bool(drifts) == bool(drift)
    window = engine.snapshot().arrays["window.rows"]
    assert window.mean() == pytest.approx(world.stream[-1000:].mean(), abs=0.2)


def test_after_drift_older_rows_count_less_in_the_score_but_not_in_the_gain():
    world = blobs(samples=6000, evaluation=0, drift=3)
    engine = world.engine(budget=120, scorer="exact", explore=0)
    space, model, checked = engine.classifier.space, engine.classifier.estimator, 0
    world.offer(engine, stop=3300)
    for row in range(3300, 3700):
        world.offer(engine, row, row + 1)
        if engine.purchases[-1].sample != row:
            continue
        *earlier, purchase = engine.purchases
        stored = engine.snapshot()
        train, window = (
            np.vstack([world.train, *(p.values for p in earlier)]),
            stored.arrays["window.rows"],
        )
        distances = cdist(space.points(window), space.points(np.vstack([train, purchase.values])))
        same = model.predict(window)[:, None] == model.predict(np.vstack([train, purchase.values]))
        margins = [
            np.where(same, np.inf, distances)[:, :stop].min(1)
            - np.where(same, distances, np.inf)[:, :stop].min(1)
            for stop in (-1, None)
        ]
        terms = (margins[1] - margins[0]) / 2
        ages = np.maximum(
            0, stored.facts["window.entries_at_drift"] - stored.arrays["window.entered"]
        )
        weights = 1 / (1 + ages / 50)
        assert purchase.gain == pytest.approx(terms.sum(), rel=1e-4)
        assert purchase.score == pytest.approx(terms @ weights / weights.mean(), rel=1e-4)
        checked += purchase.score > 1.1 * purchase.gain
    assert checked


def test_the_evaluation_set_grows_only_when_asked():
    world = blobs()
    assert world.offer(world.engine(budget=30)).status()["evaluation_rows"] == 300
    assert world.offer(world.engine(budget=30, grow_eval=True)).status()["evaluation_rows"] > 1200


def test_status_warns_once_training_outgrows_the_window():
    world = blobs(evaluation=0)
    assert "window" in world.offer(world.engine(budget=30, window=50)).status()["warnings"][0]
    assert world.offer(world.engine(budget=30)).status()["warnings"] == []


def test_a_window_that_training_has_outgrown_still_finds_confidence():
    world = blobs(samples=9000, evaluation=0)
    world.train, world.train_labels = world.stream[2000:5000], world.labels[2000:5000]

    def gained(**chosen):
        engine = world.engine(budget=200, horizon=2000, window=100, **chosen)
        bought = [p.values for p in world.offer(engine, stop=2000).purchases]
        points, predict = engine.classifier.space.points, engine.classifier.predict
        held = points(world.stream[5000:]), predict(world.stream[5000:])
        sets = world.train, np.vstack([world.train, *bought])
        before, after = (radii(*held, points(rows), predict(rows), 1.0) for rows in sets)
        return np.mean(np.diff(after, axis=0) - np.diff(before, axis=0))

    assert gained() > 2 * gained(policy="random") > 0


def test_state_does_not_grow_with_the_stream():
    def size(samples):
        world = blobs(samples=samples)
        arrays = world.offer(world.engine(budget=50), batch=50_000).snapshot().arrays
        return sum(array.nbytes for array in arrays.values())

    assert size(300_000) < 1.1 * size(30_000)


def test_screened_batches_keep_pace_and_true_probabilities():
    world, totals = blobs(samples=20_000), []
    for seed in range(16):
        engine = world.engine(budget=100, explore=0.4, seed=seed)
        for start in range(0, 20_000, 500):
            values = world.stream[start : start + 500]
            keys = np.arange(start, start + 500)
            screened = engine.screen().forward(engine.classifier.space.points(values), keys, 0)
            rows = screened.positions
            assert len(rows) < 250
            engine.offer(Samples(values[rows], [str(key) for key in keys[rows]], None, screened))
        assert engine.seen == 20_000
        assert 97 <= len(engine.purchases) <= 100
        totals.append(sum(1 / p.probability for p in engine.purchases) / 20_000)
    assert abs(np.mean(totals) - 1) < 3 * np.std(totals) / np.sqrt(len(totals)) < 0.15
