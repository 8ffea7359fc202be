"""The form in which the `auto` model is exported.

Users' joblib files name this module and its one class, and hold the plain arrays of
`Stack.to_plain`. None of those names may change, nor may what a member does with its arrays.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.auto.stack import Lesson, Stack, fit


class AutoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The last `vector_width` numbers of a row are embeddings, and the others a table's columns."""

    def __init__(self, vector_width: int = 0, random_state: int = 0) -> None:
        self.vector_width = vector_width
        self.random_state = random_state

    def holding(self, stack: Stack, classes: NDArray[Any], width: int) -> Self:
        self.__dict__.pop("_stack", None)
        self.stack_, self.classes_, self.n_features_in_ = stack.to_plain(), classes, width
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, order="C")
        classes, codes = np.unique(y, return_inverse=True)
        rows = Rows.of(X, codes, sample_weight, len(classes))
        lesson = Lesson(rows, X[:0], X.shape[1] - self.vector_width, seed=self.random_state)
        return self.holding(fit(lesson)[0], classes, X.shape[1])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        points = validate_data(self, X, dtype=np.float32, order="C", reset=False)
        return self._stack.probabilities(points)

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stack"}

    @cached_property
    def _stack(self) -> Stack:
        return Stack.from_plain(self.stack_)
