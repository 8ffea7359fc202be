"""The form in which a named model is exported.

Users' joblib files refer to this module, its classes and their attributes by name: none may change.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if

from confacq_stream._arrays import Floats
from confacq_stream.features.space import FeatureSpace


class PortableModel(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator together with the encoding and scaling that it was fitted under."""

    def __init__(self, estimator: Any, space: dict[str, Any]) -> None:
        self.estimator = estimator
        self.space = space

    @property
    def classes_(self) -> NDArray[Any]:
        if self._is_river:
            origin = np.zeros((1, self._features.width))
            return np.array(sorted(self.estimator.predict_proba_one(_dicts(origin)[0]), key=str))
        return np.asarray(self.estimator.classes_)

    def fit(self, X: Any, y: Any) -> "PortableModel":
        if not self._is_river:
            self.estimator = clone(self.estimator).fit(self._points(X), y)
            return self
        self.estimator = self.estimator.clone()
        for features, label in zip(_dicts(self._points(X)), y, strict=True):
            self.estimator.learn_one(features, label)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        if self._is_river:
            return np.array([self.estimator.predict_one(x) for x in _dicts(self._points(X))])
        return np.asarray(self.estimator.predict(self._points(X)))

    @available_if(lambda self: self._is_river or hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        if not self._is_river:
            return np.asarray(self.estimator.predict_proba(self._points(X)))
        classes = self.classes_.tolist()
        supports = map(self.estimator.predict_proba_one, _dicts(self._points(X)))
        return np.array([[support.get(label, 0.0) for label in classes] for support in supports])

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.estimator.decision_function(self._points(X)))

    def __sklearn_is_fitted__(self) -> bool:
        return len(getattr(self, "classes_", [])) > 0

    def __getstate__(self) -> dict[str, Any]:
        return {"estimator": self.estimator, "space": self.space}

    @property
    def _is_river(self) -> bool:
        return hasattr(self.estimator, "learn_one")

    @cached_property
    def _features(self) -> FeatureSpace:
        return FeatureSpace.from_plain(self.space)

    def _points(self, X: Any) -> NDArray[Any]:
        return self._features.points(self._features.values(X))


class NumberedClasses(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives any labels to an estimator that takes only 0, 1, 2 and so on, as XGBoost's do."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def fit(self, X: Any, y: Any, **extras: Any) -> "NumberedClasses":
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, numbers, **extras)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.classes_[self.estimator_.predict(X)])

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.estimator_.predict_proba(X))


class LeastCost(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts by least expected cost. `cost` has what it costs to miss each class."""

    def __init__(self, estimator: Any, cost: dict[Any, float]) -> None:
        self.estimator = estimator
        self.cost = cost

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self.estimator.classes_)

    def fit(self, X: Any, y: Any) -> "LeastCost":
        self.estimator = clone(self.estimator).fit(X, y)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        costs = [self.cost.get(label, 1) for label in self.classes_.tolist()]
        return np.asarray(self.classes_[(self.predict_proba(X) * costs).argmax(axis=1)])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The model's own, which the costs do not change."""
        return np.asarray(self.estimator.predict_proba(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.estimator, "classes_")


def from_margins(margins: Any) -> Floats:
    """Probabilities from a score for each class, or from one score for the second of two."""
    margins = np.asarray(margins, np.float64)
    if margins.ndim == 1 or margins.shape[1] == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    odds: Floats = np.exp(margins - margins.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def _dicts(points: NDArray[Any]) -> list[dict[int, float]]:
    return [dict(enumerate(point)) for point in points.tolist()]
