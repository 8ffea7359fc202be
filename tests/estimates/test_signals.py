import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB

from confacq_stream._settings import ModelSettings
from confacq_stream.estimates.chance import CONTRAST, NEAREST, RIGHT
from confacq_stream.estimates.folds import coded, fair_cases, suspicion
from confacq_stream.estimates.signals import Labelled, signals
from confacq_stream.learning.start import started

X, Y = load_digits(return_X_y=True)


def start(model, count=300, labels=Y):
    return started(X[:count], labels[:count], model, ModelSettings(scale="none"))


def test_radii_are_to_true_labels_and_the_same_for_a_row_alone():
    classifier, train, labels = start("naive-bayes")
    labelled = Labelled(classifier.space.points(train), coded(classifier, labels))
    codes, found = signals(classifier, X[300:400], labelled)
    distances, same = cdist(X[300:400], X[:300]), codes[:, None] == labelled.codes
    near, far = (np.where(side, distances, np.inf).min(axis=1) for side in (same, ~same))
    assert found[:, CONTRAST] == pytest.approx((far - near) / (far + near), abs=1e-5)
    assert found[:, NEAREST] == pytest.approx(distances.min(axis=1))
    assert (signals(classifier, X[307:308], labelled)[1] == found[7]).all()


def test_folds_never_flatter_a_model_that_memorises():
    classifier, train, labels = start("knn", labels=np.random.default_rng(0).permutation(Y))
    cases = fair_cases(classifier, train, coded(classifier, labels), seed=0)
    assert len(cases) == 300
    assert cases[:, RIGHT].mean() < 0.17


def test_a_fitted_model_that_is_worse_than_its_copy_is_judged_as_it_is():
    stale = GaussianNB().fit(X[-400:], np.where(Y[-400:] < 4, (Y[-400:] + 1) % 4, Y[-400:]))
    classifier, train, labels = start(stale)
    cases = fair_cases(classifier, train, coded(classifier, labels), seed=0)
    assert cases[:, RIGHT].mean() == pytest.approx(stale.score(X[:300], Y[:300]))


def test_flipped_labels_are_the_suspects():
    flipped = np.arange(len(Y)) % 10 == 0
    classifier, train, labels = start("knn", 600, np.where(flipped, (Y + 1) % 10, Y))
    shares, rivals = suspicion(classifier, train, labels, seed=0)
    worst = np.argsort(-shares)[:60]
    assert flipped[worst].mean() > 0.8
    assert np.mean([rivals[row] == str(Y[row]) for row in worst]) > 0.8


def test_the_contrast_is_measured_in_the_metric_and_the_nearest_label_is_not():
    train = np.array([[0.0, 9.0], [4.0, 0.0]])
    classifier = started(train, ["a", "b"], "knn", ModelSettings(scale="none"))[0]
    rows, row = (
        (classifier.space.points(train), coded(classifier, ["a", "b"])),
        np.array([[1.0, 0]]),
    )
    codes, found = signals(classifier, row, Labelled(*rows, np.float32([1, 0])))
    assert found[0, CONTRAST] == pytest.approx(0.5 if classifier.name(codes[0]) == "a" else -0.5)
    assert found[0, NEAREST] == pytest.approx(3)
