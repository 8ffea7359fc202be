"""The general filter: dot products in float32 rule out nearly every pair.

`|a - b| < r` means `a·b > (|a|² + |b|² - r²) / 2`. A narrow point is its own sketch. A wide point's
sketch is its projection on a few axes, then the length of what is left over; the product of two
sketches is at least that of the points, so the same test holds. Every rounding errs toward keeping
a pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Indices, Points, with_room
from confacq_stream._compiled import kernel, vector_kernel
from confacq_stream.geometry.coarse import Coarse, Marks, Span, thin_marks
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.lanes import (
    LANES,
    aligned_zeros,
    count_bits,
    if_equal,
    load,
    lowest_bit,
    spread,
)
from confacq_stream.geometry.projection import leading_axes

SKETCH_WIDTH = 64
# With fewer balls than this, projecting a sample costs too much of the full product.
FEWEST_PROJECTED = 512
# Pairs handled together, so that their wide rows are read again from the cache.
_TILE = 2**18
# BLAS copies the samples for each product, so products cover more at a time.
_TILES_A_PRODUCT = 8
_LEAST_ROWS = 1024  # for a thread
# Axes are found afresh once the balls have been replaced this many times over.
_MOVES_A_ROW = 2
# Squares outside this range would underflow or overflow float32 sums.
TINY, _HUGE = 1e-33, 1e36
# The planes of a block's terms: r² for each kind of sample, and |b|² / 2.
_SAME, _OTHER, _HALF = range(3)


class Blocks(NamedTuple):
    """The balls' sketches, labels and terms, sixteen balls to a block."""

    lanes: Points
    labels: Codes
    terms: Points

    @classmethod
    def blank(cls, balls: int, width: int) -> "Blocks":
        count = -(-balls // 64) * 4
        lanes, terms = aligned_zeros((count, width, LANES)), aligned_zeros((count, 3, LANES))
        terms[:, :_HALF] = -np.inf
        return cls(lanes, np.zeros((count, LANES), np.int32), terms)


class _Marking(NamedTuple):
    halves: Points
    labels: Codes
    marks: NDArray[np.uint16]  # one for each sample and block


class Sketcher:
    """Projects on the leading axes of some points if `width` is given, and else leaves them be."""

    def __init__(self, points: Points, width: int | None = None) -> None:
        # The most that float32 can move a sum of this width, or a sketch, as a share of its size.
        self.error = (points.shape[1] + 4) * 2.0**-24
        self.projects = width is not None
        if width is not None:
            self._axes = leading_axes(points, min(width, points.shape[1] // 3) - 1)
            self.error *= width**0.5

    def __call__(self, points: Points) -> tuple[Points, Points]:
        """Sketches, and half of each point's squared length."""
        halves = np.empty(len(points), np.float32)
        if not self.projects:
            _measure_lengths(points, self.error, points[:0], halves)
            return points, halves
        sketches = np.empty((len(points), len(self._axes) + 1), np.float32)

        def work(rows: slice) -> None:
            with np.errstate(all="ignore"):
                np.matmul(points[rows], self._axes.T, out=sketches[rows, :-1])
            _measure_lengths(points[rows], self.error, sketches[rows], halves[rows])

        threads.each(work, threads.spans(len(points), _LEAST_ROWS))
        return sketches, halves


class Sketches:
    """Narrow balls are held in lanes. Projected ones are held in rows, for BLAS."""

    def __init__(self, balls: Balls) -> None:
        count, width = balls.points.shape
        projects = count >= FEWEST_PROJECTED and width > SKETCH_WIDTH
        self._sketch = Sketcher(balls.points, SKETCH_WIDTH if projects else None)
        self._moves_left = _MOVES_A_ROW * count
        self.blocks = Blocks.blank(count, 0 if projects else width)
        sketches, halves = self._sketch(balls.points)
        if projects:
            self._rows, self._coarse = sketches, Coarse.of(balls.points)
        _place(np.arange(count), sketches, halves, self.blocks)
        self.refresh(balls, None)

    def move(self, balls: Balls, slots: Indices) -> bool:
        """Follow rows that were overwritten or appended. False asks for new axes instead."""
        self._moves_left -= len(slots)
        if self._moves_left < 0:
            return False
        if len(balls.points) > (old := self.blocks).labels.size:
            self.blocks = Blocks.blank(len(balls.points), old.lanes.shape[1])
            for longer, held in zip(self.blocks, old, strict=True):
                longer[: len(held)] = held
        sketches, halves = self._sketch(points := balls.points[slots])
        _place(slots, sketches, halves, self.blocks)
        if self._sketch.projects:
            self._coarse = Coarse._make(with_room(part, len(balls.points)) for part in self._coarse)
            self._rows = with_room(self._rows, len(balls.points))
            self._coarse.steps[slots], self._coarse.facts[slots] = Coarse.of(points)
            self._rows[slots] = sketches
        self.refresh(balls, slots)
        return True

    def refresh(self, balls: Balls, rows: Indices | None) -> None:
        rows = np.arange(len(balls.points)) if rows is None else rows
        _set_reaches(rows, balls, self._sketch.error, self.blocks)

    def mark(self, balls: Balls, points: Points, labels: Codes) -> Marks:
        """The balls that may hold each sample."""
        (sketches, halves), count = self._sketch(points), len(balls.points)
        marks = np.zeros((len(points), len(self.blocks.labels) // 4), np.int64)
        marking = _Marking(halves, labels, marks.view(np.uint16))
        if not self._sketch.projects:
            _mark(sketches, self.blocks, (0, -(-count // LANES)), marking)
            return marks
        coarse, words = Coarse.of(points), _TILE // 64 // (len(points) + 1) + 1
        first, prunes = 0, True
        while first < marks.shape[1]:
            stop = min(first + words * (1 if prunes else _TILES_A_PRODUCT), marks.shape[1])
            left, right = (sketches, self._rows[:count]) if prunes else (points, balls.points)
            products = padded_products(left, right[64 * first : 64 * stop])
            _mark_products(products, self.blocks, (4 * first, 4 * stop), marking)
            if prunes and not thin_marks(balls, self._coarse, coarse, labels, (first, stop), marks):
                prunes = False
            else:
                first = stop
        return marks


def padded_products(points: Points, centres: Points) -> Points:
    """Every dot product, each row padded to whole words."""
    products = np.empty((len(points), -(-len(centres) // 64) * 64), np.float32)
    products[:, len(centres) :] = 0
    with np.errstate(all="ignore"):
        np.matmul(points, centres.T, out=products[:, : len(centres)])
    return products


@vector_kernel
def _measure_lengths(points: Points, error: float, sketches: Points, halves: Points) -> None:
    for i in range(len(points)):
        squared = 0.0
        for k in range(points.shape[1]):
            squared += np.float64(points[i, k]) * points[i, k]
        halves[i] = squared * (0.5 - 2 * error) - TINY if squared < _HUGE else -np.inf
        if len(sketches):
            left_over = squared * (1 + 3 * error)
            for k in range(sketches.shape[1] - 1):
                left_over -= np.float64(sketches[i, k]) * sketches[i, k]
            sketches[i, -1] = np.sqrt(left_over)


@kernel
def _place(rows: Indices, sketches: Points, halves: Points, blocks: Blocks) -> None:
    lanes, _, terms = blocks
    for i in range(len(rows)):
        block, lane = rows[i] // LANES, rows[i] % LANES
        terms[block, _HALF, lane] = halves[i]
        for k in range(lanes.shape[1]):
            lanes[block, k, lane] = sketches[i, k]


@kernel
def _set_reaches(rows: Indices, balls: Balls, error: float, blocks: Blocks) -> None:
    (_, labels, same_radius, other_radius), (_, lane_labels, terms) = balls, blocks
    for row in rows:
        block, lane = row // LANES, row % LANES
        lane_labels[block, lane] = labels[row]
        same, other = same_radius[row], other_radius[row]
        terms[block, _SAME, lane] = same * same * (1 + 2 * error) + TINY
        terms[block, _OTHER, lane] = other * other * (1 + 2 * error) + TINY


@vector_kernel
def _floors(terms: Points, block: int):  # type: ignore[no-untyped-def]
    """`(|b|² - r²) / 2` of a block's balls, for samples of their label and for the rest."""
    half, factor = load(terms, (3 * block + _HALF) * LANES), spread(np.float32(0.5))
    same = half - factor * load(terms, (3 * block + _SAME) * LANES)
    return same, half - factor * load(terms, (3 * block + _OTHER) * LANES)


@vector_kernel
def _mark(sketches: Points, blocks: Blocks, span: Span, marking: _Marking) -> None:
    """Mark pairs by their sketches. Six samples share each load; the last may repeat.

    Six sums keep the multipliers busy and still fit the registers of AVX2 and Arm.
    Comparisons are negated, so that the NaN of an overflow keeps its pair.
    """
    (lanes, lane_labels, terms), (first, stop), (halves, labels, marks) = blocks, span, marking
    width, last = sketches.shape[1], len(sketches) - 1
    for a in range(0, len(sketches), 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        for block in range(first, stop):
            with_a = with_b = with_c = with_d = with_e = with_f = spread(np.float32(0))
            for k in range(width):
                balls = load(lanes, (block * width + k) * LANES)
                with_a = with_a + balls * spread(sketches[a, k])
                with_b = with_b + balls * spread(sketches[b, k])
                with_c = with_c + balls * spread(sketches[c, k])
                with_d = with_d + balls * spread(sketches[d, k])
                with_e = with_e + balls * spread(sketches[e, k])
                with_f = with_f + balls * spread(sketches[f, k])
            codes, (same, other) = load(lane_labels, block * LANES), _floors(terms, block)
            sums = (a, with_a), (b, with_b), (c, with_c), (d, with_d), (e, with_e), (f, with_f)
            for i, products in sums:
                floor = if_equal(codes, spread(labels[i]), same, other) + spread(halves[i])
                marks[i, block] = ~(floor > products)


@vector_kernel
def _mark_products(products: Points, blocks: Blocks, span: Span, marking: _Marking) -> None:
    """Like `_mark`, from the products of the whole points."""
    (_, lane_labels, terms), (first, stop), (halves, labels, marks) = blocks, span, marking
    for i in range(len(products)):
        for block in range(first, stop):
            codes, (same, other) = load(lane_labels, block * LANES), _floors(terms, block)
            floor = if_equal(codes, spread(labels[i]), same, other) + spread(halves[i])
            place = i * products.shape[1] + (block - first) * LANES
            marks[i, block] = ~(floor > load(products, place))


@kernel
def list_marks(marks: Marks, most: int) -> tuple[Indices, Indices]:
    """`(starts, members)` of the first samples, stopping once they have `most` marks."""
    count = samples = 0
    while samples < len(marks) and count < most:
        for bits in marks[samples]:
            count += count_bits(bits)
        samples += 1
    starts, members = np.empty(samples + 1, np.int64), np.empty(count, np.int64)
    count = starts[0] = 0
    for i in range(samples):
        for word in range(marks.shape[1]):
            bits = marks[i, word]
            while bits:
                members[count] = 64 * word + lowest_bit(bits)
                count, bits = count + 1, bits & (bits - 1)
        starts[i + 1] = count
    return starts, members
