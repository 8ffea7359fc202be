"""A faster filter for many narrow samples: sort them into cells, and let each ball skip most.

A cell is up to 256 neighbouring samples of one label, in 16 leaves of 16. The boxes go round the
samples, not the balls, because radii differ so widely that a box round balls prunes little. With
one label to a cell, each ball has just one radius to test.
"""

import numpy as np

from confacq_stream._arrays import Codes, Indices, Points
from confacq_stream._compiled import kernel, vector_kernel
from confacq_stream.geometry.lanes import LANES, if_equal, larger, load, lowest_bit, spread
from confacq_stream.geometry.sketches import Blocks

CELL = LANES * LANES


def sort_into_cells(points: Points, labels: Codes, order: Indices) -> tuple[list[Indices], Indices]:
    """Split rows that are in label order into cells, and a rest whose labels are too rare."""
    cells, rest = [], [order[:0]]
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows) < CELL:
            rest.append(rows)
        else:
            _sort_spatially(points, rows)
            cells += [rows[first : first + CELL] for first in range(0, len(rows), CELL)]
    return cells, np.concatenate(rest)


def cell_candidates(
    balls: Blocks, points: Points, label: np.int32, most: int
) -> tuple[Indices, Indices] | None:
    """`(starts, members)` of the balls that may hold each sample; None rather than over `most`."""
    width = points.shape[1]
    # Lanes without a sample hold NaN, which is inside nothing.
    leaves = np.full((LANES, width, LANES), np.nan, np.float32)
    low = np.full((width, 2 * LANES), np.inf, np.float32)
    high = -low
    _box_leaves(points, leaves, low, high)
    touches = np.empty(CELL + min(most // LANES, len(balls.lanes) * CELL), np.int64)
    count = _touch_leaves(balls, label, leaves, low, high, touches)
    if count < 0:
        return None
    starts = np.zeros(len(points) + 1, np.int64)
    _list_touches(touches[:count], starts[1:], touches[:0])
    np.cumsum(starts, out=starts)
    members = np.empty(starts[-1], np.int64)
    _list_touches(touches[:count], starts[:-1].copy(), members)
    return starts, members


@kernel
def _sort_spatially(points: Points, rows: Indices) -> None:
    """Order rows so that each aligned run of 16, 32, 64... is a cell of a k-d tree."""
    half = LANES
    while 2 * half < len(rows):
        half *= 2
    while half >= LANES:
        for start in range(0, len(rows) - half, 2 * half):
            stop = min(start + 2 * half, len(rows))
            axis, widest = 0, 0.0
            for k in range(points.shape[1]):
                origin, first, second, seen = np.float64(points[rows[start], k]), 0.0, 0.0, 0
                for place in range(start, stop, 1 + half // LANES):
                    offset = points[rows[place], k] - origin
                    first, second, seen = first + offset, second + offset * offset, seen + 1
                if second - first * first / seen > widest:
                    axis, widest = k, second - first * first / seen
            # Hoare's selection of the row that belongs at the middle.
            left, middle, right = start, start + half, stop - 1
            while left < right:
                pivot = points[rows[middle], axis]
                i, j = left, right
                while i <= j:
                    while points[rows[i], axis] < pivot:
                        i += 1
                    while pivot < points[rows[j], axis]:
                        j -= 1
                    if i <= j:
                        rows[i], rows[j] = rows[j], rows[i]
                        i, j = i + 1, j - 1
                if j < middle:
                    left = i
                if middle < i:
                    right = j
        half //= 2


@kernel
def _box_leaves(points: Points, leaves: Points, low: Points, high: Points) -> None:
    """Lay one cell out by lane, and grow each leaf's box round its points."""
    for i in range(len(points)):
        leaf = i // LANES
        for k in range(points.shape[1]):
            at = leaves[leaf, k, i % LANES] = points[i, k]
            for box in (leaf, LANES):
                low[k, box] = at if at < low[k, box] else low[k, box]
                high[k, box] = at if at > high[k, box] else high[k, box]


@vector_kernel
def _touch_leaves(
    balls: Blocks, label: np.int32, leaves: Points, low: Points, high: Points, touches: Indices
) -> int:
    """List each ball and leaf with samples in common, as `ball << 20 | leaf << 16 | lanes`.

    Returns their count, or -1 if `touches` is too short. Column 16 of the boxes is the whole cell.
    """
    centres, centre_labels, terms = balls
    width, zero, count = len(low), spread(np.float32(0)), 0
    for block in range(len(centres)):
        squared = zero
        for k in range(width):
            at = load(centres, (block * width + k) * LANES)
            gap = larger(larger(spread(low[k, LANES]) - at, at - spread(high[k, LANES])), zero)
            squared = squared + gap * gap
        same, other = load(terms, 3 * block * LANES), load(terms, (3 * block + 1) * LANES)
        near = squared <= if_equal(load(centre_labels, block * LANES), spread(label), same, other)
        if count + CELL > len(touches):
            return -1
        while near:
            lane, near = lowest_bit(near), near & (near - 1)
            limit = spread(terms[block, np.int64(centre_labels[block, lane] != label), lane])
            squared = zero
            for k in range(width):
                at, place = spread(centres[block, k, lane]), k * low.shape[1]
                gap = larger(larger(load(low, place) - at, at - load(high, place)), zero)
                squared = squared + gap * gap
            touched = squared <= limit
            while touched:
                leaf, touched = lowest_bit(touched), touched & (touched - 1)
                squared = zero
                for k in range(width):
                    gap = load(leaves, (leaf * width + k) * LANES) - spread(centres[block, k, lane])
                    squared = squared + gap * gap
                inside = squared <= limit
                touches[count] = (block * LANES + lane) << 20 | leaf << 16 | inside
                count += inside != 0
    return count


@kernel
def _list_touches(touches: Indices, places: Indices, members: Indices) -> None:
    """Write each sample's balls from its place on. With no `members`, only move the places."""
    for touch in touches:
        inside = touch & 0xFFFF
        while inside:
            sample = (touch >> 16 & 15) * LANES + lowest_bit(inside)
            inside &= inside - 1
            if len(members):
                members[places[sample]] = touch >> 20
            places[sample] += 1
