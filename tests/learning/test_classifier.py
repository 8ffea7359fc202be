import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from river import linear_model, naive_bayes, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import shuffle

from confacq_stream import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.catalogue import SHORT_NAMES
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.models.shortcuts import shortcut

X, Y = shuffle(*load_iris(return_X_y=True, as_frame=True), random_state=0)
TEXTS = [str(label) for label in Y]


def started(model, frame=X, labels=TEXTS):
    space = FeatureSpace.fit(frame)
    classifier = Classifier(model, space, seed=0)
    classifier.start(space.values(frame), labels)
    return classifier


def predictions(classifier, frame=X):
    return [classifier.classes[code] for code in classifier.predict(classifier.space.values(frame))]


@pytest.mark.parametrize(
    "name", [*SHORT_NAMES, "RidgeClassifier", "river.linear_model.LogisticRegression"]
)
def test_every_named_model_learns_and_exports(name, tmp_path):
    classifier = started(name)
    predicted, values = predictions(classifier), classifier.space.values(X)
    assert np.mean(np.array(predicted) == TEXTS) > 0.75
    assert classifier.predict_with_gap(values)[0].tolist() == classifier.predict(values).tolist()
    assert predictions(pickle.loads(pickle.dumps(classifier))) == predicted
    joblib.dump(classifier.portable(), tmp_path / "model.joblib")
    assert joblib.load(tmp_path / "model.joblib").predict(X).tolist() == predicted
    again = started(str(tmp_path / "model.joblib"))
    assert again.prefitted
    assert predictions(again) == predicted


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_the_compiled_forest_equals_scikit_learns(kind):
    x, y = load_breast_cancer(return_X_y=True)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    forest = kind(15, min_samples_leaf=3, random_state=0).fit(x[::2], y[::2])
    assert shortcut(forest)(x) == pytest.approx(forest.predict_proba(x))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("activation", ["identity", "logistic", "relu", "tanh"])
@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["three classes", "two"])
def test_the_direct_network_equals_scikit_learns(activation, labels):
    network = MLPClassifier((8, 5), activation, max_iter=20, random_state=0).fit(X, labels)
    assert shortcut(network)(X) == pytest.approx(network.predict_proba(X))


def test_a_fitted_model_gets_its_columns_unscaled_and_in_its_own_order():
    model = LogisticRegression(max_iter=500).fit(X[X.columns[::-1]], Y)
    classifier = started(model)
    assert predictions(classifier) == [str(label) for label in model.predict(X[X.columns[::-1]])]
    classifier.refit(classifier.space.values(X), TEXTS)
    assert classifier.estimator is not model
    assert classifier.estimator.classes_.tolist() == [0, 1, 2]


def test_a_category_that_the_users_model_refuses_is_filled_in():
    frame = pd.DataFrame({"colour": ["red", "red", "red", "blue", "blue"] * 4})
    labels = ["warm", "warm", "warm", "cold", "cold"] * 4
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, labels)
    unseen = pd.DataFrame({"colour": ["blue", "green"]})
    assert predictions(started(model, frame, labels), unseen) == ["cold", "warm"]


def test_a_fitted_river_model_goes_on_from_where_it_was():
    model = naive_bayes.GaussianNB()
    for features, label in zip(X.to_dict("records"), Y, strict=True):
        model.learn_one(features, label)
    classifier = started(model)
    values = classifier.space.values(pd.concat([X, X[:2]]))
    for _ in range(2):
        classifier.refit(values, TEXTS + TEXTS[:2])
    assert sum(classifier.estimator.class_counts.values()) == 152
    assert sum(model.class_counts.values()) == 150


def test_an_unfitted_river_pipeline_is_fitted():
    classifier = started(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    assert not classifier.prefitted
    assert np.mean(np.array(predictions(classifier)) == TEXTS) > 0.75


@pytest.mark.parametrize("name", ["extra-trees", "knn", "hoeffding-tree"])
def test_weights_reach_models_that_take_none_and_forests_bootstraps(name):
    classifier = started(name)
    classifier.refit(classifier.space.values(X), TEXTS, np.where(Y == 0, 1e-12, 1.0))
    assert set(predictions(classifier)) == {"1", "2"}


def test_an_unseeded_model_is_refitted_the_same_way_each_time():
    first, second = (started(ExtraTreesClassifier(3)) for _ in range(2))
    values = first.space.values(X + 0.3)
    assert (first.predict_with_gap(values)[1] == second.predict_with_gap(values)[1]).all()


def test_unusable_models_are_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a model")
    for model, message in [
        (str(tmp_path / "notes.txt"), "not an estimator saved by joblib"),
        ("os.system", "neither a file nor a known classifier"),
        ("sklearn.svm.SVR", "not a classifier"),
        ("river.linear_model.LinearRegression", "not a classifier"),
        ("VotingClassifier", "needs arguments"),
        (ExtraTreesClassifier(2).fit(X.to_numpy()[:, :2], Y), "takes 2 features, not 4"),
    ]:
        with pytest.raises(InputError, match=message):
            started(model)
