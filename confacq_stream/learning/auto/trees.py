"""Extremely randomised trees (Geurts, Ernst and Wehenkel), grown straight into their compact form.

They need no distance, so they lead on tables whose columns are of different kinds.
"""

import math
from typing import Any, Self

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.models.trees import CompiledForest, Tree

FLOOR = np.float32(0.03)  # about one tree's vote, so that having none is no veto
_ROWS_A_THREAD = 20_000  # summed over its trees; less is not worth handing over


class Forest:
    """The trees' arrays are laid end to end. `trees` has each one's splits, votes and root."""

    def __init__(
        self, trees: Indices, splits: Any, labels: Any, shares: Floats, classes: Any
    ) -> None:
        self.arrays = {
            "trees": trees,
            "splits": splits,
            "labels": labels,
            "shares": shares,
            "classes": classes,
        }
        ends, each = trees[:, :2].cumsum(axis=0).tolist(), []
        for (inner, votes, root), (split, vote) in zip(trees.tolist(), ends, strict=True):
            own = slice(vote - votes, vote)
            each.append(Tree(splits[split - inner : split], root, labels[own], shares[own]))
        self.trees, self._forest = each, CompiledForest(each, int(classes))

    @classmethod
    def fit(cls, rows: Rows, count: int, seed: int) -> Self:
        tried = math.ceil(math.sqrt(rows.points.shape[1]))
        seeds = np.random.default_rng(seed).integers(2**31, size=count)

        def some(span: slice) -> list[Any]:
            return [_grow(*rows, tried, own) for own in seeds[span]]

        parts = threads.each(some, threads.spans(count, 1 + _ROWS_A_THREAD // len(rows.codes)))
        grown = [Tree(*tree) for part in parts for tree in part]
        trees = np.array([(len(tree.splits), len(tree.labels), tree.root) for tree in grown])
        splits, _, labels, shares = zip(*grown, strict=True)
        joined = np.concatenate(splits), np.concatenate(labels), np.concatenate(shares)
        return cls(trees, *joined, np.array(rows.classes))

    def scores(self, points: Points) -> Points:
        votes = self._forest.probabilities(np.ascontiguousarray(points))
        return np.asarray(np.log(votes.astype(np.float32) + FLOOR))


@kernel
def _grow(
    points: Points, codes: Codes, weights: Floats, classes: int, tried: int, seed: int
) -> Any:
    np.random.seed(seed)  # numba keeps a generator of its own for each thread
    size = len(codes)
    rows, order = np.arange(size), np.arange(points.shape[1])
    splits = np.zeros((size + 1, 4), np.int32)  # The last one only holds the link to the root.
    labels, shares = np.empty(size, np.int32), np.empty(size)
    cells, present = np.empty(size, np.float32), np.empty(classes, np.int32)
    totals, lefts = np.zeros(classes), np.zeros(classes)
    waiting, inner, votes = [(0, size, size, 2)], 0, 0
    while waiting:
        start, stop, parent, side = waiting.pop()
        kinds, total = 0, 0.0
        for row in rows[start:stop]:
            if totals[codes[row]] == 0:
                present[kinds] = codes[row]
                kinds += 1
            totals[codes[row]] += weights[row]
            total += weights[row]

        # Columns are drawn without replacement, until enough of them vary among these rows.
        best, best_column, best_cut, drawn, varied = -1.0, -1, np.float32(0), 0, 0
        while kinds > 1 and varied < tried and drawn < len(order):
            pick = drawn + int(np.random.random() * (len(order) - drawn))
            column, order[pick] = order[pick], order[drawn]
            order[drawn] = column
            drawn += 1
            low = high = points[rows[start], column]
            for at in range(start, stop):
                cells[at] = cell = points[rows[at], column]
                low, high = min(low, cell), max(high, cell)
            if low == high:
                continue
            varied += 1
            cut = np.float32(low + np.random.random() * (np.float64(high) - low))
            cut = cut if cut < high else low
            for at in range(start, stop):
                lefts[codes[rows[at]]] += weights[rows[at]] * (cells[at] <= cut)
            left = left_squares = right_squares = 0.0
            for code in present[:kinds]:
                left += lefts[code]
                left_squares += lefts[code] ** 2
                right_squares += (totals[code] - lefts[code]) ** 2
                lefts[code] = 0
            purity = left_squares / left + right_squares / max(total - left, 1e-300)  # Gini's
            if purity > best:
                best, best_column, best_cut = purity, column, cut

        if best_column < 0:
            splits[parent, side] = ~votes
            for code in present[:kinds]:
                labels[votes], shares[votes] = ~code, totals[code] / total
                votes += 1
            labels[votes - 1] = ~labels[votes - 1]
        else:
            middle = start
            for at in range(start, stop):
                row = rows[at]
                rows[at], rows[middle] = rows[middle], row
                middle += points[row, best_column] <= best_cut
            splits[parent, side], splits[inner, 0] = inner, best_column
            splits.view(np.float32)[inner, 1] = best_cut
            waiting.append((middle, stop, inner, 3))
            waiting.append((start, middle, inner, 2))
            inner += 1
        for code in present[:kinds]:
            totals[code] = 0
    return splits[:inner].copy(), splits[size, 2], labels[:votes].copy(), shares[:votes].copy()
