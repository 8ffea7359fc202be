"""The chance of being right, and what follows from it, in a running engine."""

import json
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

from confacq_stream import Acquirer
from confacq_stream.estimates.assessment import Assessment
from confacq_stream.estimates.summary import COLUMNS, summarise
from tests.stream.streams import blobs, record

AUDIT = {"objective": "audit"}


def estimates(engine):
    status = json.loads(json.dumps(engine.status(), allow_nan=False))
    bought = {name: [getattr(purchase, name) for purchase in engine.purchases] for name in COLUMNS}
    return summarise(status, bought, explored=True)


def right(engine, world, rows=slice(None)):
    predicted = np.array(engine.classifier.classes)[engine.classifier.predict(world.stream[rows])]
    return predicted == np.array(world.labels)[rows]


def covers(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def spoil(world, start):
    """From `start` on, two of the three classes trade labels."""
    world.labels[start:] = [{"0": "1", "1": "0"}.get(y, y) for y in world.labels[start:]]
    return world


@pytest.mark.parametrize("settings", [{"refit_every": 25}, {}, AUDIT])
def test_the_estimates_hold_the_truth(settings):
    world = blobs(samples=3000, evaluation=0)
    engine = world.offer(world.engine(budget=150, **settings))
    found, truth = estimates(engine), right(engine, world).mean()
    assert covers(found["current_accuracy"], truth)
    assert found["current_accuracy"]["high"] - found["current_accuracy"]["low"] < 0.25
    assert covers(found["accuracy"], truth)
    assert all(covers(share, 1 / 3) for share in found["class_shares"].values())
    assert all(0 < purchase.probability_correct < 1 for purchase in engine.purchases)


@pytest.mark.parametrize("settings", [{"refit_every": 10}, AUDIT, AUDIT | {"refit_every": 10}])
def test_restarts_batches_and_ends_of_logs_change_nothing(settings):
    world = blobs(samples=1500, evaluation=0, timed=True)
    settings = settings | {"budget": 20, "per": 300}
    whole = world.offer(world.engine(**settings))
    engine = world.engine(**settings)
    for start in range(0, 1500, 375):
        world.offer(engine, start, start + 375, batch=37).release_labels()
        engine.status()
        engine = world.restarted(engine)
    whole.release_labels()
    assert record(engine) == record(whole)
    assert estimates(engine) == estimates(whole)


def test_it_changes_no_purchase_of_another_objective():
    world = blobs(evaluation=0)
    settings = {"budget": 60, "refit_every": 10, "objective": "accuracy"}
    assessed = world.offer(world.engine(**settings))
    hooks = "start", "on_purchase", "on_label", "before_refit", "after_refit", "on_step", "finish"
    with mock.patch.multiple(Assessment, **dict.fromkeys(hooks, lambda *_, **__: None)):
        bare = world.offer(world.engine(**settings))
    assert record(bare) == [row | {"probability_correct": None} for row in record(assessed)]


@pytest.mark.parametrize(
    ("world", "cause"),
    [
        (blobs(samples=2000, evaluation=0, drift=4), "drifted"),
        (spoil(blobs(1, samples=2000, evaluation=0), 1000), "without warning"),
    ],
)
def test_after_a_change_the_interval_is_wide_until_there_are_new_labels(world, cause):
    engine, looks = world.engine(budget=300, policy="random"), []
    for start in range(0, 2000, 100):
        looks.append(estimates(world.offer(engine, start, start + 100)))
    assert looks[9]["current_accuracy"]
    soon = next(look for look in looks[10:12] if cause in (look["unsettled"] or ""))
    assert covers(soon["current_accuracy"], right(engine, world, slice(1000, None)).mean())
    assert soon["current_accuracy"]["rough"]
    assert not looks[-1]["current_accuracy"]["rough"]
    assert covers(looks[-1]["current_accuracy"], right(engine, world, slice(1000, None)).mean())


def test_training_rows_unlike_the_stream_are_no_evidence():
    world = blobs(evaluation=0)
    world.stream += 5
    engine = world.offer(world.engine(budget=20))
    assert covers(estimates(engine)["current_accuracy"], right(engine, world).mean())
    found = estimates(world.offer(world.engine(budget=3)))
    assert found["current_accuracy"] is None
    assert "unlike the training rows" in found["cannot_tell"]


def test_an_audit_reports_each_period_and_raises_the_alarm_after_a_fall():
    world = spoil(blobs(samples=4000, evaluation=0), 2400)
    world.times = np.arange(4000.0)
    engine = world.offer(world.engine(budget=100, per=800, **AUDIT))
    events, periods = engine.changes().events, estimates(engine)["periods"]
    [fall] = [event for event in events if event.kind == "accuracy_fell"]
    assert 2400 < fall.sample < 3200
    assert sum(event.kind == "period" for event in events) == 4
    assert [period["start"] for period in periods] == [0, 800, 1600, 2400, 3200]
    truths = right(engine, world).reshape(5, 800).mean(axis=1)
    assert sum(map(covers, [period["accuracy"] for period in periods], truths)) >= 4
    assert periods[3]["accuracy"]["high"] < periods[2]["accuracy"]["low"]


def test_another_model_keeps_the_periods_and_is_judged_afresh():
    world = blobs(samples=1500, evaluation=0)
    world.times = np.arange(1500.0)
    engine = world.offer(world.engine(budget=50, per=500, **AUDIT), stop=1000)
    poor = KNeighborsClassifier(1).fit(world.train[:3] + 2, world.train_labels[:3])
    engine = world.offer(world.restarted(engine, poor, "model"), start=1000)
    found = estimates(engine)
    assert len(found["periods"]) == 3
    assert covers(found["current_accuracy"], right(engine, world).mean())


def test_the_test_rows_give_a_learning_curve_and_are_never_learnt():
    world = blobs(samples=1500, classes=8, evaluation=0)
    rows, labels = world.stream[1000:], [*world.labels[1000:-1], "only here"]
    usual = {"budget": 100, "horizon": 1000, "model": "naive-bayes", "refit_every": 25}
    acquirers = [
        Acquirer(world.train, world.train_labels, **usual, test=test)
        for test in ((rows, labels), None)
    ]
    bought = [each.offer(world.stream[:1000], labels=world.labels[:1000]) for each in acquirers]
    assert bought[0] == bought[1]
    engine, predicted = acquirers[0]._engine, acquirers[0].model.predict(rows)
    test, curve = estimates(engine)["test"], engine.history()["assessment"]["test"]
    assert test["accuracy"]["estimate"] == np.mean(predicted == labels)
    assert test["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert curve["labels"] == [0, 25, 50, 75, 100]
    assert test["added"]["labels"] == 25
    assert test["added"]["change"] == pytest.approx(curve["accuracy"][4] - curve["accuracy"][3])


@pytest.mark.parametrize("objective", ["confidence", "audit"])
def test_one_class_gets_an_answer(objective):
    world = blobs(classes=1, evaluation=0, samples=300)
    found = estimates(world.offer(world.engine(budget=30, objective=objective)))
    assert "two classes" in found["cannot_tell"]
    assert found["accuracy"]["high"] == 1
