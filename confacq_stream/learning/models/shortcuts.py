"""Direct predictors for scikit-learn's models, whose own spend most of a small call on checks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from confacq_stream import _threads as threads
from confacq_stream._arrays import Floats, Values
from confacq_stream._compiled import vector_kernel
from confacq_stream.features.encoding import for_kernel
from confacq_stream.learning.models.trees import CompiledForest, compile_tree
from confacq_stream.learning.portable import from_margins

_ACTIVATIONS: dict[str, Any] = {
    "identity": lambda sums: sums,
    "logistic": expit,
    "relu": lambda sums: np.maximum(sums, 0, out=sums),
    "tanh": np.tanh,
}


def is_a(estimator: Any, *names: str) -> bool:
    """Exactly one of these classes, told without importing them. A subclass may differ."""
    kind = type(estimator)
    return kind.__name__ in names and kind.__module__.startswith(("sklearn.", "lightgbm."))


def shortcut(estimator: Any) -> Callable[[Any], Floats] | None:
    """A function that gives a fitted estimator's probabilities, whose likeliest it predicts."""
    if is_a(estimator, "ExtraTreesClassifier", "RandomForestClassifier"):
        trees = [compile_tree(tree.tree_, gaps=True) for tree in estimator.estimators_]
        forest = CompiledForest(trees, len(estimator.classes_))
        return partial(_forest, estimator, forest)
    if is_a(estimator, "MLPClassifier"):
        return partial(_network, estimator)
    if is_a(estimator, "LogisticRegression") and isinstance(estimator.coef_, np.ndarray):
        return partial(_linear, estimator, for_kernel(estimator.coef_))
    return None


def _checked(inputs: Any, estimator: Any) -> Values:
    rows = for_kernel(np.asarray(inputs))
    if rows.shape[1] != estimator.n_features_in_:
        raise ValueError(f"it takes {estimator.n_features_in_} features, not {rows.shape[1]}")
    return rows


def _complete(inputs: Any, estimator: Any) -> Values:
    rows = _checked(inputs, estimator)
    if np.isnan(rows).any():
        raise ValueError("it takes no missing values")
    return rows


def _forest(estimator: Any, forest: CompiledForest, inputs: Any) -> Floats:
    rows = _checked(inputs, estimator)
    # Each feature as the splits that send a gap left read it, then as those that send it right.
    sides = np.fmax(rows, -np.inf), np.fmin(rows, np.inf)
    return forest.probabilities(np.hstack(sides, dtype=np.float32))


def _network(network: Any, inputs: Any) -> Floats:
    signal = _complete(inputs, network)
    *hidden, (last_weights, last_offsets) = zip(network.coefs_, network.intercepts_, strict=True)
    for weights, offsets in hidden:
        signal = _ACTIVATIONS[network.activation](signal @ weights + offsets)
    return from_margins(signal @ last_weights + last_offsets)


def _linear(estimator: Any, weights: Values, inputs: Any) -> Floats:
    rows = _complete(inputs, estimator)
    margins = np.empty((len(rows), len(weights)))
    spans = threads.spans(len(rows), 4_000_000 // weights.size)
    threads.each(lambda span: _products(rows[span], weights, margins[span]), spans)
    return from_margins(margins + estimator.intercept_)


@vector_kernel
def _products(rows: Values, weights: Values, margins: Floats) -> None:
    """Unlike BLAS, it rounds a row's sums the same way in a batch of any size."""
    for row in range(len(rows)):
        for label in range(len(weights)):
            total = rows[row, 0] * weights[label, 0]
            total -= total  # zero, in the precision of the inputs
            for column in range(rows.shape[1]):
                total += rows[row, column] * weights[label, column]
            margins[row, label] = total
