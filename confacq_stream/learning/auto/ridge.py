"""Kernel ridge regression on one-hot labels.

The kernel is Cauchy's, 1 / (1 + d² / width). It is as accurate as the Gaussian and Laplace kernels
on the league's data, and needs no exponential, which would take most of a prediction's time.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from confacq_stream._arrays import Points
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.rows import Rows, thinned

# Up to here every row is a centre. Beyond, a fixed number are, so a fit grows only with the rows.
_MOST_EXACT, _INDUCING_POINTS = 2500, 1500
_BLOCK_ROWS = 2048
_MOST_TO_CHOOSE_BY = 600


class Smoothness(NamedTuple):
    width: float = 0.5  # as a multiple of the median squared distance
    ridge: float = 0.03


_CHOICES = (Smoothness(), Smoothness(2, 0.03), Smoothness(0.1, 0.03), Smoothness(0.5, 0.5))


class Ridge:
    def __init__(self, centres: Points, width: Points, coefficients: Points, base: Points) -> None:
        self.arrays = {
            "centres": centres,
            "width": width,
            "coefficients": coefficients,
            "base": base,
        }
        self._centres, self._coefficients = Panels(centres), Panels(coefficients.T)
        self._width, self._base = width, base

    @classmethod
    def fit(cls, rows: Rows, smoothness: Smoothness) -> Self:
        base = np.bincount(rows.codes, rows.weights, rows.classes) / rows.weights.sum()
        base, width = base.astype(np.float32), kernel_width(rows.points, smoothness.width)
        if len(rows.codes) > _MOST_EXACT:
            centres = rows.at_most(_INDUCING_POINTS).points
            return cls(centres, width, _induced(rows, centres, width, smoothness.ridge, base), base)
        system = similarities(Panels(rows.points), rows.points, width)
        system[np.diag_indices(len(system))] += smoothness.ridge / np.minimum(rows.weights, 10)
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        coefficients = cho_solve(factor, rows.one_hot() - base, check_finite=False)
        return cls(rows.points, width, coefficients, base)

    def scores(self, points: Points) -> Points:
        scores = np.empty((len(points), len(self._base)), np.float32)
        for tile in self._centres.tiles(len(points)):
            near = similarities(self._centres, points[tile], self._width)
            scores[tile] = self._coefficients.products(near)
        return scores + self._base


def best_smoothness(rows: Rows) -> Smoothness:
    """By the error of leaving one row out, which has a closed form."""
    rows = rows.at_most(_MOST_TO_CHOOSE_BY)
    centres, targets = Panels(rows.points), rows.one_hot()
    targets -= targets.mean(axis=0)

    def error(choice: Smoothness) -> float:
        system = similarities(centres, rows.points, kernel_width(rows.points, choice.width))
        system[np.diag_indices(len(system))] += choice.ridge
        inverse = cho_solve(cho_factor(system), np.eye(len(system), dtype=np.float32))
        return float(np.square(inverse @ targets / inverse.diagonal()[:, None]).sum())

    return min(_CHOICES, key=error)


def kernel_width(points: Points, multiple: float) -> Points:
    some = thinned(points, 100)
    distances = Panels(some).squared_distances(some)
    apart = distances[distances > 1e-12]
    return np.array(multiple * np.median(apart) if len(apart) else 1, np.float32)


def similarities(centres: Panels, points: Points, width: Points) -> Points:
    shifted = centres.squared_distances(points) + width
    np.divide(width, shifted, out=shifted)
    return shifted


def _induced(rows: Rows, centres: Points, width: Points, ridge: float, base: Points) -> Points:
    """Nyström's method. Its system is too ill-conditioned for single precision."""
    panels = Panels(centres)
    system = ridge * (similarities(panels, centres, width) + 1e-3 * np.eye(len(centres)))
    moments = np.zeros((len(centres), rows.classes))
    for start in range(0, len(rows.codes), _BLOCK_ROWS):
        block = rows.part(slice(start, start + _BLOCK_ROWS))
        roots = np.sqrt(block.weights)[:, None]
        near = similarities(panels, block.points, width) * roots
        system += near.T @ near
        moments += near.T @ ((block.one_hot() - base) * roots)
    return np.asarray(cho_solve(cho_factor(system), moments), np.float32)
