"""`cost` moves the predictions, the purchases and every form of the model alike."""

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.svm import LinearSVC

from confacq_stream import Acquirer, InputError, Selector
from confacq_stream.estimates.predictor import Learnt, Predictor
from confacq_stream.learning.pipeline import plain_pipeline


def rows(weights=(0.85, 0.15)):
    X, y = make_classification(
        2500, 6, n_informative=4, n_classes=len(weights), weights=list(weights), class_sep=0.6,
        random_state=1,
    )  # fmt: skip
    return X, np.array(["fine", "fraud", "theft"])[y]


@pytest.mark.parametrize("weights", [(0.85, 0.15), (0.6, 0.2, 0.2)])
@pytest.mark.parametrize("model", ["auto", "logistic", LinearSVC()])
def test_every_form_of_the_model_predicts_the_cheapest_class(weights, model, tmp_path):
    X, y = rows(weights)
    start = {"budget": 1, "horizon": 10**9, "model": model}
    plain = Acquirer(X[:300], y[:300], **start).model
    acquirer = Acquirer(X[:300], y[:300], cost={"Fraud": 10}, **start)
    predicted = np.array([each.label for each in acquirer.classify(X[300:])])
    costs = np.where(y[300:] == "fraud", 10, 1)
    assert costs @ (predicted != y[300:]) < 0.85 * costs @ (plain.predict(X[300:]) != y[300:])

    joblib.dump(acquirer.model, tmp_path / "model.joblib")
    exported = joblib.load(tmp_path / "model.joblib")
    assert (exported.predict(X[300:]) == predicted).all()
    again = Acquirer(X[:300], y[:300], **start | {"model": tmp_path / "model.joblib"})
    assert [each.label for each in again.classify(X[300:])] == predicted.tolist()
    assert (plain_pipeline(exported).predict(X[300:]) == predicted).mean() > 0.998


@pytest.mark.parametrize("model", ["svm", "RidgeClassifier"])
def test_scores_are_calibrated_or_the_costly_class_would_always_win(model):
    X, y = make_classification(2000, 6, weights=[0.9], class_sep=2, random_state=0)
    y[0] = 2  # a class with too few labels for folds
    fitted = Selector(model=model, cost={1: 10}).fit(X[:300], y[:300]).model_
    assert np.mean(fitted.predict(X[300:]) == 1) < 0.2
    assert np.mean(fitted.predict(X[300:])[y[300:] == 1] == 1) > 0.85


def test_a_fitted_model_with_only_scores_is_refused():
    X, y = rows()
    with pytest.raises(InputError, match="CalibratedClassifierCV"):
        Selector(model=LinearSVC().fit(X, y), cost={"fraud": 10}).fit(X[:300], y[:300])


def test_workers_predict_as_the_engine_does():
    X, y = rows()
    engine = Acquirer(X[:300], y[:300], budget=1, horizon=9, cost="fraud=10")._engine
    classifier, evidence = engine.classifier, engine.assessment.evidence
    arrays = Learnt.of(classifier, evidence).arrays(classifier)
    found = Predictor.of(arrays, classifier.space, 2).predict(X[300:], evidence.chance)
    np.testing.assert_allclose(found, engine.predict(X[300:]))


def test_doubt_is_measured_where_the_cheapest_class_changes():
    X, y = rows()
    selector = Selector(30, model="logistic", policy="margin", cost={"fraud": 9})
    picked = selector.fit(X[:300], y[:300]).select(X[300:]).rows
    assert selector.model_.predict_proba(X[300:][picked])[:, 1] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"fruad": 10}, "did you mean 'fraud'"),
        ({"fraud": 0}, "such as fraud=10"),
        ("fraud", "such as fraud=10"),
        (["fraud=2", "fraud=3"], "two costs"),
    ],
)
def test_a_bad_cost_is_refused(cost, message):
    X, y = rows()
    with pytest.raises(InputError, match=message):
        Selector(cost=cost, model="logistic").fit(X[:100], y[:100])
