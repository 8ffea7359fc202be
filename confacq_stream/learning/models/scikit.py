"""Classifiers with scikit-learn's interface, LightGBM's and XGBoost's among them."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from confacq_stream import _threads as threads
from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.features.columns import require
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model, Votes, resample
from confacq_stream.learning.models.shortcuts import is_a, shortcut
from confacq_stream.learning.portable import NumberedClasses, from_margins

# Their `predict` is the likeliest class of their `predict_proba`, so one call gives both.
_TAKE_THE_LIKELIEST = ("GaussianNB", "HistGradientBoostingClassifier", "KNeighborsClassifier")


class SklearnModel(Model):
    def __init__(self, estimator: Any, space: FeatureSpace, as_given: bool, seed: int) -> None:
        self.estimator = self._template = estimator
        self._space, self.as_given, self._seed = space, as_given, seed
        self.can_refit = not is_a(estimator, "FrozenEstimator")
        classes = getattr(estimator, "classes_", [])
        if len(classes) and (np.ndim(classes[0]) or _is_multi_label(estimator)):
            raise InputError(_SEVERAL_OUTPUTS)
        self._classes = np.asarray(classes).tolist()
        self._places = {label: place for place, label in enumerate(self._classes)}
        self._shortcut = shortcut(estimator) if len(self._classes) > 1 else None
        self._scorer = _scoring_each_class(estimator)
        self._names = list(getattr(estimator, "feature_names_in_", []))
        if is_a(estimator, "LGBMClassifier") and self._names[:1] == ["Column_0"]:
            self._names = []  # LightGBM makes names up for a bare array
        self._order: list[int] | None = None  # the columns in the order that the user fitted on
        if as_given and space.named and self._names:
            underscored = [name.replace(" ", "_") for name in space.columns]  # as LightGBM does
            alike = set(self._names) <= set(underscored) and set(self._names) - set(space.columns)
            self._order = require(self._names, underscored if alike else space.columns)

    def is_fitted(self, example: Values) -> bool:
        return bool(self._classes)

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> Model:
        estimator, extras = clone(self._template), {}
        parameters = estimator.get_params()
        # An unseeded estimator would come back different after a restart.
        unseeded = [
            name
            for name, value in parameters.items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, self._seed))
        if is_a(estimator, "KNeighborsClassifier"):
            estimator.set_params(n_neighbors=min(estimator.n_neighbors, len(labels)))
        if is_a(estimator, "CalibratedClassifierCV") and isinstance(estimator.cv, int):
            # Each of its folds needs a row of every class, so the rarest are repeated.
            counts = Counter(labels)
            rows = np.repeat(range(len(labels)), [ceil(estimator.cv / counts[it]) for it in labels])
            values, labels = values[rows], [labels[row] for row in rows]
            weights = None if weights is None else weights[rows]
        if weights is not None and has_fit_parameter(estimator, "sample_weight"):
            extras["sample_weight"] = weights
            if is_a(estimator, "ExtraTreesClassifier", "RandomForestClassifier"):
                estimator.set_params(bootstrap=True)  # weights then are drawing probabilities
        elif weights is not None:
            drawn = resample(weights, self._seed)
            values, labels = values[drawn], [labels[row] for row in drawn]
        targets, parts = np.array(labels), [estimator, *parameters.values()]
        if (
            any(type(part).__module__.startswith("xgboost") for part in parts)
            and not isinstance(estimator, NumberedClasses)
            and (targets.dtype.kind != "i" or set(labels) != set(range(len(set(labels)))))
        ):
            estimator = NumberedClasses(estimator)
        with quietly(), threads.one_blas_thread():
            estimator.fit(self._inputs(values), targets, **extras)
        fitted = SklearnModel(estimator, self._space, self.as_given, self._seed)
        fitted._template = self._template
        return fitted

    def votes(self, values: Values, odds: bool) -> Votes:
        inputs = self._inputs(values)
        if self._shortcut is not None:
            return Votes.likeliest(self._classes, self._shortcut(inputs))
        probabilities = self._probabilities(inputs) if odds else None
        if probabilities is not None and is_a(self.estimator, *_TAKE_THE_LIKELIEST):
            return Votes.likeliest(self._classes, probabilities)
        answers = np.asarray(self.estimator.predict(inputs))
        if answers.size != len(values):
            raise InputError(_SEVERAL_OUTPUTS)
        predicted = [self._places[answer] for answer in answers.ravel().tolist()]
        return Votes(self._classes, np.array(predicted, np.int64), probabilities)

    def _probabilities(self, inputs: Any) -> Floats | None:
        if hasattr(self._scorer, "predict_proba"):
            found = np.asarray(self._scorer.predict_proba(inputs), np.float64)
        elif hasattr(self._scorer, "decision_function"):
            found = from_margins(self._scorer.decision_function(inputs))
        else:
            return None
        return np.nan_to_num(found) if found.shape[1:] == (len(self._classes),) else None

    def _inputs(self, values: Values) -> Any:
        if not self.as_given:
            return self._space.points(values)
        if not self._space.named or (self._classes and self._order is None):
            return self._space.encoding.as_array(values)
        given = self._space.encoding.as_given(values)
        if self._order is None or self._names == list(self._space.columns):
            return given
        return given.iloc[:, self._order].set_axis(self._names, axis=1)


_SEVERAL_OUTPUTS = "the model predicts several outputs for a row; give one that predicts one class"


def _is_multi_label(estimator: Any) -> bool:
    return (
        is_a(estimator, "MLPClassifier")
        and estimator.out_activation_ == "logistic"
        and estimator.n_outputs_ > 1
    )


def _scoring_each_class(estimator: Any) -> Any:
    """A support vector machine may be set to score each pair of classes instead."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    pairwise = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("decision_function_shape") and value == "ovo"
    ]
    if not pairwise or is_a(estimator, "FrozenEstimator"):
        return estimator
    return copy.deepcopy(estimator).set_params(**dict.fromkeys(pairwise, "ovr"))


@contextmanager
def quietly() -> Iterator[None]:
    """Without the warnings that few labels for many classes are bound to raise."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield
