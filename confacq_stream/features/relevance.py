"""How much each column says about the labels, beside a shuffled copy that says nothing."""

import math

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream.features.space import FeatureSpace
from confacq_stream.geometry.projection import principal_axes, project
from confacq_stream.geometry.random_trees import grow_tree

FEWEST_LABELS = 30  # with fewer, no column stands out from its copy
_FEWEST_A_CLASS = 3.5  # on average, so that a fold still has two of a class
_MOST_ROWS, _MOST_CELLS = 1000, 200_000  # these bound the time of a fit
_TREES, _FOLDS, _VECTOR_AXES = 40, 3, 8
_SURE = 0.5  # standard errors. It is lenient, as the folds' weights have fewer labels to go by.
# Never zero, so that rows which differ only in such a column are not taken for copies.
LEAST_WEIGHT = 0.05
_BESIDE_A_VECTOR = 0.1  # the other columns' share of the spread, until the labels say otherwise


def column_weights(space: FeatureSpace, points: Points, codes: Codes, seed: int) -> Floats:
    """A weight for each of the space's `measured` columns. An embedded one counts as one.

    Weights from few labels can be worse than none, so they must prove themselves on rows that
    they were not learnt from: such a row's own class has to come sooner among its neighbours.
    """
    usual, owners = _usual_weights(space), space.owners
    if len(codes) < FEWEST_LABELS or len(usual) < 2:
        return usual
    most = min(_MOST_ROWS, max(_MOST_CELLS // points.shape[1], 5 * FEWEST_LABELS))
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(codes))[:most]
    points, codes = points[rows], codes[rows]
    if not 2 <= len(np.unique(codes)) <= len(codes) / _FEWEST_A_CLASS:
        return usual
    learnt = _learnt_weights(space, points, codes, rng)
    if not space.embedded and learnt.min() > LEAST_WEIGHT:
        return usual
    leads, folds = np.empty(len(codes)), np.arange(len(codes)) % _FOLDS
    for fold in range(_FOLDS):
        held, rest = np.flatnonzero(folds == fold), folds != fold
        tried = _learnt_weights(space, points[rest], codes[rest], rng)
        leads[held] = _nearness(points * tried[owners], codes, held)
        leads[held] -= _nearness(points * usual[owners], codes, held)
    return learnt if leads.mean() > _SURE * leads.std() / np.sqrt(len(leads)) else usual


def _usual_weights(space: FeatureSpace) -> Floats:
    """A vector has length 1, so a few standardised numbers beside it would swamp it."""
    weights = np.ones(len(space.measured))
    if space.embedded and space.plain:
        weights[: len(space.plain)] = np.sqrt(_BESIDE_A_VECTOR / len(space.plain))
    return weights


def _learnt_weights(
    space: FeatureSpace, points: Points, codes: Codes, rng: np.random.Generator
) -> Floats:
    columns, owners = _narrowed(space, points)
    shuffled = np.empty_like(columns)
    for owner in range(len(space.measured)):
        shuffled[:, owners == owner] = rng.permutation(columns[:, owners == owner])
    real, copies = _importances(np.hstack([columns, shuffled]), codes, rng).reshape(2, -1)
    # Chance gives a column of several numbers, such as its categories, what its own copy got. For
    # a single number the mean of all such copies is steadier. Only what is clearly more counts.
    varies, sizes = columns.std(axis=0) > 0, np.bincount(owners)
    if not varies.any():
        return _usual_weights(space)
    by_chance = np.where(sizes > 1, np.bincount(owners, copies), copies[varies].mean())
    slack = np.percentile(copies[varies], 90) - copies[varies].mean()
    excess = np.maximum(np.bincount(owners, real) - by_chance - slack, 0)
    if not excess.any():
        return _usual_weights(space)
    weights: Floats = np.sqrt(excess / excess.max())
    return np.maximum(weights, LEAST_WEIGHT)


def _importances(points: Points, codes: Codes, rng: np.random.Generator) -> Floats:
    """The impurity that extra trees take away by each column."""
    classes, dense = np.unique(codes, return_inverse=True)
    rows = np.ascontiguousarray(points, np.float32), dense.astype(np.int32), np.ones(len(codes))
    tried, seeds = math.isqrt(points.shape[1]), rng.integers(2**31, size=_TREES)
    return np.asarray(sum(grow_tree(*rows, len(classes), tried, seed)[-1] for seed in seeds))


def _narrowed(space: FeatureSpace, points: Points) -> tuple[Points, Indices]:
    """Each vector is cut to its widest axes, which trees can judge from few labels."""
    plain = space.encoding.width
    parts, owners = [points[:, :plain]], list(space.owners[:plain])
    for owner in range(len(space.plain), len(space.measured)):
        vectors = points[:, space.owners == owner]
        parts.append(project(vectors, principal_axes(vectors, _VECTOR_AXES)))
        owners += [owner] * parts[-1].shape[1]
    return np.hstack(parts), np.array(owners)


def _nearness(points: Floats, codes: Codes, rows: Indices) -> Floats:
    """For each row, one over the rank of its nearest neighbour of the same class."""
    from scipy.spatial.distance import cdist

    distances = cdist(points[rows], points, "sqeuclidean")
    distances[np.arange(len(rows)), rows] = np.inf
    alike = codes[rows, None] == codes
    nearest = np.where(alike, distances, np.inf).min(axis=1, keepdims=True)
    nearness: Floats = 1 / (1 + ((distances <= nearest) & ~alike).sum(axis=1))
    return nearness
