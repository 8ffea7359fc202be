"""The second filter for wide data: every point again, at one byte a feature.

Checking a pair that sketches let through is bound by memory traffic, so a quarter of the bytes is
about four times as fast. Each point's rounding error is measured, which keeps the bound sound.
"""

import math
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Floats, Points
from confacq_stream._compiled import kernel, vector_kernel
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.lanes import LANES, add_products, count_bits, lowest_bit, spread, total

# A bit for each sample and ball, set while the pair may matter: 64 balls to a word.
Marks: TypeAlias = NDArray[np.int64]
Span: TypeAlias = tuple[int, int]

# Past these shares of a tile, checking pairs singly costs more than the full product. For a few
# samples the product only waits for memory, as long as it would take to multiply this many.
_MOST_TO_CHECK, _MOST_TO_MEASURE, _SAMPLES_A_READ = 0.25, 0.02, 12
_SIZE, _SQUARED, _ERROR = range(3)
# Rows of steps are padded with zeros to a multiple of this.
_CHUNK = 2 * LANES
_LEAST_ROWS = 1024  # for a thread


class Coarse(NamedTuple):
    """Points in whole steps, and for each its step's size, its squared length and its error."""

    steps: NDArray[np.int8]
    facts: Floats

    @classmethod
    def of(cls, points: Points) -> Self:
        # Fewer levels for very wide rows, whose products would overflow 32 bits.
        levels = min(127, math.isqrt((2**31 - 1) // points.shape[1]))
        padded = -(-points.shape[1] // _CHUNK) * _CHUNK
        coarse = cls(np.empty((len(points), padded), np.int8), np.empty((len(points), 3)))
        coarse.steps[:, points.shape[1] :] = 0

        def work(rows: slice) -> None:
            some = points[rows]
            _round(some, some.view(np.int32), levels, coarse.steps[rows], coarse.facts[rows])

        threads.each(work, threads.spans(len(points), _LEAST_ROWS))
        return coarse


@vector_kernel
def _round(
    points: Points, bits: Codes, levels: int, steps: NDArray[np.int8], facts: Floats
) -> None:
    for i in range(len(points)):
        # Without their signs, floats order as their bits do, and that maximum vectorises.
        top = np.int32(1)
        for k in range(points.shape[1]):
            top = max(top, np.int32(bits[i, k] & 0x7FFFFFFF))
        size = np.float64(np.int32(top).view(np.float32)) / levels
        per_size, squared, error = 1 / size, 0.0, 0.0
        for k in range(points.shape[1]):
            whole = np.rint(points[i, k] * per_size)
            steps[i, k] = np.int32(whole)
            squared += whole * whole
            error += (points[i, k] - whole * size) ** 2
        facts[i, _SIZE], facts[i, _SQUARED] = size, squared * size * size
        facts[i, _ERROR] = math.sqrt(error) + 1e-6 * math.sqrt(squared) * size


@kernel
def thin_marks(
    balls: Balls, rounded: Coarse, coarse: Coarse, labels: Codes, words: Span, marks: Marks
) -> bool:
    """Clear marks in these words that the coarse points rule out. False if too many are set."""
    _, ball_labels, same_radius, other_radius = balls
    (ball_steps, ball_facts), (steps, facts), (first, stop) = rounded, coarse, words
    width, pairs = steps.shape[1], (len(marks) + _SAMPLES_A_READ) * 64 * (stop - first)
    left = needless = 0
    for i in range(len(marks)):
        for bits in marks[i, first:stop]:
            left += count_bits(bits)
    if left > _MOST_TO_CHECK * pairs:
        return False
    for i in range(len(marks)):
        for word in range(first, stop):
            bits = marks[i, word]
            while bits:
                row = min(64 * word + lowest_bit(bits), len(ball_labels) - 1)
                sums = spread(np.int32(0))
                for k in range(0, width, _CHUNK):
                    sums = add_products(sums, steps, i * width + k, ball_steps, row * width + k)
                squared = facts[i, _SQUARED] + ball_facts[row, _SQUARED]
                squared -= 2 * facts[i, _SIZE] * ball_facts[row, _SIZE] * total(sums)
                radius = same_radius[row] if ball_labels[row] == labels[i] else other_radius[row]
                reach = radius + facts[i, _ERROR] + ball_facts[row, _ERROR]
                # No branch, as it could not be predicted and would hold up the next pair.
                outside = int(squared > reach * reach)
                marks[i, word] ^= (bits & -bits) * outside
                needless += int(squared > radius * radius) - outside
                bits &= bits - 1
    # Pairs that are truly inside must be measured either way.
    return needless <= _MOST_TO_MEASURE * pairs
