"""Seeded data sets, each awkward in one way, at widths that reach every filter."""

from typing import NamedTuple

import numpy as np
import pytest

from confacq_stream.geometry.evaluation import EvaluationSet, radius_cap


class Rows(NamedTuple):
    points: np.ndarray
    labels: np.ndarray

    def take(self, rows):
        return Rows(self.points[rows], self.labels[rows])

    def join(self, other):
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))


def _smooth(rng, count, width):
    """Few true dimensions, so that a projection prunes."""
    return rng.normal(size=(count, 4)) @ rng.normal(size=(4, width)) + rng.normal(
        scale=0.01, size=(count, width)
    )


def _each(rng, count, *choices):
    return rng.choice(choices, size=(count, 1))


SHAPES = {
    "smooth": _smooth,
    "isotropic": lambda rng, n, width: rng.normal(size=(n, width)),
    "ties": lambda rng, n, width: rng.integers(3, size=(n, 5))[:, np.arange(width) % 5],
    "duplicates": lambda rng, n, width: _smooth(rng, 40, width)[rng.integers(40, size=n)],
    "identical": lambda rng, n, width: np.ones((n, width)),
    "constant columns": lambda rng, n, width: _smooth(rng, n, width) * (np.arange(width) % 2) + 7,
    "offset": lambda rng, n, width: _smooth(rng, n, width) + 1e6,
    "far clusters": lambda rng, n, width: _smooth(rng, n, width) + _each(rng, n, -3e3, 0, 3e3),
    "tiny": lambda rng, n, width: _smooth(rng, n, width) * 1e-23,
    "huge": lambda rng, n, width: _smooth(rng, n, width) * _each(rng, n, 1e16, 1e18, 1e19, 1e30),
}
WIDTHS = (1, 6, 35, 100)

every_shape = pytest.mark.parametrize("shape", SHAPES)
every_width = pytest.mark.parametrize("width", WIDTHS)
both_searches = pytest.mark.parametrize("width", [6, 100])


def draw(shape, width, *sizes, classes=3, seed=0):
    """One group of rows for each size. Most labels follow position, as a classifier's would."""
    rng, count = np.random.default_rng(seed), sum(sizes)
    points = np.ascontiguousarray(SHAPES[shape](rng, count, width), np.float32)
    labels = np.argsort(np.argsort(points[:, -1])) * classes // max(count, 1)
    labels = np.where(rng.random(count) < 0.1, rng.integers(classes, size=count), labels)
    rows = Rows(points, labels.astype(np.int32))
    return [rows.take(part) for part in np.split(np.arange(count), np.cumsum(sizes)[:-1])]


def build(rows, train, cap=None):
    return EvaluationSet(*rows, *train, cap or radius_cap(train.points))


def assert_same_table(left, right):
    for name in ("starts", "members", "distances", "labels"):
        np.testing.assert_array_equal(getattr(left, name), getattr(right, name), strict=True)
