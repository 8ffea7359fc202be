"""Which predictions can go unchecked at a promised accuracy.

This is the fixed-sequence test of Angelopoulos and others, "Learn then Test: Calibrating Predictive
Algorithms to Achieve Risk Control". The cut-offs and their order are settled without the fair
labels, so the chance of certifying one that breaks the promise is at most `RISK`.
"""

from math import ceil, log
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from confacq_stream._arrays import Floats, Mask

RISK = 0.05
_CUTOFFS = 100
_MOST_LABELS = 1_000_000
_ENOUGH_POWER = 0.9
_WORTH_OF_CHANCES = 50  # in labels, when guessing at an error rate from both


class Certificate(NamedTuple):
    cutoff: float  # rows with at least this chance are accepted; infinite if none are
    # If none are: further fair labels that would probably do, or None if no number would.
    more_labels: int | None


def fewest_labels(accuracy: float) -> int:
    """With fewer than this, even labels that are all right prove nothing."""
    return ceil(log(RISK) / log(accuracy))


def certify(chances: Floats, fair: Floats, right: Mask, accuracy: float) -> Certificate:
    """`chances` are of unlabelled rows. `fair` are labelled cases that they were not fitted on."""
    falling = np.sort(chances)[::-1]
    places = np.linspace(0, len(falling) - 1, _CUTOFFS + 1)[1:].round().astype(int)
    cutoffs = np.unique(falling[places])[::-1]
    taken = _at_least(falling, cutoffs)
    shares, expected = taken / len(falling), np.cumsum(1 - falling)[taken - 1] / taken
    expected = np.minimum(1.5 * expected + 0.003, 1)  # the chances may be somewhat too sure
    counts, wrong = _at_least(fair, cutoffs), _at_least(fair[~right], cutoffs)

    # The first failure ends the sequence, so it starts where a pass is likeliest.
    power = _power(len(fair) * shares, expected, accuracy)
    likely = np.flatnonzero(power >= 0.97 * power.max())
    start = int(likely[len(likely) // 4])  # a strict start, in case the chances are far too sure
    passes = binom.cdf(wrong[start:], counts[start:], 1 - accuracy) <= RISK
    if passed := int(np.cumprod(passes).sum()):
        return Certificate(float(cutoffs[start + passed - 1]), 0)

    errors = (wrong + _WORTH_OF_CHANCES * expected) / (counts + _WORTH_OF_CHANCES)
    total = max(fewest_labels(accuracy), ceil(1.2 * len(fair)))
    while total <= _MOST_LABELS:
        if _power(total * shares, errors, accuracy).max() >= _ENOUGH_POWER:
            return Certificate(np.inf, total - len(fair))
        total = ceil(1.1 * total)
    return Certificate(np.inf, None)


def _at_least(values: Floats, cutoffs: Floats) -> np.ndarray:
    return np.asarray(len(values) - np.sort(values).searchsorted(cutoffs))


def _power(counts: Floats, errors: Floats, accuracy: float) -> Floats:
    """The chance that each test passes, on so many labels with such a rate of errors."""
    sizes = np.floor(counts)
    allowed = binom.ppf(RISK, sizes, 1 - accuracy) - 1
    return np.asarray(np.nan_to_num(binom.cdf(allowed, sizes, errors)))
