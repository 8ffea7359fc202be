"""The accuracy objective, and starting with next to no labels."""

import logging

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OutputCodeClassifier
from sklearn.utils import shuffle

from confacq_stream import Acquirer, InputError
from tests.stream.streams import World, blobs, record


def literal_doubt(model, points, values, known, known_labels):
    best_two = np.sort(model.predict_proba(values), axis=1)[:, -2:]
    distances = cdist(points(values), points(known))
    alike = model.predict(values)[:, None] == np.array(known_labels)
    same, other = (np.where(mask, distances, np.inf).min(axis=1) for mask in (alike, ~alike))
    plain = (best_two[:, 0] / best_two[:, 1] + np.minimum(1, same / other) ** 4) / 2
    mean_count = len(known_labels) / len(set(known_labels))
    return np.minimum(1, plain * np.clip(np.sqrt(mean_count / 4 / alike.sum(axis=1)), 1, 3))


def test_a_prediction_of_a_rare_class_is_doubted_more():
    random = np.random.default_rng(0)
    known = np.r_[random.normal(size=(200, 2)), random.normal(3, 0.5, size=(4, 2))]
    labels, rows = ["common"] * 200 + ["rare"] * 4, random.normal(2.5, size=(200, 2))
    model = LogisticRegression(C=10)
    acquirer = Acquirer(
        known, labels, model=model, objective="accuracy", budget=20, horizon=200, scale="none"
    )
    acquirer.offer(rows)
    bought = [purchase for purchase in acquirer._engine.purchases if purchase.predicted == "rare"]
    values = np.array([purchase.values for purchase in bought])
    expected = literal_doubt(model.fit(known, labels), np.asarray, values, known, labels)
    assert expected.min() < 1
    assert [purchase.doubt for purchase in bought] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("scorer", ["exact", "verified"])
def test_the_score_equals_its_literal_twin(width, scorer):
    world = blobs(width=width, classes=5)
    model, every = LogisticRegression(C=0.01), 7
    engine = world.engine(model, budget=30, objective="accuracy", scorer=scorer, refit_every=every)
    points, evaluation = engine.classifier.space.points, world.evaluation
    for purchase in world.offer(engine).purchases:
        earlier = engine.purchases[: purchase.number]
        taught = earlier[: len(earlier) // every * every]
        known = np.vstack([world.train, *(p.values for p in taught)])
        labels = world.train_labels + [p.label for p in taught]
        fitted, sample = model.fit(known, labels), purchase.values[None]
        doubts = literal_doubt(fitted, points, evaluation, known, labels)
        doubt = literal_doubt(fitted, points, sample, known, labels)[0]
        train = np.vstack([world.train, *(p.values for p in earlier)])
        first, now, new = (
            cdist(points(evaluation), points(rows)).min(axis=1) for rows in (known, train, sample)
        )
        total = (doubts * np.maximum(0, now - new) / first).sum() * 2000 / len(evaluation)
        assert purchase.doubt == pytest.approx(doubt, rel=1e-4)
        assert purchase.score == pytest.approx(doubt * (0.3 * doubt + total), rel=1e-4)


@pytest.fixture(scope="module")
def digits():
    return shuffle(*load_digits(return_X_y=True), random_state=0)


def accuracy_from(digits, rows):
    x, y = digits
    return ExtraTreesClassifier(50, random_state=0).fit(x[rows], y[rows]).score(x[-500:], y[-500:])


@pytest.mark.parametrize("start", [0, 30])
def test_it_buys_more_accuracy_than_chance(digits, start):
    x, y = digits
    given = (x[:start], y[:start]) if start else ()

    def accuracy(**chosen):
        chosen |= {"model": "extra-trees", "scale": "none"}  # the model that judges them
        acquirer = Acquirer(*given, budget=60, horizon=1200, **chosen)
        bought = acquirer.offer(x[30:1230], labels=y[30:1230])
        return accuracy_from(digits, [*range(start), *(30 + p.row for p in bought)])

    by_chance = np.mean([accuracy(policy="random", seed=seed) for seed in range(3)])
    assert accuracy(objective="accuracy") > by_chance + 0.04


def test_a_model_with_no_probabilities_goes_by_the_radii():
    world = blobs()
    model = OutputCodeClassifier(LogisticRegression(), code_size=4)
    engine = world.offer(world.engine(model, budget=20, objective="accuracy", explore=0))
    assert len(engine.purchases) == 20
    assert all(0 < purchase.doubt <= 0.5 for purchase in engine.purchases)


def cold(labelled, evaluation):
    world = blobs(samples=600, evaluation=evaluation)
    rows = [row for row, label in enumerate(world.train_labels) if label == "0"][:labelled]
    given = world.train[rows], ["0"] * labelled
    return World(*given, world.evaluation, world.stream, world.labels, columns=world.train)


@pytest.mark.parametrize(
    ("labelled", "evaluation", "chosen"),
    [
        (0, 0, {}),
        (0, 100, {"objective": "accuracy"}),
        (1, 0, {"policy": "margin"}),
        (15, 0, {"objective": "balanced", "scorer": "da"}),
        (0, 0, {"policy": "random"}),
    ],
)
def test_a_cold_start_is_free_of_batching_and_restarts(labelled, evaluation, chosen):
    world = cold(labelled, evaluation)
    chosen |= {"budget": 40, "refit_every": None}
    whole = world.offer(world.engine(**chosen), delay=20)
    engine = world.engine(**chosen)
    for cut in (0, 10, 40, 130, 600):
        engine = world.restarted(world.offer(engine, engine.seen, cut, batch=7, delay=20))
    assert record(engine) == record(whole)
    assert len(whole.purchases) == 40
    assert whole.purchases[0].predicted == ("0" if labelled else "")
    assert sorted(whole.classifier.classes) == ["0", "1", "2"]
    assert whole.status()["refits"] >= 5


def test_single_samples_can_start_from_nothing(digits):
    x, y = digits
    acquirer = Acquirer(budget=40, horizon=1000, objective="accuracy")
    assert acquirer.model is None
    for row in range(1000):
        if purchase := acquirer.offer_one(x[row]):
            assert purchase.row == row
            acquirer.label(purchase.id, y[row])
    assert acquirer.purchases[0].predicted is None
    assert (acquirer.status()["seen"], acquirer.status()["spent"]) == (1000, 40)
    assert (acquirer.model.predict(x[-500:]) == y[-500:]).mean() > 0.65


def test_a_label_outside_the_classes_is_refused_and_its_request_stays_open(caplog):
    world = blobs()
    names = np.array(["cat", "dog", "fox"])
    labels = names[np.array(world.train_labels, int)]
    acquirer = Acquirer(world.train, labels, budget=10, horizon=500, classes=names)
    first, *_ = acquirer.offer(world.stream[:200])
    with pytest.raises(InputError, match="dog"):
        acquirer.label(first.id, "dogg")
    with caplog.at_level(logging.WARNING, "confacq_stream"):
        acquirer.offer(world.stream[200:500], labels=["owl"] * 300)
    assert "owl" in caplog.text
    assert acquirer.status()["pending"] == 10


def test_it_keeps_pace_while_scores_fall_and_no_label_comes():
    rng = np.random.default_rng(0)
    rows = 10 * rng.normal(size=(7, 20))[rng.integers(7, size=1500)] + rng.normal(size=(1500, 20))
    acquirer = Acquirer(rows, budget=30, horizon=1500, objective="accuracy", scale="none")
    assert len(acquirer.offer(rows[:1100])) >= 16  # of 22 planned


def test_the_report_holds_the_regressor_against_the_score_that_it_estimates():
    world = blobs(samples=2000)
    shown = world.offer(world.engine(budget=30, objective="accuracy")).history()["regressor"]
    assert min(shown["exact"]) >= 0  # as a gain in confidence would not be
    assert np.corrcoef(shown["estimate"], shown["exact"])[0, 1] > 0.25
