import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from confacq_stream.records.block import Samples
from tests.stream.streams import blobs


def waiting(world, stop=None, **settings):
    engine = world.offer(world.engine(budget=10, **settings), stop=stop, answer=False)
    return engine, [purchase.id for purchase in engine.purchases]


def test_labels_repeat_correct_and_miss():
    engine, ids = waiting(blobs())
    engine.changes()
    assert engine.label(ids[3], 1) == "taken"
    assert engine.label(ids[3], "1") == engine.label(ids[3], 1.0) == "repeated"
    assert engine.label(ids[3], "2") == "corrected"
    assert engine.label("never bought", 1) == engine.skip("never bought") == "unknown"
    assert engine.skip(ids[3]) == "repeated"
    assert [(p.id, p.label) for p in engine.changes().purchases] == [(ids[3], "2")]
    assert (engine.status()["labelled"], engine.status()["pending"]) == (1, 9)


def test_a_skipped_sample_leaves_training_and_returns_with_its_label():
    world = blobs()
    before = world.engine(budget=10).status()["confidence"]
    engine, ids = waiting(world)
    after = engine.status()["confidence"]
    for sample_id in ids:
        assert engine.skip(sample_id) == "taken"
    assert (engine.status()["confidence"], engine.status()["spent"]) == (before, 10)
    for sample_id in ids:
        assert engine.label(sample_id, "0") == "taken"
    assert engine.status()["confidence"] == after != before


def test_only_a_skip_refunds_and_only_once():
    world = blobs(samples=2000)
    engine, ids = waiting(world, stop=1000, horizon=1000, refund_skips=True)
    engine.skip(ids[0])
    engine.skip(ids[0])
    assert engine.status()["spent"] == 9
    world.offer(engine, 1000)
    engine.label(ids[0], "1")
    assert (len(engine.purchases), engine.status()["spent"]) == (11, 11)
    assert engine.purchases[0].label == "1"


def test_a_refund_from_an_earlier_period_does_not_carry_over():
    world = blobs(samples=2000)
    world.times = np.arange(2000.0)
    engine, ids = waiting(world, stop=1100, per=1000, refund_skips=True)
    for sample_id in ids[:5]:
        engine.skip(sample_id)
    world.offer(engine, 1100)
    assert sum(purchase.sample >= 1000 for purchase in engine.purchases) == 10


def test_a_request_that_times_out_stays_spent_and_may_still_be_answered():
    world = blobs(samples=1100)
    world.times = np.arange(1100.0)
    before = world.engine(budget=10).status()["confidence"]
    engine, ids = waiting(world, horizon=1000, pending_timeout="50s")
    status = engine.status()
    assert (status["expired"], status["spent"], status["confidence"]) == (10, 10, before)
    assert engine.label(ids[0], "0") == "taken"
    assert engine.status()["confidence"] != before


def test_the_cap_on_pending_requests_closes_and_reopens_buying():
    world = blobs()
    engine, ids = waiting(world, stop=800, max_pending=2)
    assert (len(ids), engine.status()["state"]) == (2, "waiting")
    assert engine.status()["closed"] == 799 - engine.purchases[-1].sample
    engine.label(ids[0], "0")
    assert len(world.offer(engine, 800, answer=False).purchases) == 3


def test_a_held_label_arrives_after_exactly_its_delay():
    world = blobs()
    first = world.offer(world.engine(budget=10)).purchases[0].sample
    engine = world.offer(world.engine(budget=10), stop=first + 41, delay=40)
    assert engine.purchases[0].label is None
    world.offer(engine, first + 41, first + 42, delay=40)
    assert engine.purchases[0].label == world.labels[first]


def test_the_model_learns_a_new_class_and_the_last_labels():
    engine, ids = waiting(blobs(), refit_every=4)
    for sample_id in ids:
        engine.label(sample_id, "new")
    assert engine.status()["refits"] == 3
    assert engine.classifier.estimator.class_count_.tolist()[-1] == 10


class Fragile(GaussianNB):
    def fit(self, X, y):
        if "poison" in y:
            raise RuntimeError("it choked")
        return super().fit(X, y)


def test_a_failed_refit_keeps_the_last_model_even_across_a_restart():
    world = blobs()
    engine, ids = waiting(world, model=Fragile(), refit_every=1)
    engine.label(ids[0], "0")
    engine.label(ids[0], "poison")
    assert engine.status()["refit_error"] == "RuntimeError: it choked"
    assert engine.changes().events[-1].kind == "refit_failed"
    engine = world.restarted(engine, Fragile())
    assert engine.classifier.estimator.class_count_.sum() == 61
    engine.label(ids[0], "1")
    assert engine.status()["refit_error"] is None


@pytest.mark.parametrize("weighing", ["inverse", "surrogate"])
def test_refits_can_weigh_what_was_bought(weighing):
    world = blobs()
    engine, ids = waiting(world, refit_every=10, refit_weights=weighing, explore=0.5)
    for sample_id in ids:
        engine.label(sample_id, "a" if sample_id == ids[0] else "b")
    inverse = np.array([1 / purchase.probability for purchase in engine.purchases])
    expected = engine.purchases[0].sed if weighing == "surrogate" else inverse[0] / inverse.mean()
    assert engine.classifier.estimator.class_count_[3] == pytest.approx(expected)
    assert expected != 1


def test_post_stratified_refits_give_each_predicted_class_its_share_of_the_stream():
    world = blobs()
    engine, ids = waiting(world, refit_every=10, refit_weights="post-stratified", explore=0.5)
    for purchase in engine.purchases:
        engine.label(purchase.id, f"was {purchase.predicted}")
    model, counts = engine.classifier.estimator, engine.status()["predicted_counts"]
    weights = dict(zip(model.classes_, model.class_count_, strict=True))
    bought = {purchase.predicted for purchase in engine.purchases}
    assert len(bought) > 1
    for name in bought:
        share = counts[name] / sum(counts[other] for other in bought)
        assert weights[f"was {name}"] == pytest.approx(len(ids) * share)


def test_an_empty_batch_is_harmless():
    world = blobs()
    engine = world.engine(budget=10)
    assert engine.offer(Samples(world.stream[:0], [], np.empty(0))) == []
    assert engine.seen == 0
