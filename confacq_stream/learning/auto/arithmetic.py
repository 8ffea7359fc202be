"""Products, distances and neighbours in which a row's result never depends on the rows beside it.

BLAS rounds one row differently from many, and a purchase would then depend on how the stream was
batched. So fits may use BLAS, but predictions use these.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from confacq_stream import _threads as threads
from confacq_stream._arrays import Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.geometry.lanes import (
    LANES,
    aligned_zeros,
    count_bits,
    lane,
    load,
    lowest_bit,
    smaller,
    spread,
)

_TILE = 2**17  # results held at a time, so that they stay in the processor's cache


class Panels:
    """Vectors laid out so that a row meets sixteen of them at once."""

    def __init__(self, vectors: Points) -> None:
        self.count, width = vectors.shape
        blocks = -(-self.count // LANES)
        padded = np.zeros((blocks * LANES, width), np.float32)
        padded[: self.count] = vectors
        self._blocks = aligned_zeros((blocks, width, LANES))
        self._blocks[:] = padded.reshape(blocks, LANES, width).transpose(0, 2, 1)

    def products(self, rows: Points) -> Points:
        return self._meet(rows, False)[:, : self.count]

    def squared_distances(self, rows: Points) -> Points:
        return self._meet(rows, True)[:, : self.count]

    def nearest(self, rows: Points, count: int) -> tuple[Indices, Points]:
        """Each row's nearest vectors and its squared distances to them, nearest first."""
        shape = len(rows), min(count, self.count)
        places, distances = np.zeros(shape, np.int64), np.full(shape, np.inf, np.float32)

        def search(tile: slice) -> None:
            _keep_least(self._meet(rows[tile], True), self.count, places[tile], distances[tile])

        threads.each(search, list(self.tiles(len(rows))))
        return places, distances

    def tiles(self, rows: int) -> Iterator[slice]:
        step = max(16, _TILE // max(1, self.count) // 4 * 4)
        return (slice(start, start + step) for start in range(0, rows, step))

    def _meet(self, rows: Points, differences: bool) -> Points:
        results = np.empty((len(rows), len(self._blocks) * LANES), np.float32)
        _meet(np.require(rows, np.float32, ["C", "W"]), self._blocks, differences, results)
        return results


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """The opposite of `load`."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        first = builder.gep(context.make_array(array)(context, builder, given[0]).data, [given[1]])
        builder.store(given[2], builder.bitcast(first, given[2].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), emit


@kernel
def _meet(rows: Points, blocks: Points, differences: bool, results: Points) -> None:
    """Four rows go together, to keep the processor busy. The last is repeated to make up four."""
    width, last, stride = blocks.shape[1], len(rows) - 1, results.shape[1]
    for block in range(len(blocks)):
        for a in range(0, len(rows), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a = sum_b = sum_c = sum_d = spread(np.float32(0))
            for column in range(width):
                theirs = load(blocks, (block * width + column) * LANES)
                of_a, of_b = spread(rows[a, column]), spread(rows[b, column])
                of_c, of_d = spread(rows[c, column]), spread(rows[d, column])
                if differences:
                    sum_a = sum_a + (of_a - theirs) * (of_a - theirs)
                    sum_b = sum_b + (of_b - theirs) * (of_b - theirs)
                    sum_c = sum_c + (of_c - theirs) * (of_c - theirs)
                    sum_d = sum_d + (of_d - theirs) * (of_d - theirs)
                else:
                    sum_a, sum_b = sum_a + of_a * theirs, sum_b + of_b * theirs
                    sum_c, sum_d = sum_c + of_c * theirs, sum_d + of_d * theirs
            _store(results, a * stride + block * LANES, sum_a)
            _store(results, b * stride + block * LANES, sum_b)
            _store(results, c * stride + block * LANES, sum_c)
            _store(results, d * stride + block * LANES, sum_d)


@kernel
def _keep_least(distances: Points, count: int, places: Indices, least: Points) -> None:
    last = least.shape[1] - 1
    for row in range(len(distances)):
        # Each lane's least is a different vector's, which bounds the search before it starts.
        start, lows = row * distances.shape[1], spread(np.float32(np.inf))
        for first in range(0, count - LANES + 1, LANES):
            lows = smaller(lows, load(distances, start + first))
        bound = np.float32(np.inf)
        for place in range(LANES):
            if count_bits(lows <= spread(lane(lows, place))) > last:
                bound = min(bound, lane(lows, place))
        for first in range(0, count, LANES):
            near = load(distances, start + first) <= spread(bound)
            while near:
                place, near = first + lowest_bit(near), near & (near - 1)
                distance, rank = distances[row, place], last
                if place >= count or distance >= least[row, last]:
                    continue
                while rank and least[row, rank - 1] > distance:
                    least[row, rank], places[row, rank] = (
                        least[row, rank - 1],
                        places[row, rank - 1],
                    )
                    rank -= 1
                least[row, rank], places[row, rank] = distance, place
