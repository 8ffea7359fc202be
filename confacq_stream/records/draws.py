"""Random draws keyed by seed, purpose and sample number, so batching cannot change them."""

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._compiled import kernel

EXPLORE, TIE, VERIFY, JITTER, KEEP, PAIR, GROW = range(7)


@kernel
def draw(seed: int, purpose: int, number: int) -> float:
    """Uniform on [0, 1): SplitMix64's output function, applied twice."""
    # Eight purposes fit under each seed. Each further eight start far from any seed in use.
    state = np.uint64(seed) * np.uint64(8) + np.uint64(purpose % 8)
    state += np.uint64(purpose // 8) * np.uint64(0xD1B54A32D192ED03)
    for key in (np.uint64(1), np.uint64(number)):
        state += key * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return float(state >> np.uint64(11)) * 2.0**-53


@kernel
def draws(seed: int, purpose: int, numbers: Indices) -> Floats:
    drawn = np.empty(len(numbers))
    for row in range(len(numbers)):
        drawn[row] = draw(seed, purpose, numbers[row])
    return drawn
