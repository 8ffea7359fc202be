"""The few directions that hold most of the spread of wide data."""

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._compiled import vector_kernel
from confacq_stream.geometry.lanes import LANES, load, spread, total

_SAMPLE_ROWS = 1024
_POWER_STEPS = 2
_TILE_ROWS = 64


def principal_axes(points: Points, count: int) -> Points:
    """Up to `count` orthonormal rows, widest spread first, estimated from a sample of points."""
    sample = _sample(points)
    return leading_axes(sample - sample.mean(axis=0) if len(sample) else sample, count)


def leading_axes(points: Points, count: int) -> Points:
    """Like `principal_axes`, but about the origin rather than the mean."""
    sample = _sample(points).astype(np.float64)
    width = sample.shape[1]
    basis = np.random.default_rng(0).standard_normal((width, min(count + 8, width)))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    projected = sample @ basis
    rotation = np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :count]
    return np.ascontiguousarray((basis @ rotation).T, np.float32)


def _sample(points: Points) -> Points:
    return points[:: max(1, -(-len(points) // _SAMPLE_ROWS))]


def project(points: Points, axes: Points) -> Points:
    """Not a BLAS product, which would round differently for one row and for many."""
    if not len(axes):
        return points
    return _project(np.ascontiguousarray(points), np.ascontiguousarray(axes))


@vector_kernel
def _project(points: Points, axes: Points) -> Points:
    coordinates = np.empty((len(points), len(axes)), np.float32)
    for start in range(0, len(points), _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        for first in range(0, len(axes), 4):
            _project_on_four(points[tile], axes, first, coordinates[tile])
    return coordinates


@vector_kernel
def _project_on_four(points: Points, axes: Points, a: int, coordinates: Points) -> None:
    """Four axes share each load of a point, and stay in the cache. The last may repeat."""
    width, last = points.shape[1], len(axes) - 1
    whole = width - width % LANES
    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
    for row in range(len(points)):
        on_a = on_b = on_c = on_d = spread(np.float32(0))
        for k in range(0, whole, LANES):
            part = load(points, row * width + k)
            on_a = on_a + part * load(axes, a * width + k)
            on_b = on_b + part * load(axes, b * width + k)
            on_c = on_c + part * load(axes, c * width + k)
            on_d = on_d + part * load(axes, d * width + k)
        for axis, sums in (a, on_a), (b, on_b), (c, on_c), (d, on_d):
            coordinate = total(sums)
            for k in range(whole, width):
                coordinate += points[row, k] * axes[axis, k]
            coordinates[row, axis] = coordinate
