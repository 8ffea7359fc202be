"""A linear map under which rows of one class lie closer together.

It shrinks the directions in which a class varies, as Fisher's discriminant does. It then stretches
those along which a kernel model's predictions change, as in Radhakrishnan and others, "Mechanism
for feature learning in neural networks and backpropagation-free machine learning models".
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from confacq_stream._arrays import Floats, Points
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.ridge import kernel_width, similarities
from confacq_stream.learning.auto.rows import Rows

_MOST_FOR_SPREAD, _MOST_FOR_GRADIENTS = 20_000, 600
# These were the best of a few values tried on the league's data, with other seeds than its own.
_ROWS_A_COLUMN = 6  # at which the labels are trusted as much as the plain distance
_STRETCH, _CROSS_TERMS, _RIDGE = 0.25, 0.7, 0.1


def learnt_map(rows: Rows) -> Points:
    """Rows are multiplied by it. With one label a class it changes nothing."""
    rows, width = rows.at_most(_MOST_FOR_SPREAD), rows.points.shape[1]
    spare = len(rows.codes) - len(np.unique(rows.codes))
    trust = 0.9 * spare / (spare + _ROWS_A_COLUMN * width)
    shrink = _power(trust * _spread_within_classes(rows) + (1 - trust) * np.eye(width), -0.5)
    some = rows.at_most(_MOST_FOR_GRADIENTS)
    changes = _gradient_products(some.at(some.points @ shrink))
    changes = _CROSS_TERMS * changes + (1 - _CROSS_TERMS) * np.diag(changes.diagonal())
    return shrink @ _power(changes, _STRETCH * min(1, 4 * trust))


def _spread_within_classes(rows: Rows) -> Floats:
    members = rows.one_hot()
    means = members.T @ rows.points / np.maximum(members.sum(axis=0), 1)[:, None]
    offsets = (rows.points - means[rows.codes]).astype(np.float64)
    return _of_mean_one(offsets.T @ offsets)


def _gradient_products(rows: Rows) -> Floats:
    """The sum of g gᵀ over the rows and classes, where g is the gradient of a class's score.

    At row i, g is Σⱼ slopes[i, j] · coefficients[j] · (xⱼ − xᵢ). Expanding the product gives a
    matrix over pairs of rows, so the gradients themselves are never formed.
    """
    system = similarities(Panels(rows.points), rows.points, kernel_width(rows.points, 1))
    slopes, diagonal = system * system, np.diag_indices(len(system))
    slopes[diagonal], system[diagonal] = 0, 1 + _RIDGE
    targets = rows.one_hot()
    coefficients = cho_solve(cho_factor(system), targets - targets.mean(axis=0))
    sums = slopes @ coefficients
    mixed = slopes * (sums @ coefficients.T)
    pairs = (slopes.T @ slopes) * (coefficients @ coefficients.T) - mixed - mixed.T
    pairs[diagonal] += np.square(sums).sum(axis=1)
    points = rows.points - rows.points.mean(axis=0, dtype=np.float64)
    return _of_mean_one(points.T @ pairs @ points)


def _of_mean_one(matrix: Floats) -> Floats:
    """Scaled so that its eigenvalues average 1."""
    mean = matrix.trace() / len(matrix)
    return np.asarray(matrix / mean) if mean > 0 else np.eye(len(matrix))


def _power(matrix: Floats, exponent: float) -> Points:
    sizes, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * np.maximum(sizes, 1e-4) ** exponent @ axes.T, np.float32)
