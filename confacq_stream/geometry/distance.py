"""The one distance that decides. Everything else only filters."""

import math
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import inlined_kernel, kernel
from confacq_stream.geometry.lanes import LANES, load, spread, total, widen

# Up to this width a distance is summed column by column, so `direct` can take many at once.
NARROW = 16


class Balls(NamedTuple):
    """Labelled points, each with one radius for samples of its label and one for the rest."""

    points: Points
    labels: Codes
    same_radius: Floats
    other_radius: Floats

    @property
    def balls(self) -> "Balls":
        return self

    def part(self, rows: slice | Indices) -> "Balls":
        return Balls(self[0][rows], self[1][rows], self[2][rows], self[3][rows])


class Queries(NamedTuple):
    """Samples to look up. `own` is the ball that each one is, and so never falls inside; or -1."""

    points: Points
    labels: Codes
    own: Indices


@inlined_kernel
def distance(left: Points, i: int, right: Points, j: int) -> float:
    """From `left[i]` to `right[j]`, in float64 and in an order that no compiler may change."""
    width = left.shape[1]
    whole = width - width % LANES if width > NARROW else 0
    squared = 0.0
    if whole:
        sums = spread(0.0)
        for k in range(0, whole, LANES):
            gaps = widen(load(left, i * width + k)) - widen(load(right, j * width + k))
            sums = sums + gaps * gaps
        squared = total(sums)
    for k in range(whole, width):
        gap = np.float64(left[i, k]) - right[j, k]
        squared += gap * gap
    return math.sqrt(squared)


@kernel
def keep_inside(
    balls: Balls, queries: Queries, starts: Indices, members: Indices, distances: Floats
) -> int:
    """Cut candidates down, in place, to the pairs truly inside a radius. Returns their count."""
    (centres, centre_labels, same_radius, other_radius), (points, labels, own) = balls, queries
    count = first = 0
    for i in range(len(points)):
        for pair in range(first, starts[i + 1]):
            # A filter may pass the padding after the last ball.
            row = min(members[pair], len(centres) - 1)
            found = distance(points, i, centres, row)
            same, other = same_radius[row], other_radius[row]
            inside = found < (same if centre_labels[row] == labels[i] else other)
            if inside & (row == members[pair]) & (row != own[i]):
                members[count], distances[count] = row, found
                count += 1
        first, starts[i + 1] = starts[i + 1], count
    return count
