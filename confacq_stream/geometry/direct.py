"""Narrow points with no filter: every pair is measured, sixteen at a time.

That is the faster way where a set is small, or radii are so wide that a filter rules out little.
Each lane does the arithmetic of `distance` in the same order, so results are the same to the bit.
"""

import math
from typing import Any

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points
from confacq_stream._compiled import inlined_kernel, kernel
from confacq_stream.geometry.distance import Balls, Queries
from confacq_stream.geometry.lanes import (
    LANES,
    if_equal,
    lane,
    larger,
    load,
    load_padded,
    root,
    smaller,
    spread,
)


@kernel
def measure_radii(balls: Balls, train: Points, train_labels: Codes) -> None:
    """Set each radius to the distance of the nearest training row, or to infinity if none."""
    centres, centre_labels, same_radius, other_radius = balls
    columns, far = np.zeros((centres.shape[1], LANES)), spread(np.inf)
    for first in range(0, len(centres), LANES):
        count = _lay_out(centres, first, columns)
        codes, same, other = load_padded(centre_labels, first), far, far
        for row in range(len(train)):
            squared, code = _squared(columns, train, row), spread(train_labels[row])
            same = smaller(if_equal(codes, code, squared, far), same)
            other = smaller(if_equal(codes, code, far, squared), other)
        for i in range(count):
            same_radius[first + i] = math.sqrt(lane(same, i))
            other_radius[first + i] = math.sqrt(lane(other, i))


@kernel
def sum_cips(balls: Balls, queries: Queries, cips: Floats) -> None:
    """Equation 4 for each sample, with no table."""
    (centres, centre_labels, same_radius, other_radius), (points, labels, own) = balls, queries
    columns, zero = np.zeros((points.shape[1], LANES)), spread(0.0)
    for first in range(0, len(points), LANES):
        count = _lay_out(points, first, columns)
        codes, left_out, totals = load_padded(labels, first), load_padded(own, first), zero
        for row in range(len(centres)):
            found = root(_squared(columns, centres, row))
            gain = larger(spread(same_radius[row]) - found, zero)
            penalty = larger(spread(other_radius[row]) - found, zero)
            term = if_equal(codes, spread(centre_labels[row]), gain, zero - penalty)
            totals = totals + if_equal(left_out, spread(row), zero, term)
        for i in range(count):
            cips[first + i] = lane(totals, i) / 2


@inlined_kernel
def _lay_out(points: Points, first: int, columns: Floats) -> int:
    """Give the next points a lane each, and return how many there were."""
    count = min(LANES, len(points) - first)
    for i in range(count):
        for k in range(points.shape[1]):
            columns[k, i] = points[first + i, k]
    return count


@inlined_kernel
def _squared(columns: Floats, others: Points, row: int) -> Any:
    squared = spread(0.0)
    for k in range(len(columns)):
        gaps = load(columns, k * LANES) - spread(np.float64(others[row, k]))
        squared = squared + gaps * gaps
    return squared
