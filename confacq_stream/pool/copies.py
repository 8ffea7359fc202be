"""Rows that are copies of one another. A label for the second would teach nothing."""

import numpy as np
from numpy.typing import NDArray

from confacq_stream import _threads as threads
from confacq_stream._arrays import Indices, Points
from confacq_stream._compiled import kernel

Fingerprints = NDArray[np.uint64]

_LEAST_CELLS = 2**20  # for a thread


def fingerprints(points: Points) -> Fingerprints:
    """64 bits for each point. Equal points have equal ones, and others all but never do."""
    points, found = np.require(points, np.float32, ["C", "W"]), np.empty(len(points), np.uint64)
    keys = np.random.default_rng(0).integers(2**64, size=points.shape[1:], dtype=np.uint64)
    keys |= np.uint64(1)
    spans = threads.spans(len(points), _LEAST_CELLS // points.shape[1])
    threads.each(lambda rows: _hash(points[rows].view(np.uint32), keys, found[rows]), spans)
    return found


def originals(pool: Fingerprints, held: Fingerprints) -> Indices:
    """The rows of the pool, rising, that copy neither an earlier one nor a row that is held."""
    distinct, first = np.unique(pool, return_index=True)
    return np.sort(first[~np.isin(distinct, held)])


@kernel
def _hash(bits: NDArray[np.uint32], keys: Fingerprints, found: Fingerprints) -> None:
    for row in range(len(bits)):
        total = np.uint64(0)
        for k in range(len(keys)):
            cell = np.uint64(0 if bits[row, k] == 0x80000000 else bits[row, k])  # -0 is 0
            # Round numbers differ only in their high bits, which a product would push out.
            mixed = cell * np.uint64(0x9E3779B1)
            total += (mixed ^ mixed >> np.uint64(32)) * keys[k]
        found[row] = total
