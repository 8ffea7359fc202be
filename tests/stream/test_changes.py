"""What a state outlives: other settings, another model, and purchases made elsewhere."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from confacq_stream import Acquirer
from confacq_stream.records.block import Samples
from tests.stream.streams import blobs, record

CHANGES = [
    {"objective": "accuracy"},
    {"objective": "audit"},
    {"policy": "margin"},
    {"scorer": "exact"},
    {"seed": 5, "explore": 0.5},
    {"window": 60},
    {"refit_every": 0},
    {"shift_alpha": 0.2},
    {"model": LogisticRegression(), "change": "model"},
    {"change": "geometry"},
]


@pytest.mark.parametrize("changed", CHANGES, ids=lambda changed: str([*changed.values()]))
@pytest.mark.parametrize("before", [{}, {"objective": "accuracy", "scorer": "exact"}], ids=len)
def test_a_change_keeps_the_money_and_then_restarts_as_any_run(before, changed):
    world = blobs(samples=800, evaluation=0, drift=3)
    first = world.offer(world.engine(budget=40, refit_every=5, **before), stop=500, delay=60)
    spent = record(first)
    second = world.restarted(first, **changed)
    assert record(second) == spent
    again = world.restarted(world.offer(second, 500, 600, delay=60), changed.get("model"))
    assert record(world.offer(again, 600)) == record(world.offer(second, 600))
    assert len({purchase.id for purchase in second.purchases}) == second.status()["spent"] == 40


def test_another_model_learns_the_labels_that_were_paid_for():
    world = blobs()
    first = world.offer(world.engine(budget=30, refit_every=7))
    swapped = world.restarted(first, LogisticRegression(), "model")
    rows = np.vstack([world.train, *(p.values for p in first.purchases)])
    expected = LogisticRegression().fit(
        rows, world.train_labels + [p.label for p in first.purchases]
    )
    np.testing.assert_allclose(swapped.classifier.estimator.coef_, expected.coef_)


@pytest.mark.parametrize(("budget", "spent"), [(30, 30), (5, None)])
def test_a_lower_budget_holds_at_once(budget, spent):
    world = blobs()
    first = world.offer(world.engine(budget=60), stop=300)
    status = world.offer(world.restarted(first, budget=budget), 300).status()
    assert (status["spent"], status["left"]) == (spent or len(first.purchases), 0)


def test_another_period_counts_what_was_spent_in_it():
    world = blobs()
    world.times = np.arange(1000.0)
    first = world.offer(world.engine(budget=10, per=100), stop=250)
    assert len(first.purchases) > 20
    assert len(world.offer(world.restarted(first, budget=30, per=1000), 250).purchases) == 30


def test_adopted_purchases_are_charged_to_their_own_periods():
    world = blobs()
    world.times = np.arange(1000.0)
    engine = world.offer(world.engine(budget=10, per=250), stop=100)
    for number in range(17):
        engine.adopt(f"a{number}", None, time=260.0 if number < 10 else 510.0)
    assert engine.adopt("a0", None) is None
    engine = world.offer(world.restarted(engine), 100)
    assert np.bincount([int(p.time // 250) for p in engine.purchases]).tolist() == [10] * 4
    assert engine.label("a3", "1") == "taken"


def test_corrections_after_the_budget_keep_to_the_schedule():
    world = blobs()
    engine = world.offer(world.engine(budget=60, refit_every=None))
    refits = engine.status()["refits"]
    for purchase in engine.purchases:
        engine.label(purchase.id, str((int(purchase.label) + 1) % 3))
    assert engine.status()["refits"] == refits + 2


def test_a_large_training_set_is_refitted_after_a_hundredth_more():
    world = blobs(samples=6000, evaluation=100)
    world.train, world.train_labels = world.stream[1000:], world.labels[1000:]
    engine = world.offer(world.engine(budget=400, refit_every=None, policy="random"), stop=2000)
    assert engine.status()["refits"] == engine.status()["labelled"] // 50 == 2


def test_a_label_taken_back_is_pending_and_unlearnt():
    world = blobs()
    engine = world.offer(world.engine(budget=10, refit_every=5))
    with engine.one_refit():
        engine.reopen(engine.purchases[2].id)
    assert (engine.status()["pending"], engine.status()["labelled"]) == (1, 9)
    assert engine.classifier.estimator.class_count_.sum() == len(world.train) + 9


def test_barred_samples_are_counted_but_never_bought():
    world = blobs(evaluation=0)
    barred = np.arange(1000) % 300 < 100
    samples = Samples(world.stream, [*map(str, range(1000))], barred=barred)
    whole, singly = world.engine(budget=50), world.engine(budget=50)
    bought = [place for place, _ in whole.offer(samples)]
    for row in range(1000):
        rows = slice(row, row + 1)
        singly.offer(
            replace(samples, values=world.stream[rows], ids=[str(row)], barred=barred[rows])
        )
    assert record(whole) == record(singly)
    assert bought == [p.sample for p in whole.purchases]
    assert not barred[bought].any()
    assert (whole.seen, whole.status()["barred"], whole.status()["evaluation_rows"] <= 600) == (
        1000,
        400,
        True,
    )


@pytest.mark.parametrize("evaluation", [0, 300])
def test_a_few_wild_rows_own_neither_the_confidence_nor_the_budget(evaluation):
    clean, noisy = (
        blobs(samples=3000, evaluation=evaluation),
        blobs(samples=3000, evaluation=evaluation),
    )
    rng = np.random.default_rng(0)
    for rows in (noisy.stream, *[noisy.evaluation] * bool(evaluation)):
        rows[50::100] = rng.normal(0, 1e6, rows[50::100].shape)
    usual, found = (world.offer(world.engine(budget=40)) for world in (clean, noisy))
    assert found.status()["confidence"] == pytest.approx(usual.status()["confidence"], rel=0.1)
    if not evaluation:
        assert sum(p.sample % 100 == 50 for p in found.purchases) <= 1


def test_the_last_delayed_labels_can_be_released():
    world = blobs()
    acquirer = Acquirer(world.train, world.train_labels, budget=20, horizon=1000)
    acquirer.offer(world.stream, labels=world.labels, label_delay=500)
    assert acquirer.status()["pending"] > 0
    acquirer.release_labels()
    assert [p.label for p in acquirer.purchases] == [
        world.labels[p.row] for p in acquirer.purchases
    ]
