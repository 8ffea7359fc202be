"""The search for wide data: matrix products rule out nearly every pair.

A point's sketch is its projection on a few axes, followed by the length of what is left over. The
product of two sketches is at least the product of the points, so it bounds their distance from
below. Where that prunes too little, the points stand in for their own sketches.
"""

from collections.abc import Iterator

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.confidence.distance import Balls, distance
from confacq_stream.confidence.influence import InfluenceTable
from confacq_stream.confidence.lanes import LANES, if_equal, load, lowest_bit, spread
from confacq_stream.confidence.projection import leading_axes

_SKETCH_WIDTH = 64
# With fewer rows than this, projecting a sample costs too much of the full product.
_FEWEST_PROJECTED = 512
# One product's cells: a megabyte, so that it is read back from the cache.
_TILE = 2**18
# Past this share of survivors, measuring them costs more than the full product.
_MOST_SURVIVORS = 1 / 6
# Squared lengths outside this range would underflow or overflow float32 products.
_TINY, _HUGE = 1e-30, 1e36


class ProductSearch:
    def __init__(self, balls: Balls) -> None:
        count, width = balls.points.shape
        self.block_rows = min(512, max(64, 2**23 // max(count, 1)))
        self._axes = None
        if count >= _FEWEST_PROJECTED:
            self._axes = leading_axes(balls.points, min(_SKETCH_WIDTH, width // 3) - 1)
        # The most that rounding can move a sketch, as a share of its point's length.
        self._error = _SKETCH_WIDTH**0.5 * (width + 2) * 2.0**-24
        self._moves_left = count
        self._sketches, self._halves = self._sketch(balls.points)
        self.refresh(balls)

    def move(self, balls: Balls, slots: Indices) -> bool:
        """Follow rows that were overwritten or appended. False asks for new axes instead."""
        self._moves_left -= len(slots)
        if self._moves_left < 0:
            return False
        sketches, halves = self._sketch(balls.points[slots])
        if len(balls.points) > len(self._halves):
            self._sketches = np.resize(self._sketches, (len(balls.points), sketches.shape[1]))
            self._halves = np.resize(self._halves, len(balls.points))
        self._sketches[slots], self._halves[slots] = sketches, halves
        self.refresh(balls)
        return True

    def refresh(self, balls: Balls) -> None:
        """Take up new labels and radii.

        `|a - b| < r` means `a·b > |a|²/2 + (|b|² - r²)/2`. The last term is a ball's floor.
        """
        count = len(balls.points)
        self._labels = np.zeros(count + LANES, np.int32)
        self._labels[:count] = balls.labels
        self._floors = np.zeros((2, count + LANES), np.float32)
        radii = np.minimum((balls.same_radius, balls.other_radius), 2 * _HUGE**0.5)
        self._floors[:, :count] = self._halves - radii * radii / 2

    def tables(
        self, balls: Balls, points: Points, labels: Codes, own: Indices
    ) -> Iterator[InfluenceTable]:
        """The pairs of up to `block_rows` samples."""
        sketches, halves = self._sketch(points)
        step = min(len(balls.points), _TILE // len(points))
        cells = len(points) * step
        products = np.empty(cells + LANES, np.float32)
        samples, members = np.empty(cells, np.int64), np.empty(cells, np.int64)
        distances = np.empty(cells)

        def survivors(left: Points, right: Points, first: int, share: float) -> int:
            tile = products[: len(left) * len(right)].reshape(len(left), len(right))
            with np.errstate(all="ignore"):
                np.matmul(left, right.T, out=tile)
            room = samples[: int(tile.size * share)]
            return _sift(tile, halves, labels, first, self._labels, self._floors, room, members)

        parts, projected = [], self._axes is not None
        for first in range(0, len(balls.points), step):
            rows = slice(first, first + step)
            if projected:
                count = survivors(sketches, self._sketches[rows], first, _MOST_SURVIVORS)
                projected = count >= 0
            if not projected:
                count = survivors(points, balls.points[rows], first, 1)
            count = _measure(*balls, points, labels, own, samples[:count], members, distances)
            parts.append([found[:count].copy() for found in (samples, members, distances)])
        samples, members, distances = parts[0]
        if len(parts) > 1:
            samples, members, distances = map(np.concatenate, zip(*parts, strict=True))
            del parts
            order = np.argsort(samples, kind="stable")
            samples, members, distances = samples[order], members[order], distances[order]
        starts = np.searchsorted(samples, np.arange(len(points) + 1))
        yield InfluenceTable(starts, members, distances, labels.copy())

    def _sketch(self, points: Points) -> tuple[Points, Points]:
        """Sketches, and half of each squared length. Both err toward keeping a pair."""
        width = 0 if self._axes is None else len(self._axes)
        sketches = np.empty((len(points), width + 1), np.float32)
        if self._axes is not None:
            with np.errstate(all="ignore"):
                np.matmul(points, self._axes.T, out=sketches[:, :-1])
        halves = np.empty(len(points), np.float32)
        _finish_sketches(points, self._error, sketches, halves)
        return sketches, halves


@kernel
def _finish_sketches(points: Points, error: float, sketches: Points, halves: Points) -> None:
    origin = np.zeros((1, points.shape[1]), np.float32)
    for i in range(len(points)):
        length = distance(points, i, origin, np.int64(0))
        squared = length * length
        left_over = squared * (1 + 3 * error)
        for k in range(sketches.shape[1] - 1):
            left_over -= np.float64(sketches[i, k]) * sketches[i, k]
        sketches[i, -1] = np.sqrt(left_over)
        halves[i] = squared * (0.5 - 2 * error) - _TINY if squared < _HUGE else -np.inf


@kernel
def _sift(
    products: Points,
    halves: Points,
    labels: Codes,
    first: int,
    ball_labels: Codes,
    floors: Points,
    samples: Indices,
    members: Indices,
) -> int:
    """List the pairs that a tile cannot rule out, and count them; -1 if `samples` is too short.

    Loads run up to a vector past a row's end, so the arrays they read are padded.
    """
    width, count = products.shape[1], 0
    for i in range(len(products)):
        half, label = spread(halves[i]), spread(labels[i])
        for column in range(0, width, LANES):
            row = first + column
            same, other = load(floors, row), load(floors, floors.shape[1] + row)
            floor = if_equal(load(ball_labels, row), label, same, other) + half
            # Negated, so that the NaN of an overflow keeps its pair.
            kept = ~(floor > load(products, i * width + column)) & (1 << LANES) - 1
            while kept and column + lowest_bit(kept) < width:
                if count == len(samples):
                    return -1
                samples[count], members[count] = i, row + lowest_bit(kept)
                count += 1
                kept &= kept - 1
    return count


@kernel
def _measure(
    centres: Points,
    centre_labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
    points: Points,
    labels: Codes,
    own: Indices,
    samples: Indices,
    members: Indices,
    distances: Floats,
) -> int:
    """Move the pairs that are truly inside a radius to the front, and count them."""
    count = 0
    for pair in range(len(samples)):
        i, row = samples[pair], members[pair]
        samples[count], members[count] = i, row
        distances[count] = distance(points, i, centres, row)
        radius = same_radius[row] if centre_labels[row] == labels[i] else other_radius[row]
        count += (distances[count] < radius) & (row != own[i])
    return count
