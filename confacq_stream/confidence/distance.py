"""The one distance that decides. Everything else only filters."""

import math

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._compiled import kernel


@kernel
def distance(left: Points, i: int, right: Points, j: int) -> float:
    """From `left[i]` to `right[j]`, in float64 and in an order that no compiler may change."""
    width = left.shape[1]
    a = b = c = d = 0.0
    for k in range(width // 4):
        a += (np.float64(left[i, 4 * k]) - right[j, 4 * k]) ** 2
        b += (np.float64(left[i, 4 * k + 1]) - right[j, 4 * k + 1]) ** 2
        c += (np.float64(left[i, 4 * k + 2]) - right[j, 4 * k + 2]) ** 2
        d += (np.float64(left[i, 4 * k + 3]) - right[j, 4 * k + 3]) ** 2
    for k in range(width - width % 4, width):
        a += (np.float64(left[i, k]) - right[j, k]) ** 2
    return math.sqrt((a + b) + (c + d))
