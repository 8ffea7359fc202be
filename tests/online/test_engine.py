import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from confacq_stream import InputError
from confacq_stream.confidence.evaluation import radius_cap
from confacq_stream.online.records import Samples
from tests import reference
from tests.online.streams import World, blobs, record

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=12)
varied_settings = st.fixed_dictionaries(
    {
        "budget": st.integers(1, 120),
        "scorer": st.sampled_from(["verified", "verified", "da", "exact"]),
        "policy": st.sampled_from(["cip", "cip", "cip", "margin", "random"]),
        "objective": st.sampled_from(["confidence", "balanced"]),
        "explore": st.sampled_from([0, 0.1, 1]),
        "delta_b": st.sampled_from([1, 5, 25]),
        "grow_eval": st.booleans(),
        "window": st.sampled_from([50, 8000]),
        "refit_every": st.sampled_from([0, 7]),
        "seed": st.integers(0, 99),
    }
)
worlds = st.builds(
    blobs,
    seed=st.integers(0, 99),
    samples=st.just(500),
    width=st.sampled_from([1, 3, 40]),
    evaluation=st.sampled_from([0, 200]),
    drift=st.sampled_from([0, 4]),
)
paces = st.sampled_from([{}, {"per": 130}, {"pending_timeout": 9}, {"max_pending": 2}])


def timed(world):
    jitter = np.random.default_rng(0).normal(0, 2, len(world.stream))
    world.times = 1e9 + np.arange(len(world.stream)) + jitter
    return world


@seeded
@given(worlds, varied_settings, paces, st.sampled_from([0, 30]))
def test_batch_size_changes_nothing(world, chosen, pace, delay):
    world = timed(world)
    one, seven, all_at_once = (
        world.offer(world.engine(**chosen, **pace), batch=batch, delay=delay)
        for batch in (1, 7, 10_000)
    )
    assert one.purchases
    assert record(one) == record(seven) == record(all_at_once)
    assert one.status() == seven.status() == all_at_once.status()


@seeded
@given(worlds, varied_settings, paces, st.lists(st.integers(0, 500), min_size=1, max_size=3))
def test_restarts_change_nothing(world, chosen, pace, cuts):
    world = timed(world)
    undisturbed = world.offer(world.engine(**chosen, **pace), delay=30)
    engine = world.engine(**chosen, **pace)
    for cut in sorted(cuts):
        engine = world.restarted(world.offer(engine, engine.seen, cut, delay=30))
    world.offer(engine, engine.seen, delay=30)
    assert record(engine) == record(undisturbed)
    assert engine.status() == undisturbed.status()
    assert engine.history() == undisturbed.history()


@settings(seeded, max_examples=30)
@given(worlds, varied_settings, st.integers(1, 600))
def test_spend_reaches_the_budget_and_never_passes_it(world, chosen, budget):
    engine = world.offer(
        world.engine(**chosen | {"budget": budget, "refit_every": 0, "delta_b": 25})
    )
    assert 0.98 * min(budget, 500) <= len(engine.purchases) <= budget
    assert all(0 < purchase.probability <= 1 for purchase in engine.purchases)
    json.dumps([engine.status(), engine.history()], allow_nan=False)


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


def test_logged_probabilities_are_the_true_ones():
    world = blobs(samples=600)
    totals = []
    for seed in range(40):
        engine = world.offer(world.engine(budget=60, explore=0.3, verify_share=0.25, seed=seed))
        open_samples = engine.seen - engine.status()["closed"]
        totals.append(sum(1 / p.probability for p in engine.purchases) / open_samples)
    assert abs(np.mean(totals) - 1) < 3 * np.std(totals) / np.sqrt(len(totals)) < 0.15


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
    with pytest.raises(InputError, match="cannot go down"):
        world.restarted(engine, budget=59)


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
    window = engine.snapshot().arrays["sets.window"]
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
            stored.arrays["sets.window"],
        )
        distances = cdist(space.points(window), space.points(np.vstack([train, purchase.values])))
        same = model.predict(window)[:, None] == model.predict(np.vstack([train, purchase.values]))
        margins = [
            np.where(same, np.inf, distances)[:, :stop].min(1)
            - np.where(same, distances, np.inf)[:, :stop].min(1)
            for stop in (-1, None)
        ]
        terms = (margins[1] - margins[0]) / 2
        ages = np.maximum(0, stored.facts["sets.entries_at_drift"] - stored.arrays["sets.entered"])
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
