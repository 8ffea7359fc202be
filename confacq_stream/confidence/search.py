"""Which samples fall inside which balls: the one question that radii, CIPs and neighbours ask."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from confacq_stream._arrays import Codes, Indices, Points
from confacq_stream.confidence.distance import Balls
from confacq_stream.confidence.influence import InfluenceTable
from confacq_stream.confidence.product import ProductSearch
from confacq_stream.confidence.tree import BoxTree

WIDEST_TREE = 64
# Early rounds of `close_in` would be all overhead with fewer pairs than this.
_FIRST_ROUND_PAIRS = 2048


class Search:
    """Balls, and an index that filters for them.

    The index is built on first use. It may hold radii that have since shrunk, which costs only
    time, as every pair is checked against the live radius.
    """

    def __init__(self, balls: Balls) -> None:
        self.balls = balls
        self._index: BoxTree | ProductSearch | None = None
        self._stale_rows: int | None = None

    def shrunk(self) -> None:
        """Radii fell. The index follows once enough samples have come to repay the work."""
        self._stale_rows = self._stale_rows or 0

    def refresh(self) -> None:
        """Labels or radii changed in any way."""
        self._stale_rows = None
        if self._index:
            self._index.refresh(self.balls)

    def move(self, balls: Balls, slots: Indices) -> None:
        """These rows were overwritten or appended."""
        self.balls, self._stale_rows = balls, None
        if self._index and not self._index.move(balls, slots):
            self._index = None

    def scan(
        self,
        points: Points,
        labels: Codes,
        own: Indices | None,
        take: Callable[[int, InfluenceTable], None],
    ) -> None:
        """Hand `take` each run of samples, as its first row and its table.

        Runs come one at a time, but in any order and from any thread.
        """
        balls = self.balls
        points, labels = checked(points, labels, balls.points.shape[1])
        left_out = np.full(len(points), -1) if own is None else _plain(own, np.int64)
        if left_out.shape != labels.shape:
            raise ValueError(f"{len(points)} points came with {len(left_out)} own rows")
        if not (len(points) and len(balls.points)):
            starts = np.zeros(len(points) + 1, np.int64)
            take(0, InfluenceTable(starts, np.empty(0, np.int64), np.empty(0), labels.copy()))
            return
        index, lock = self._ready(len(points)), Lock()

        def search(first: int) -> None:
            rows = slice(first, first + index.block_rows)
            for table in index.tables(balls, points[rows], labels[rows], left_out[rows]):
                with lock:
                    take(first, table)
                first += len(table)

        _for_each(search, range(0, len(points), index.block_rows))

    def close_in(
        self, points: Points, labels: Codes, shrink: Callable[[Indices, InfluenceTable], None]
    ) -> None:
        """Find nearest points by letting `shrink(rows, table)` pull the radii in on them.

        Points come shuffled, in rounds that double. Each round then has about as many points inside
        a ball as the ball is meant to hold, so the pairs grow with the logarithm of the points.
        """
        points, labels = checked(points, labels, self.balls.points.shape[1])
        order = np.random.default_rng(0).permutation(len(points))
        start, size = 0, 1 + _FIRST_ROUND_PAIRS // max(len(self.balls.points), 1)

        def take(first: int, table: InfluenceTable) -> None:
            shrink(rows[first:], table)

        while len(rows := order[start : start + size]):
            self.refresh()
            self.scan(points[rows], labels[rows], None, take)
            start = size = start + size
        self.refresh()

    def _ready(self, rows: int) -> BoxTree | ProductSearch:
        if self._stale_rows is not None:
            self._stale_rows += rows
            if 8 * self._stale_rows > len(self.balls.points):
                self.refresh()
        if self._index is None:
            narrow = self.balls.points.shape[1] <= WIDEST_TREE
            self._index = BoxTree(self.balls) if narrow else ProductSearch(self.balls)
        return self._index


def checked(points: Points, labels: Codes, width: int) -> tuple[Points, Codes]:
    """Arrays as the kernels need them. They check no bounds themselves."""
    points, labels = _plain(points, np.float32), _plain(labels, np.int32)
    if labels.ndim != 1 or points.shape != (len(labels), width):
        raise ValueError(f"expected {labels.size} points of width {width}, got {points.shape}")
    return points, labels


def _plain(array: Any, dtype: Any) -> Any:
    # numba would compile every kernel again for a read-only array.
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def _for_each(work: Callable[[int], None], blocks: range) -> None:
    """Share blocks among as many threads as BLAS may use, so `OMP_NUM_THREADS` governs both."""
    threads = 1
    if len(blocks) > 1:
        threads = min((blas["num_threads"] for blas in _blas().info()), default=os.cpu_count() or 1)
    if threads == 1:
        for block in blocks:
            work(block)
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, blocks))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
