"""Weights that make bought rows stand for the stream they came from."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream.bias._checks import amounts, numbers, same_length
from confacq_stream.features.labels import as_text


def inverse_probability_weights(probabilities: ArrayLike) -> Floats:
    """1 / p: how many samples of the stream each bought row stands for."""
    chances = amounts(probabilities, "probabilities")
    impossible = chances[(chances < np.finfo(float).tiny) | (chances > 1)]
    if len(impossible):
        raise InputError(f"a probability must be above 0 and at most 1, not {impossible[0]:g}")
    return 1 / chances


def effective_sample_size(weights: ArrayLike) -> float:
    """How many fairly drawn rows these weighted ones are worth (Kish's formula)."""
    given = amounts(weights, "weights")
    if not given.any():
        return 0.0
    relative = given / given.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def standard_errors(surrogate: Any, X: ArrayLike) -> Floats:
    """How unsure a fitted scikit-learn forest or Gaussian process is at each row."""
    if hasattr(surrogate, "kernel_") and not hasattr(surrogate, "classes_"):
        return np.asarray(surrogate.predict(X, return_std=True)[1], dtype=np.float64)
    trees = getattr(surrogate, "estimators_", [])
    if not (hasattr(surrogate, "bootstrap") and hasattr(surrogate, "apply") and len(trees) > 1):
        raise InputError(
            "standard errors need a fitted forest of several trees "
            "or a fitted Gaussian process regressor"
        )
    leaves = surrogate.apply(X).T
    votes = np.array([tree.tree_.value[at] for tree, at in zip(trees, leaves, strict=True)])
    return np.asarray(np.sqrt(votes.var(axis=0, ddof=1).sum(axis=(1, 2))))


def sed(standard_errors: ArrayLike, reference_errors: ArrayLike) -> Floats:
    """The standard error distribution value: the share of the reference at or below each error.

    The reference is the same surrogate's standard errors on an iid sample. Definition 2 of
    "Not All Data Are Created Equal: Lessons From Sampling Theory for Adaptive Machine Learning".
    """
    reference = np.sort(amounts(reference_errors, "reference errors"))
    if not len(reference):
        raise InputError("there are no reference errors to compare with")
    at_most = np.searchsorted(reference, numbers(standard_errors, "standard errors"), side="right")
    return np.asarray(at_most / len(reference))


def surrogate_weights(seds: ArrayLike, initial: int = 0) -> Floats:
    """Weights that sum to 1, for `initial` iid rows (whose SED is 1) and then the chosen ones."""
    values = np.concatenate([np.ones(initial), amounts(seds, "SED values")])
    if len(values) and not values.any():
        raise InputError("every SED value is 0, so no row has any weight")
    return np.asarray(values / values.sum())


def post_stratified_weights(
    strata: Iterable[Any], population: Mapping[Any, float], weights: ArrayLike | None = None
) -> Floats:
    """Rescale `weights` (equal by default) so that each stratum's sum to its `population` size.

    Sizes may be counts or shares. A stratum with no row here cannot be stood for, and is left out.
    """
    names = [as_text(stratum) for stratum in strata]
    given_sizes = amounts(list(population.values()), "population sizes")
    sizes = dict(zip(map(as_text, population), given_sizes, strict=True))
    start = np.ones(len(names)) if weights is None else amounts(weights, "weights")
    same_length(strata=len(names), weights=len(start))
    totals: Counter[str] = Counter()
    for name, weight in zip(names, start, strict=True):
        totals[name] += weight
    for name, total in totals.items():
        if name not in sizes:
            raise InputError(f"the population has no size for the stratum {name!r}")
        if not total:
            raise InputError(f"every weight in the stratum {name!r} is 0")
    return np.asarray(start * np.array([sizes[name] / totals[name] for name in names]))


def shares_by_prediction(predicted: list[str], drawn: Mapping[str, int], weights: Floats) -> Floats:
    """Each purchase's share of the stream, post-stratified on a uniform draw's predictions."""
    # A class that was bought is in the stream, though the draw may have missed it.
    counts = {**drawn, **{name: drawn.get(name) or 0.5 for name in predicted}}
    return post_stratified_weights(predicted, counts, weights) / (sum(counts.values()) or 1)
