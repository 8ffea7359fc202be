"""The few directions that hold most of the spread of wide data."""

import numpy as np

from confacq_stream._arrays import Points

_SAMPLE_ROWS = 1024
_POWER_STEPS = 2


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
