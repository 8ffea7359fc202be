"""Finds which samples fall inside which balls, for radii, CIPs and nearest neighbours alike.

A ball is a labelled point with its radii. Cheap filters rule out most pairs of a sample and a
ball, and `distance` measures the rest exactly.
"""

from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Any, TypeAlias

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream.geometry.cells import cell_candidates, sort_into_cells
from confacq_stream.geometry.direct import measure_radii, sum_cips
from confacq_stream.geometry.distance import NARROW, Balls, Queries, keep_inside
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.geometry.products import close_in_by_products
from confacq_stream.geometry.sketches import SKETCH_WIDTH, Sketches, list_marks

# No step holds many more candidate pairs than this, however wide the radii are.
MOST_PAIRS = 2**22
# Sorting samples into cells repays itself only up to this width, and from this many balls.
WIDEST_FOR_CELLS = 12
FEWEST_FOR_CELLS = 2048
_BLOCK_ROWS = 1024
# From this many samples on, it costs next to nothing to catch up with shrunken radii.
_REFRESH_ROWS = 128
# A block with fewer multiplications than this is not worth a thread.
_LEAST_WORK, _LEAST_DIRECT_WORK = 2**26, 2**22
# Early rounds of `close_in` would be all overhead with fewer multiplications than this.
_FIRST_ROUND_WORK = 2**15
# Narrow radii are measured directly while either set has fewer rows than this.
FEWEST_TO_CLOSE_IN = 4096
# Costs for choosing between filtering and measuring every pair. Checking a pair that passed the
# filter takes as long as summing 250 columns, and filtering a sample as long as 4 such checks.
_PAIR_COST, _PAIRS_A_ROW_COSTS = 250, 4
_PROBE_ROWS = 32

Take: TypeAlias = Callable[[Indices, InfluenceTable], None]
Total: TypeAlias = Callable[[InfluenceTable], Floats]


class Search:
    """Balls, and sketches of them that are built on first use.

    The sketches may hold radii that have since shrunk. That costs only time, as every candidate
    is checked against the live radius.
    """

    def __init__(self, balls: Balls) -> None:
        self.balls = balls
        self._sketches: Sketches | None = None

    def refresh(self, rows: Indices | None = None) -> None:
        """The labels or radii of these rows changed; by default, of all."""
        if self._sketches:
            self._sketches.refresh(self.balls, rows)

    def move(self, balls: Balls, slots: Indices) -> None:
        """These rows were overwritten or appended."""
        self.balls = balls
        if self._sketches and not self._sketches.move(balls, slots):
            self._sketches = None

    def scan(self, points: Points, labels: Codes, own: Indices | None, take: Take) -> None:
        """Hand `take` each block of samples, as their rows and their table.

        There is at least one. They come one at a time, but in any order and from any thread.
        """
        balls = self.balls
        count, width = balls.points.shape
        points, labels = checked(points, labels, width)
        left_out = _checked_own(own, len(points))
        if len(points) >= _REFRESH_ROWS:
            self.refresh()
        sketches = self._sketches = self._sketches or Sketches(balls)
        lock = Lock()

        def measure(rows: Indices, block: Points, starts: Indices, members: Indices) -> None:
            codes, distances = labels[rows], np.empty(len(members))
            queries = Queries(block, codes, left_out[rows])
            kept = keep_inside(balls, queries, starts, members, distances)
            with lock:
                take(rows, InfluenceTable(starts, members[:kept], distances[:kept], codes))

        def search_block(rows: Indices) -> None:
            block = points.take(rows, axis=0)
            marks = sketches.mark(balls, block, labels[rows])
            while True:
                starts, members = list_marks(marks, MOST_PAIRS)
                done = len(starts) - 1
                measure(rows[:done], block[:done], starts, members)
                if done == len(rows):
                    return
                rows, block, marks = rows[done:], block[done:], marks[done:]

        def search_cell(rows: Indices) -> None:
            block = points.take(rows, axis=0)
            if found := cell_candidates(sketches.blocks, block, labels[rows[0]], MOST_PAIRS):
                measure(rows, block, *found)
            else:
                search_block(rows)

        fewest = min(_LEAST_WORK // (count * min(width, SKETCH_WIDTH) + 1) + 1, _BLOCK_ROWS)
        if len(points) <= fewest:
            search_block(np.arange(len(points)))
            return
        # Samples of one label meet the same balls, which then stay in the cache.
        rest = np.argsort(labels, kind="stable")
        if count >= FEWEST_FOR_CELLS and width <= WIDEST_FOR_CELLS:
            cells, rest = sort_into_cells(points, labels, rest)
            threads.each(search_cell, cells)
        step = max(fewest, min(-(-len(rest) // threads.count()), _BLOCK_ROWS))
        threads.each(
            search_block, [rest[first : first + step] for first in range(0, len(rest), step)]
        )

    def sums(self, points: Points, labels: Codes, own: Indices | None, total: Total) -> Floats:
        """`total(table)` for each sample. No table is kept."""
        sums = np.empty(len(points))
        self.scan(points, labels, own, lambda rows, table: sums.put(rows, total(table)))
        return sums

    def cips(self, points: Points, labels: Codes, own: Indices | None) -> Floats:
        """Equation 4 for each sample."""
        balls = self.balls
        points, labels = checked(points, labels, balls.points.shape[1])
        if not self._too_dense_to_filter(points, labels):
            return self.sums(points, labels, own, lambda table: table.cips(balls))
        left_out, cips = _checked_own(own, len(points)), np.empty(len(points))

        def sum_block(rows: slice) -> None:
            sum_cips(balls, Queries(points[rows], labels[rows], left_out[rows]), cips[rows])

        step = max(_BLOCK_ROWS, _LEAST_WORK // (balls.points.size + 1))
        threads.each(sum_block, [slice(at, at + step) for at in range(0, len(points), step)])
        return cips

    def _too_dense_to_filter(self, points: Points, labels: Codes) -> bool:
        if points.shape[1] > NARROW or len(points) < _BLOCK_ROWS:
            return False
        break_even = self.balls.points.size / _PAIR_COST - _PAIRS_A_ROW_COSTS
        if break_even < 0:
            return True
        probe, pairs = slice(None, None, len(points) // _PROBE_ROWS), []
        self.scan(points[probe], labels[probe], None, lambda _, t: pairs.append(len(t.members)))
        return sum(pairs) > break_even * len(labels[probe])

    def find_radii(self, train: Points, train_labels: Codes) -> None:
        """Set each radius to the distance of the nearest training row, or to infinity if none.

        The training rows must have been `checked`.
        """
        balls = self.balls
        count, width = balls.points.shape
        if width > NARROW:
            balls.same_radius[:] = balls.other_radius[:] = np.inf
            close_in_by_products(balls, train, train_labels)
            return
        few = min(count, len(train)) < FEWEST_TO_CLOSE_IN
        # While the radii are still wide a filter rules out little, so the first rows go without.
        first = slice(None) if few else _shuffled(len(train))[: FEWEST_TO_CLOSE_IN // 4]
        some = train[first], train_labels[first]
        spans = threads.spans(count, _LEAST_DIRECT_WORK // (some[0].size + 1))
        threads.each(lambda rows: measure_radii(balls.part(rows), *some), spans)
        if not few:
            self.close_in(train, train_labels, lambda _, table: table.shrink(balls), len(some[1]))

    def close_in(self, points: Points, labels: Codes, shrink: Take, done: int = 0) -> None:
        """Find nearest points by letting `shrink(rows, table)` pull the radii in on them.

        Points come shuffled, in rounds that double. Each round then has about as many points inside
        a ball as the ball is meant to hold, so the pairs grow with the logarithm of the points.
        The radii already allow for the first `done` points in that order.
        """
        points, labels = checked(points, labels, self.balls.points.shape[1])
        order = _shuffled(len(points))
        start, size = done, done or 1 + _FIRST_ROUND_WORK // (self.balls.points.size + 256)

        def take(rows: Indices, table: InfluenceTable) -> None:
            shrink(drawn[rows], table)

        while len(drawn := order[start : start + size]):
            self.refresh()
            self.scan(points.take(drawn, axis=0), labels[drawn], None, take)
            start = size = start + size


def checked(points: Points, labels: Codes, width: int) -> tuple[Points, Codes]:
    """Arrays as the kernels need them. They check no bounds themselves."""
    points, labels = _plain(points, np.float32), _plain(labels, np.int32)
    if labels.ndim != 1 or points.shape != (len(labels), width):
        raise ValueError(f"expected {labels.size} points of width {width}, got {points.shape}")
    return points, labels


def _checked_own(own: Indices | None, count: int) -> Indices:
    left_out: Indices = np.full(count, -1) if own is None else _plain(own, np.int64)
    if left_out.shape != (count,):
        raise ValueError(f"{count} points came with {left_out.size} own rows")
    return left_out


def _plain(array: Any, dtype: Any) -> Any:
    # numba would compile every kernel again for a read-only array.
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


@lru_cache(maxsize=1)
def _shuffled(count: int) -> Indices:
    return np.random.default_rng(0).permutation(count)
