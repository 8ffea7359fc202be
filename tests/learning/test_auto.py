"""The `auto` model, from plain arrays up to the commands."""

import io
import pickle
import pickletools

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from sklearn.ensemble import ExtraTreesClassifier

from confacq_stream import Acquirer, Selector
from confacq_stream import _threads as threads
from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.auto.stack import Lesson, Recipe, fit
from tests.cli.invoke import confacq
from tests.stream.streams import blobs, record

X, Y = load_digits(return_X_y=True)
X = X.astype(np.float32)
HASHED = "--embed", "text", "--embedder", "hashing"
TOPICS = {
    "card_lost": ["I lost my card", "my card is lost", "lost the card again"],
    "refund": ["I want a refund", "where is my refund", "refund me please"],
    "delivery": ["late delivery", "when is the delivery", "the delivery never came"],
}


def lesson(points, labels, unlabelled=None, weights=None):
    points = np.array(points, np.float32)
    classes, codes = np.unique(labels, return_inverse=True)
    unlabelled = points[:0] if unlabelled is None else np.array(unlabelled, np.float32)
    return Lesson(Rows.of(points, codes, weights, len(classes)), unlabelled, points.shape[1])


def accuracy(taught, points, labels):
    return (fit(taught)[0].probabilities(np.float32(points)).argmax(axis=1) == labels).mean()


def tickets(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(TOPICS), count)
    texts = [f"{rng.choice(TOPICS[label])} {rng.integers(1000)}" for label in labels]
    return pd.DataFrame({"text": texts}), labels


@pytest.fixture(scope="module")
def digits():
    taught = lesson(X[:100], Y[:100], X[100:1000])
    return taught, *fit(taught)


def test_it_beats_extra_trees_on_digits(digits):
    trees = ExtraTreesClassifier(random_state=0).fit(X[:100], Y[:100]).score(X[1000:], Y[1000:])
    assert (digits[1].probabilities(X[1000:]).argmax(axis=1) == Y[1000:]).mean() > trees + 0.03


def test_a_prediction_depends_on_neither_its_batch_nor_the_threads(digits):
    stack, rows = digits[1], X[1000:]
    with threads.using(3):
        together = stack.probabilities(rows)
    with threads.using(1):
        apart = [stack.probabilities(part) for part in np.split(rows, [1, 2, 5, 70, 333])]
    assert (together == np.concatenate(apart)).all()
    assert together.sum(axis=1) == pytest.approx(1)


def test_the_recipe_gives_the_same_stack_again(digits):
    taught, stack, recipe = digits
    with threads.using(3):
        again = fit(taught, Recipe.from_array(recipe.to_array()))[0]
    assert (again.probabilities(X) == stack.probabilities(X)).all()


def test_unlabelled_rows_show_the_shape_of_the_classes():
    lessons = (lesson(X[:30], Y[:30], rows) for rows in (None, X[30:1000]))
    alone, among = (accuracy(each, X[1000:], Y[1000:]) for each in lessons)
    assert among > alone + 0.03


def test_thirty_columns_of_noise_cost_little():
    points, labels = make_moons(1500, noise=0.15, random_state=0)
    noisy = np.hstack([points, np.random.default_rng(0).standard_normal((1500, 30))])
    clean, spoilt = (
        accuracy(lesson(rows[:150], labels[:150], rows[150:700]), rows[700:], labels[700:])
        for rows in (points, noisy)
    )
    assert spoilt > clean - 0.02


def test_columns_that_matter_only_together_are_kept():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (900, 3))
    labels = (points[:, 0] * points[:, 1] > 0).astype(int)
    points[:, 2] += 0.5 * labels
    assert accuracy(lesson(points[:300], labels[:300]), points[300:], labels[300:]) > 0.9


@pytest.mark.parametrize(
    ("points", "labels"),
    [
        ([[0], [1]], [0, 1]),
        (np.eye(40), range(40)),
        (np.ones((60, 3)), np.arange(60) % 2),
        (np.column_stack([np.ones(60), np.arange(60) % 3]), np.arange(60) % 3),
        (np.column_stack([np.arange(60) % 2, [1e17] + [0] * 59]), np.arange(60) % 2),
        (1e-25 * (np.arange(60) % 2)[:, None], np.arange(60) % 2),
        (np.repeat(np.random.default_rng(0).normal(size=(1000, 5)), 2, 0), np.arange(2000) // 2),
    ],
    ids=[
        "two rows",
        "one label a class",
        "constant",
        "one constant",
        "wild",
        "tiny",
        "1,000 classes",
    ],
)
@pytest.mark.parametrize("unlabelled", [0, 1, 30])
@pytest.mark.filterwarnings("error")
def test_odd_rows_are_learnt(points, labels, unlabelled):
    points, labels = np.array(points, np.float32), np.array(labels)
    if len(labels) > 100 and unlabelled:
        points, labels = points[:100], labels[:100]
    stack = fit(lesson(points, labels, points[:unlabelled]))[0]
    assert np.isfinite(stack.probabilities(np.vstack([points[:50], points[:1] + 1e17]))).all()
    if np.ptp(points) > 0:
        assert (stack.probabilities(points[:200]).argmax(axis=1) == labels[:200]).mean() > 0.95


def test_weights_settle_a_disagreement():
    points, labels = [[0.0], [0.0], [5.0], [5.0]], [0, 1, 0, 1]
    assert accuracy(lesson(points, labels, weights=[9, 1, 1, 9]), [[0], [5]], [0, 1]) == 1


def test_the_engine_buys_the_same_after_restarts_and_in_any_batches():
    world = blobs(samples=1500, evaluation=0, drift=2.0)
    settings = {"objective": "accuracy", "budget": 70, "refit_every": None}
    whole = world.offer(world.engine("auto", **settings))
    engine = world.engine("auto", **settings)
    for start in range(0, 1500, 500):
        engine = world.restarted(world.offer(engine, start, start + 500, batch=37), "auto")
    assert record(engine) == record(whole)
    assert len(engine.classifier.guidance.unlabelled) > 500
    assert engine.status()["members"] == whole.status()["members"]
    assert sum(whole.status()["members"].values()) == pytest.approx(1, abs=0.01)


def test_the_exported_model_is_a_classifier_of_plain_arrays():
    acquirer = Acquirer(X[:60], Y[:60], budget=20, horizon=400)
    acquirer.offer(X[60:460], labels=Y[60:460])
    joblib.dump(acquirer.model, file := io.BytesIO())
    loaded, classifier = joblib.load(io.BytesIO(file.getvalue())), acquirer._engine.classifier
    assert (loaded.predict_proba(X) == classifier.probabilities(X)).all()
    assert clone(loaded).fit(X[:100], Y[:100]).score(X[100:], Y[100:]) > 0.7
    words = {str(word) for _, word, _ in pickletools.genops(pickle.dumps(loaded))}
    assert {word for word in words if word.startswith("confacq_stream")} == {
        "confacq_stream.learning.portable",
        "confacq_stream.learning.auto.exported",
    }


def test_the_names_of_the_classes_are_the_first_labels():
    rows, labels = tickets(200)
    text = {"embed": "text", "embedder": "hashing"}
    selector = Selector(5, classes=list(TOPICS), **text).fit(rows)
    assert selector.model_.score(rows, labels) > 0.9
    selection = selector.select(rows)
    assert selection.predicted == labels[selection.rows].tolist()
    acquirer = Acquirer(rows, classes=list(TOPICS), budget=20, horizon=200, **text)
    assert acquirer.status()["estimates"]["current_accuracy"] is None
    acquirer.offer(rows, labels=labels)
    assert acquirer.status()["refits"] > 0
    assert Selector(5, classes=["1", "2", "refund"], **text).fit(rows).model_ is None


def test_number_columns_do_not_swamp_a_text():
    rows, labels = tickets(200)
    rows[[*"abcdef"]] = np.random.default_rng(1).normal(size=(200, 6))
    for count in 12, 40:
        selector = Selector(embed="text", embedder="hashing").fit(rows[:count], labels[:count])
        assert selector.model_.score(rows[50:], labels[50:]) > 0.9


def test_a_number_column_beside_a_text_can_still_decide():
    rows, _ = tickets(200)
    rows["amount"] = np.random.default_rng(1).normal(size=200)
    labels = rows["amount"] > 0
    selector = Selector(embed="text", embedder="hashing").fit(rows[:50], labels[:50])
    assert selector.model_.score(rows[50:], labels[50:]) > 0.9


@pytest.mark.parametrize("classes", [2, 10])
def test_the_plain_pipeline_gives_the_same_probabilities_without_confacq(classes):
    selector = Selector().fit(X[:15], Y[:15] % classes, evaluation=X[100:400])
    assert len(selector._classifier.members) == 5
    saved = pickle.dumps(selector._classifier.plain_pipeline())
    assert b"confacq" not in saved
    rows = X[:600]
    differences = pickle.loads(saved).predict_proba(rows) - selector.model_.predict_proba(rows)
    assert np.abs(differences).max() < 0.01


def test_score_needs_no_labels_and_then_claims_no_accuracy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = tickets(300)
    names = dict(zip(TOPICS, "ABC", strict=True))
    labels = pd.Series(labels).map(names)
    rows[:200].to_csv("tickets.csv", index=False)
    rows.assign(label=labels)[200:].to_csv("fair.csv", index=False)
    about = {"label": [*"ABC"], "description": [name.replace("_", " ") for name in names]}
    pd.DataFrame(about).to_csv("classes.csv", index=False)
    command = "score", "tickets.csv", *HASHED, "--out", "out.csv", "--json"
    result, out = confacq(*command, "--classes", "classes.csv").json, pd.read_csv("out.csv")
    assert (out["predicted"] == labels[:200]).mean() > 0.9
    assert result["current_accuracy"] is result["expected_accuracy"] is None
    assert out["probability_correct"].isna().all()
    result = confacq(*command, "--classes", "classes.csv", "--labelled", "fair.csv").json
    assert result["current_accuracy"]["estimate"] > 0.9
    assert pd.read_csv("out.csv")["probability_correct"].mean() > 0.9
    assert "need a classifier" in confacq(*command, "--classes", "A", "--classes", "B", code=2).err


def test_a_selection_learns_from_its_pool_and_status_names_the_members(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = tickets(200)
    rows.assign(label=labels).to_csv("pool.csv", index=False)
    classes = [word for name in TOPICS for word in ("--classes", name)]
    command = "select", "pool.csv", *HASHED, "--budget", 9, "--state", "s", "--out"
    confacq(*command, "first.csv", *classes)
    confacq(*command, "second.csv", "--resume")
    assert "label spreading" in confacq("status", "--state", "s").out
    confacq("export", "--state", "s", "--what", "model", "--out", "model.joblib")
    model = joblib.load("model.joblib")
    assert model.score(rows, labels) > 0.9
    assert len(model.estimator.stack_["members"]["label_spreading"]["nodes"]) > 200
