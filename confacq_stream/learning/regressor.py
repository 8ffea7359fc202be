"""The regressor: extremely randomised trees that estimate a point's worth.

The trees are complete and stored level by level, so prediction needs no pointers or branches, and
any arrays of the right shape are a valid forest.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from confacq_stream import _threads as threads
from confacq_stream._arrays import Arrays, Floats, Points
from confacq_stream._compiled import inlined_kernel, kernel
from confacq_stream.geometry.projection import principal_axes, project
from confacq_stream.records.draws import GROW, draw

MAX_AXES = 16
_TREES = 24
_MAX_DEPTH = 10
_PRIOR_ROWS = 1.0  # how strongly a node's value leans on its parent's
_BLOCK_ROWS = 256
_NO_SPLIT = 3e38  # a threshold that no coordinate is above

Features = NDArray[np.uint8]
Rows = NDArray[np.uint32]


@dataclass(frozen=True, slots=True)
class Regressor:
    axes: Points
    features: Features  # (trees, leaves): node n has children 2n and 2n + 1, and the root is 1
    thresholds: Points
    leaves: Points

    @classmethod
    def grow(cls, points: Points, targets: Floats, seed: int, axes: Points | None = None) -> Self:
        if points.shape[1] <= MAX_AXES:  # narrow enough to need no projection
            axes = np.empty((0, points.shape[1]), np.float32)
        elif axes is None:
            axes = principal_axes(points, MAX_AXES)
        shape = (_TREES, 2 ** min(_MAX_DEPTH, max(1, len(points).bit_length() - 1)))
        features, thresholds = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
        coordinates = project(points, axes)
        columns = np.ascontiguousarray(coordinates.T)

        def some(trees: slice) -> None:
            _grow(columns, targets, seed, trees.start, features[trees], thresholds[trees])

        threads.by_trees(some, _TREES, len(points))
        return cls(axes, features, thresholds, thresholds)._with_leaves(coordinates, targets)

    def refit(self, points: Points, targets: Floats) -> Self:
        """The same splits with new leaf values: far cheaper than growing."""
        return self._with_leaves(project(points, self.axes), targets)

    def estimate(self, points: Points) -> Floats:
        return _estimate(project(points, self.axes), self.features, self.thresholds, self.leaves)

    def standard_errors(self, points: Points) -> Floats:
        """How far the trees disagree."""
        reached = _reach(project(points, self.axes), self.features, self.thresholds)
        return _spread(reached, self.leaves)

    def before_scaling(self, scales: Points | None) -> Self:
        """The same regressor, for points that have yet to be multiplied by `scales`.

        So workers and sellers follow a learnt metric without having to know of it.
        """
        if scales is None:
            return self
        if len(self.axes):
            return replace(self, axes=self.axes * scales)
        thresholds = self.thresholds / scales[self.features].astype(np.float64)
        return replace(self, thresholds=thresholds.clip(-_NO_SPLIT, _NO_SPLIT).astype(np.float32))

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["axes"], arrays["features"], arrays["thresholds"], arrays["leaves"])

    def _with_leaves(self, coordinates: Points, targets: Floats) -> Self:
        leaves = np.empty_like(self.thresholds)

        def some(trees: slice) -> None:
            reached = _reach(coordinates, self.features[trees], self.thresholds[trees])
            _fit_leaves(reached, targets, leaves[trees])

        threads.by_trees(some, len(leaves), len(coordinates))
        return replace(self, leaves=leaves)


@kernel
def _reach(coordinates: Points, features: Features, thresholds: Points) -> NDArray[np.uint32]:
    """The leaf that each row reaches in each tree."""
    trees, leaves = features.shape
    reached = np.empty((trees, len(coordinates)), np.uint32)
    for tree in range(trees):
        nodes, feature, threshold = reached[tree], features[tree], thresholds[tree]
        for row in range(len(nodes)):
            nodes[row] = 1
        # A level at a time across the rows, so the processor overlaps their look-ups.
        level = 1
        while level < leaves:
            for row in range(len(nodes)):
                node = nodes[row]
                nodes[row] = node + node + (coordinates[row, feature[node]] > threshold[node])
            level *= 2
        for row in range(len(nodes)):
            nodes[row] -= leaves
    return reached


@kernel
def _estimate(
    coordinates: Points, features: Features, thresholds: Points, leaves: Points
) -> Floats:
    estimates = np.zeros(len(coordinates))
    for start in range(0, len(coordinates), _BLOCK_ROWS):
        reached = _reach(coordinates[start : start + _BLOCK_ROWS], features, thresholds)
        totals = estimates[start : start + _BLOCK_ROWS]
        for tree in range(len(leaves)):
            values, nodes = leaves[tree], reached[tree]
            for row in range(len(totals)):
                totals[row] += values[nodes[row]]
    return estimates / len(leaves)


@kernel
def _spread(reached: NDArray[np.uint32], leaves: Points) -> Floats:
    spreads, votes = np.empty(reached.shape[1]), np.empty(len(leaves))
    for row in range(len(spreads)):
        for tree in range(len(leaves)):
            votes[tree] = leaves[tree, reached[tree, row]]
        spreads[row] = votes.std()
    return spreads


@kernel
def _fit_leaves(reached: NDArray[np.uint32], targets: Floats, leaves: Points) -> None:
    """Shrink each node's mean toward its parent's, which also gives empty leaves a value."""
    count = leaves.shape[1]
    sums, rows = np.empty(2 * count), np.empty(2 * count)
    for tree in range(len(leaves)):
        for node in range(2 * count):
            sums[node] = rows[node] = 0.0
        for row in range(len(targets)):
            sums[count + reached[tree, row]] += targets[row]
            rows[count + reached[tree, row]] += 1
        for node in range(2 * count - 1, 1, -1):
            sums[node // 2] += sums[node]
            rows[node // 2] += rows[node]
        for node in range(1, 2 * count):
            sums[node] = (sums[node] + _PRIOR_ROWS * sums[node // 2]) / (rows[node] + _PRIOR_ROWS)
        for leaf in range(count):
            leaves[tree, leaf] = sums[count + leaf]


@kernel
def _grow(
    columns: Points, targets: Floats, seed: int, first: int, features: Features, thresholds: Points
) -> None:
    """Split each node at the best of three random cuts, each between two of its rows."""
    trees, leaves = features.shape
    order = np.empty(len(targets), np.uint32)
    starts, stops = np.empty(2 * leaves, np.int64), np.empty(2 * leaves, np.int64)
    for tree in range(trees):
        # A tree owes nothing to the one before, so they can be shared out among threads.
        drawn = (first + tree) * 9 * leaves
        for row in range(len(order)):
            order[row] = row
        starts[1], stops[1] = 0, len(order)
        for node in range(1, leaves):
            rows = order[starts[node] : stops[node]]
            feature, threshold = 0, np.float32(_NO_SPLIT)
            if len(rows) > 1:
                feature, threshold = _best_of_three(columns, targets, rows, seed, drawn)
                drawn += 9
            features[tree, node], thresholds[tree, node] = feature, threshold
            below = 0
            for place in range(len(rows)):
                row = rows[place]
                rows[place], rows[below] = rows[below], row
                below += columns[feature, row] <= threshold
            starts[2 * node], stops[2 * node + 1] = starts[node], stops[node]
            stops[2 * node] = starts[2 * node + 1] = starts[node] + below


@inlined_kernel
def _best_of_three(
    columns: Points, targets: Floats, rows: Rows, seed: int, drawn: int
) -> tuple[int, np.float32]:
    """One pass tries them all, so that their sums do not wait for each other."""
    a, cut_a = _random_cut(columns, rows, seed, drawn)
    b, cut_b = _random_cut(columns, rows, seed, drawn + 3)
    c, cut_c = _random_cut(columns, rows, seed, drawn + 6)
    over_a = over_b = over_c = 0
    sum_a = sum_b = sum_c = total = 0.0
    for row in rows:
        is_a, is_b, is_c = columns[a, row] > cut_a, columns[b, row] > cut_b, columns[c, row] > cut_c
        over_a, over_b, over_c, target = over_a + is_a, over_b + is_b, over_c + is_c, targets[row]
        sum_a, sum_b, sum_c = sum_a + target * is_a, sum_b + target * is_b, sum_c + target * is_c
        total += target
    best, feature, threshold = -1.0, 0, np.float32(_NO_SPLIT)
    cuts = (a, cut_a, over_a, sum_a), (b, cut_b, over_b, sum_b), (c, cut_c, over_c, sum_c)
    for tried, cut, above, above_sum in cuts:
        if 0 < above < len(rows):
            below_sum, below = total - above_sum, len(rows) - above
            fit = above_sum * above_sum / above + below_sum * below_sum / below
            if fit > best:
                best, feature, threshold = fit, np.int64(tried), cut  # type: ignore[assignment]
    return feature, threshold


@inlined_kernel
def _random_cut(columns: Points, rows: Rows, seed: int, drawn: int) -> tuple[np.uint32, np.float32]:
    feature = np.uint32(draw(seed, GROW, drawn) * len(columns))
    one = columns[feature, rows[int(draw(seed, GROW, drawn + 1) * len(rows))]]
    other = columns[feature, rows[int(draw(seed, GROW, drawn + 2) * len(rows))]]
    return feature, np.float32(0.5) * (one + other)
