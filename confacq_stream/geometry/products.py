"""Radii of wide points, from their or their sketches' dot products with the training rows.

The test is that of `sketches`, so it too only rules pairs out.
"""

from typing import NamedTuple

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Points
from confacq_stream._compiled import kernel
from confacq_stream.geometry.distance import Balls, distance
from confacq_stream.geometry.lanes import LANES, if_equal, lane, load, lowest_bit, smaller, spread
from confacq_stream.geometry.sketches import TINY, Sketcher, padded_products

MOST_TRAIN_ROWS = 8192  # taken at a time
FEWEST_PROJECTED = 2048  # in both sets: finding axes costs as much as such a product
_SKETCH_WIDTH = 96
_TILE = 2**19  # products held at a time by each thread
_LEAST_WORK = 2**24
_PROBE_ROWS = 32
_MOST_TO_MEASURE = 0.03  # of the pairs; past it, the full product is cheaper


class _Train(NamedTuple):
    points: Points
    sketches: Points
    labels: Codes  # these two are padded to whole lanes
    halves: Points


def close_in_by_products(balls: Balls, train: Points, train_labels: Codes) -> None:
    """Shrink each radius to the distance of the nearest training row."""
    sketch = Sketcher(train)
    if (
        min(len(balls.points), len(train)) >= FEWEST_PROJECTED
        and train.shape[1] > 2 * _SKETCH_WIDTH
    ):
        projected, some = Sketcher(train, _SKETCH_WIDTH), slice(MOST_TRAIN_ROWS)
        probe = balls.part(np.arange(0, len(balls.points), 1 + len(balls.points) // _PROBE_ROWS))
        measured = _close_in(probe, projected, train[some], train_labels[some])
        if measured < _MOST_TO_MEASURE * len(probe.points) * len(train[some]):
            sketch = projected
    for first in range(0, len(train), MOST_TRAIN_ROWS):
        rows = slice(first, first + MOST_TRAIN_ROWS)
        _close_in(balls, sketch, train[rows], train_labels[rows])


def _close_in(balls: Balls, sketch: Sketcher, points: Points, labels: Codes) -> int:
    padded, (sketches, halves) = -(-len(points) // LANES) * LANES, sketch(points)
    halves = np.concatenate([halves, np.full(padded - len(points), np.inf, np.float32)])
    train = _Train(points, sketches, np.resize(labels, padded), halves)

    def work(rows: slice) -> int:
        some = balls.part(rows)
        own, own_halves = sketch(some.points)
        return _shrink(some, own_halves, padded_products(own, sketches), train, sketch.error)

    count = len(balls.points)
    share = threads.spans(count, _LEAST_WORK // points.size)[0].stop + 1
    # BLAS copies the training rows for each product, which a few rows would not repay.
    step = min(max(_TILE // len(points), 256), share)
    return sum(threads.each(work, [slice(at, at + step) for at in range(0, count, step)]))


@kernel
def _shrink(balls: Balls, halves: Points, products: Points, train: _Train, error: float) -> int:
    """Returns how many pairs were measured."""
    points, labels, same_radius, other_radius = balls
    rows, _, row_labels, row_halves = train
    far, measured = spread(np.float32(np.inf)), 0
    for i in range(len(points)):
        # A pair's `bound`, plus the point's half, is at most half its squared distance.
        start, label, least_same, least_other = i * products.shape[1], spread(labels[i]), far, far
        for first in range(0, len(rows), LANES):
            bounds, codes = (
                load(row_halves, first) - load(products, start + first),
                load(row_labels, first),
            )
            least_same = smaller(if_equal(codes, label, bounds, far), least_same)
            least_other = smaller(if_equal(codes, label, far, bounds), least_other)
        same_limit = other_limit = np.float32(np.inf)
        for place in range(LANES):
            same_limit = min(same_limit, lane(least_same, place))
            other_limit = min(other_limit, lane(least_other, place))
        same, other = same_radius[i], other_radius[i]
        # The rows with the least bounds go first, so that the radii are nearly right for the rest.
        for is_seeded in False, True:
            if is_seeded:
                same_limit = np.float32(same * same * (0.5 + error) + TINY - halves[i])
                other_limit = np.float32(other * other * (0.5 + error) + TINY - halves[i])
            for first in range(0, len(rows), LANES):
                bounds = load(row_halves, first) - load(products, start + first)
                limits = if_equal(
                    load(row_labels, first), label, spread(same_limit), spread(other_limit)
                )
                # Negated, so that the NaN of an overflow keeps its pair.
                near = ~(bounds > limits) & 0xFFFF
                while near:
                    row, near = min(first + lowest_bit(near), len(rows) - 1), near & (near - 1)
                    measured += 1
                    if row_labels[row] == labels[i]:
                        same = min(same, distance(points, i, rows, row))
                    else:
                        other = min(other, distance(points, i, rows, row))
        same_radius[i], other_radius[i] = same, other
    return measured
