"""The search for narrow data: a tree of boxes, sixteen to a block.

Block 0 is the root, and lane `j` (counting through all blocks) describes block `j + 1`. A lane in a
leaf block is one ball. Any other lane is the box round its block, with a label and two reaches,
so that one test serves both. The shape ignores labels, and so outlives a refit of the classifier.
"""

from collections.abc import Iterator

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.confidence.distance import Balls, distance
from confacq_stream.confidence.influence import InfluenceTable
from confacq_stream.confidence.lanes import LANES, if_equal, larger, load, lowest_bit, spread

# Reaches are squared radii in float32, widened past any rounding or underflow in the test.
_RELATIVE_SLACK = 1 + 1e-4
_ABSOLUTE_SLACK = 1e-35
# Moved rows go unsorted into spare leaves, this share of the whole, until those are full.
_SPARE = 1 / 8
_SAME, _OTHER = 0, 1


class BoxTree:
    block_rows = 1024

    def __init__(self, balls: Balls) -> None:
        count, width = balls.points.shape
        self._next_lane = _whole_blocks(count) * LANES
        leaves = _whole_blocks(self._next_lane + int(count * _SPARE)) or 1
        inner = 0
        while inner * (LANES - 1) + 1 < leaves:
            inner = inner * LANES + 1
        self._rows = np.full(leaves * LANES, -1)
        self._rows[:count] = np.arange(count)
        _sort_spatially(balls.points, self._rows[:count])
        self._low = np.zeros((inner + leaves, width, LANES), np.float32)
        self._high = np.zeros((inner, width, LANES), np.float32)
        self._labels = np.zeros((inner + leaves, LANES), np.int32)
        self._reach = np.full((inner + leaves, 2, LANES), -1, np.float32)
        self._fit(balls)

    def move(self, balls: Balls, slots: Indices) -> bool:
        """Follow rows that were overwritten or appended. False asks for a new tree instead."""
        first, self._next_lane = self._next_lane, self._next_lane + len(slots)
        if self._next_lane > len(self._rows):
            return False
        moved = np.zeros(len(balls.points) + 1, np.bool_)
        moved[slots] = True
        self._rows[moved[self._rows]] = -1
        slots = np.flatnonzero(moved)
        self._rows[first : first + len(slots)] = slots
        self._fit(balls)
        return True

    def refresh(self, balls: Balls) -> None:
        """Take up new labels and radii."""
        _fit_reaches(*balls[1:], self._rows, self._labels, self._reach)

    def tables(
        self, balls: Balls, points: Points, labels: Codes, own: Indices
    ) -> Iterator[InfluenceTable]:
        """The samples' pairs, in order, in tables of bounded size."""
        tree = self._rows, self._low, self._high, self._labels, self._reach
        room = 2 * len(balls.points) + 32 * len(points)
        members, distances = np.empty(room, np.int64), np.empty(room)
        while len(points):
            starts = np.zeros(len(points) + 1, np.int64)
            done = _find_pairs(*balls, *tree, points, labels, own, starts, members, distances)
            pairs = members[: starts[done]].copy(), distances[: starts[done]].copy()
            yield InfluenceTable(starts[: done + 1], *pairs, labels[:done].copy())
            points, labels, own = points[done:], labels[done:], own[done:]

    def _fit(self, balls: Balls) -> None:
        _fit_boxes(balls.points, self._rows, self._low, self._high)
        self.refresh(balls)


def _whole_blocks(lanes: int) -> int:
    return -(-lanes // LANES)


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
def _fit_boxes(points: Points, rows: Indices, low: Points, high: Points) -> None:
    """Leaves keep their points in `low`. An empty box has its low side above its high side."""
    inner = len(high)
    for block in range(len(low) - 1, -1, -1):
        if block < inner and block * LANES + 1 >= len(low):
            used = 0
        else:
            used = LANES if block >= inner else min(LANES, len(low) - 1 - block * LANES)
        for k in range(points.shape[1]):
            least, most = np.float32(np.inf), np.float32(-np.inf)
            for lane in range(used):
                if block < inner:
                    bottom, top = low[block, k, lane], high[block, k, lane]
                else:
                    row = rows[(block - inner) * LANES + lane]
                    if row < 0:
                        continue
                    bottom = top = low[block, k, lane] = points[row, k]
                least = bottom if bottom < least else least
                most = top if top > most else most
            if block:
                low[(block - 1) // LANES, k, (block - 1) % LANES] = least
                high[(block - 1) // LANES, k, (block - 1) % LANES] = most


@kernel
def _fit_reaches(
    labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
    rows: Indices,
    lane_labels: Codes,
    reach: Points,
) -> None:
    """Give each box the label of its widest other-label ball, and what each kind can reach."""
    inner = len(reach) - len(rows) // LANES
    for place in range(len(rows)):
        block, lane, row = inner + place // LANES, place % LANES, rows[place]
        if row < 0:
            reach[block, _SAME, lane] = reach[block, _OTHER, lane] = -1
            continue
        same, other = same_radius[row], other_radius[row]
        lane_labels[block, lane] = labels[row]
        reach[block, _SAME, lane] = same * same * _RELATIVE_SLACK + _ABSOLUTE_SLACK
        reach[block, _OTHER, lane] = other * other * _RELATIVE_SLACK + _ABSOLUTE_SLACK
    for block in range(len(reach) - 1, 0, -1):
        label, alike, unlike = lane_labels[block, 0], np.float32(-1), np.float32(-1)
        for lane in range(LANES):
            if reach[block, _OTHER, lane] > unlike:
                label, unlike = lane_labels[block, lane], reach[block, _OTHER, lane]
        for lane in range(LANES):
            differs = lane_labels[block, lane] != label
            for_label = reach[block, _OTHER if differs else _SAME, lane]
            for_rest = reach[block, _SAME if differs else _OTHER, lane]
            alike = for_label if for_label > alike else alike
            unlike = for_rest if for_rest > unlike else unlike
        parent, lane = (block - 1) // LANES, (block - 1) % LANES
        lane_labels[parent, lane] = label
        reach[parent, _SAME, lane], reach[parent, _OTHER, lane] = alike, unlike


@kernel
def _find_pairs(
    centres: Points,
    centre_labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
    rows: Indices,
    low: Points,
    high: Points,
    lane_labels: Codes,
    reach: Points,
    points: Points,
    labels: Codes,
    own: Indices,
    starts: Indices,
    members: Indices,
    distances: Floats,
) -> int:
    """Fill a table until another sample might not fit, and return how many samples it holds."""
    inner, width, zero = len(high), points.shape[1], spread(np.float32(0))
    queue = np.empty(len(low) + 1, np.int64)
    # Candidates are marked in a bitmap, and its used words in a second: that sorts them for free.
    marks = np.zeros(len(centres) // 64 + 1, np.int64)
    used = np.zeros(len(marks) // 64 + 1, np.int64)
    count = 0
    for i in range(len(points)):
        if count + len(centres) > len(members):
            return i
        label = spread(labels[i])
        queue[0], head, tail = 0, 0, 1
        while head < tail:
            block, squared = queue[head], zero
            head += 1
            for k in range(width):
                at, place = spread(points[i, k]), (block * width + k) * LANES
                gap = load(low, place) - at
                if block < inner:
                    gap = larger(larger(gap, at - load(high, place)), zero)
                squared = squared + gap * gap
            same, other = load(reach, 2 * block * LANES), load(reach, (2 * block + 1) * LANES)
            inside = squared <= if_equal(load(lane_labels, block * LANES), label, same, other)
            while inside:
                lane = block * LANES + lowest_bit(inside)
                inside &= inside - 1
                if block < inner:
                    queue[tail] = lane + 1
                    tail += 1
                else:
                    row = rows[lane - inner * LANES]
                    marks[row >> 6] |= 1 << (row & 63)
                    used[row >> 12] |= 1 << (row >> 6 & 63)
        for group in range(len(used)):
            while used[group]:
                word = group * 64 + lowest_bit(used[group])
                used[group] &= used[group] - 1
                while marks[word]:
                    row = word * 64 + lowest_bit(marks[word])
                    marks[word] &= marks[word] - 1
                    members[count], distances[count] = row, distance(points, i, centres, row)
                    alike = centre_labels[row] == labels[i]
                    radius = same_radius[row] if alike else other_radius[row]
                    count += (distances[count] < radius) & (row != own[i])
        starts[i + 1] = count
    return len(points)
