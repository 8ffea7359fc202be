"""Which labelled rows can stand as a fair test of a model.

A row that the model has learnt flatters it, and a copy of another row says nothing new. Yet where
few distinct rows exist, a fair sample has both. So they count as far as the rows that the sample
stands for, which are called the population here, have them too.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Mask, Points


class FairRows(NamedTuple):
    kept: Mask
    learnt: int  # left out because the model has learnt them
    copies: int  # left out because they repeat an earlier row


def row_keys(points: Points) -> list[bytes]:
    """Equal rows have equal keys. Adding zero turns −0 into 0."""
    return [row.tobytes() for row in points + np.float32(0)]


def fair_rows(points: Points, learnt: Mask, population: Points, share_learnt: float) -> FairRows:
    """`learnt` marks the rows that the model has learnt, as it has that share of the population."""
    usual = len(points) * share_learnt
    by_chance = learnt.sum() <= usual + 3 * usual**0.5
    new = np.ones(len(points), np.bool_) if by_chance else ~learnt

    keys, counts = row_keys(points[new]), Counter(row_keys(population))
    # The two sizes are compared by their distinct rows, which copies cannot inflate.
    scale = len(set(keys)) / max(len(counts), 1)
    seen: Counter[bytes] = Counter()
    kept = new.copy()
    for row, key in zip(np.flatnonzero(new), keys, strict=True):
        kept[row] = seen[key] <= scale * max(counts[key] - 1, 0)
        seen[key] += 1
    return FairRows(kept, int((~new).sum()), int((new & ~kept).sum()))
