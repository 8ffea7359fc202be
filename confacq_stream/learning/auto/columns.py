"""Finds the columns of a table that have nothing to do with the labels.

Thirty columns of noise leave a kernel on `letter` with half its accuracy. A column stays if its
values, or their spread, differ between the classes. A few labels miss many a weak column, so it
also stays if it varies with one that does, which the unlabelled rows can show.
"""

import numpy as np
from scipy.special import fdtrc, ndtri

from confacq_stream._arrays import Floats, Mask, Points
from confacq_stream.learning.auto.rows import Rows, thinned

_LEVEL = 0.01  # the chance that either test keeps a given column of noise
_MOST_LABELLED, _MOST_UNLABELLED = 4000, 1000


def relevant_columns(rows: Rows, unlabelled: Points) -> Mask:
    rows = rows.at_most(_MOST_LABELLED)
    tells = _differs_by_class(rows)
    if tells.all() or not tells.any():
        return tells
    sample = [thinned(points, _MOST_UNLABELLED) for points in (rows.points, unlabelled)]
    return tells | _varies_with(np.concatenate(sample), tells)


def _differs_by_class(rows: Rows) -> Mask:
    """An analysis of variance on ranks, so that outliers do not decide it."""
    members = rows.one_hot()
    members = members[:, members.any(axis=0)]
    count, classes = members.shape
    if classes < 2 or count <= classes:
        return np.zeros(rows.points.shape[1], np.bool_)
    between = ((members.T @ _place_and_spread(rows.points)) ** 2).T @ (1 / members.sum(axis=0))
    ratio = between / np.maximum(1 - between, 1e-12) * (count - classes) / (classes - 1)
    differs = fdtrc(classes - 1, count - classes, ratio) < _LEVEL / 2
    return np.asarray(differs.reshape(2, -1).any(axis=0))


def _varies_with(points: Points, tells: Mask) -> Mask:
    ranks = _place_and_spread(points)
    correlations = ranks[:, np.tile(tells, 2)].T @ ranks
    limit = -ndtri(_LEVEL / (4 * len(correlations))) / np.sqrt(len(points))
    return np.asarray((np.abs(correlations) > limit).reshape(-1, len(tells)).any(axis=0))


def _place_and_spread(points: Points) -> Floats:
    """Each column's ranks, then their distances from the middle; centred, and of length 1."""
    ranks = np.empty(points.shape[::-1])
    for column, into in zip(points.T, ranks, strict=True):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        into[:] = (2 * counts.cumsum() - counts - len(column))[places]
    both = np.concatenate([ranks, np.abs(ranks)]).T
    both -= both.mean(axis=0)
    return np.asarray(both / np.maximum(np.linalg.norm(both, axis=0), 1e-9))
