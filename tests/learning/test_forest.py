import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from confacq_stream import InputError
from confacq_stream import _threads as threads
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.models import forest, growing
from confacq_stream.learning.models.shortcuts import shortcut

X, Y = load_digits(return_X_y=True)
COARSE = X[:, 18:22] // 4  # rows repeat under different labels, so leaves are mixed


@pytest.mark.parametrize("name", catalogue.FORESTS)
@pytest.mark.parametrize(
    ("rows", "weighted", "count"), [(X, False, 1), (COARSE, False, 3), (X, True, 2)]
)
def test_a_named_forest_is_scikit_learns_on_any_number_of_threads(
    name, rows, weighted, count, monkeypatch
):
    monkeypatch.setattr(forest, "_GROWING_BYTES", 1_000_000)
    space = FeatureSpace.fit(rows)
    weights = np.linspace(0.1, 2, 200) if weighted else None
    theirs = catalogue.build(name, 5)
    theirs.set_params(bootstrap=theirs.bootstrap or weighted)
    theirs.fit(space.points(rows[:200]), Y[:200], weights)
    classifier = Classifier(name, space, 5, range(10))
    with threads.using(count):
        classifier.refit(rows[:200], Y[:200].tolist(), weights)
        probabilities, predicted = classifier.probabilities(rows), classifier.predict(rows)
    np.testing.assert_array_equal(probabilities, theirs.predict_proba(space.points(rows)))
    np.testing.assert_array_equal(predicted, theirs.predict(space.points(rows)))
    np.testing.assert_array_equal(classifier.portable().predict_proba(rows), probabilities)


def test_the_private_builder_is_used_unless_it_has_changed(monkeypatch):
    assert growing.grower() is growing._built
    monkeypatch.setattr("sklearn.tree._splitter.RandomSplitter", lambda: None)
    assert growing.grower.__wrapped__() is growing._fitted


def test_trees_that_cannot_split_still_vote():
    classifier = Classifier("extra-trees", FeatureSpace.fit(np.ones((4, 1))), 0)
    classifier.start(np.ones((4, 1)), ["a", "b", "b", "b"])
    assert classifier.probabilities(np.zeros((1, 1))).tolist() == [[0.25, 0.75]]


def test_what_a_forest_keeps_does_not_grow_with_the_classes():
    def kept(classes):
        classifier = Classifier("extra-trees", FeatureSpace.fit(X), 0)
        classifier.start(X[:4], [0, 1, 0, 1])
        tracemalloc.start()
        classifier.refit(X[:400], (np.arange(400) % classes).tolist())
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    assert kept(200) < 1.5 * kept(10)


def test_too_many_rows_and_classes_are_refused_with_a_remedy_that_works():
    rows = np.random.default_rng(0).normal(size=(8000, 2))
    labels, space = (np.arange(8000) // 2).tolist(), FeatureSpace.fit(rows)
    with pytest.raises(InputError, match=r"4,000 classes are too many.*`model='knn'`"):
        Classifier("extra-trees", space, 0).start(rows, labels)
    nearest = Classifier("knn", space, 0)
    nearest.start(rows, labels)
    assert nearest.ready


@pytest.mark.parametrize("labels", [Y, Y == 3], ids=["ten classes", "two"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_direct_logistic_regression_equals_scikit_learns_in_any_batch(labels, dtype):
    rows = (X / 16).astype(dtype)
    model = LogisticRegression(max_iter=500).fit(rows[:200], labels[:200])
    direct = shortcut(model)
    together = direct(rows)
    assert together == pytest.approx(model.predict_proba(rows), abs=1e-5)
    np.testing.assert_array_equal([direct(row[None])[0] for row in rows[:50]], together[:50])
