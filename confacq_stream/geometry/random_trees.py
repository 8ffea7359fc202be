"""Extremely randomised trees (Geurts, Ernst and Wehenkel), grown straight into a compact form.

scikit-learn's take longer to import than a small selection takes to run.
"""

from typing import Any

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points
from confacq_stream._compiled import kernel


@kernel
def grow_tree(
    points: Points, codes: Codes, weights: Floats, classes: int, tried: int, seed: int
) -> Any:
    """Each split is the best of `tried` random cuts, and leaves are split until they are pure.

    Gives the splits, the root, the leaves' classes and shares, and how much impurity each column
    took away.
    """
    np.random.seed(seed)  # numba keeps a generator of its own for each thread
    size = len(codes)
    # Unsigned, as numba would otherwise check every index for a negative one.
    rows, order = np.arange(size).astype(np.uint32), np.arange(points.shape[1]).astype(np.uint32)
    kind_of = codes.view(np.uint32)
    splits = np.zeros((size + 1, 4), np.int32)  # The last one only holds the link to the root.
    labels, shares = np.empty(size, np.int32), np.empty(size)
    cells, present = np.empty(size, np.float32), np.empty(classes, np.int32)
    totals, lefts = np.zeros(classes), np.zeros(classes)
    importances = np.zeros(points.shape[1])
    waiting, inner, votes = [(0, size, size, 2)], 0, 0
    while waiting:
        start, stop, parent, side = waiting.pop()
        own, kinds, total = rows[start:stop], 0, 0.0
        for row in own:
            if totals[kind_of[row]] == 0:
                present[kinds] = kind_of[row]
                kinds += 1
            totals[kind_of[row]] += weights[row]
            total += weights[row]

        # Columns are drawn without replacement, until enough of them vary among these rows.
        best, best_column, best_cut, drawn, varied = -1.0, -1, np.float32(0), 0, 0
        while kinds > 1 and varied < tried and drawn < len(order):
            pick = drawn + int(np.random.random() * (len(order) - drawn))
            column, order[pick] = order[pick], order[drawn]
            order[drawn] = column
            drawn += 1
            low = high = points[own[0], column]
            for at in range(len(own)):
                cells[at] = cell = points[own[at], column]
                low, high = min(low, cell), max(high, cell)
            if low == high:
                continue
            varied += 1
            cut = np.float32(low + np.random.random() * (np.float64(high) - low))
            cut = cut if cut < high else low
            for at in range(len(own)):
                lefts[kind_of[own[at]]] += weights[own[at]] * (cells[at] <= cut)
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
            importances[best_column] += best
            for code in present[:kinds]:
                importances[best_column] -= totals[code] ** 2 / total
            below = np.uint64(0)
            for at in range(len(own)):
                row = own[at]
                own[at], own[below] = own[below], row
                below += np.uint64(points[row, np.uint32(best_column)] <= best_cut)
            middle = start + int(below)
            splits[parent, side], splits[inner, 0] = inner, best_column
            splits.view(np.float32)[inner, 1] = best_cut
            waiting.append((middle, stop, inner, 3))
            waiting.append((start, middle, inner, 2))
            inner += 1
        for code in present[:kinds]:
            totals[code] = 0
    leaves = labels[:votes].copy(), shares[:votes].copy()
    return splits[:inner].copy(), splits[size, 2], leaves[0], leaves[1], importances
