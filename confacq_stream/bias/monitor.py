"""A running test of whether the purchases are a fair sample of the stream."""

from math import exp, sqrt, tanh
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream._arrays import Arrays, Points
from confacq_stream._compiled import vector_kernel
from confacq_stream._errors import InputError
from confacq_stream.bias.mmd import median_distance

MEMORY = 256  # recent pairs that the witness function is made of
BANDWIDTH_PAIRS = 32
STAKES = (0.1, 0.3, 0.6, 0.9)  # shares of its wealth that each of four bettors risks on a pair
PATIENCE = 10  # half the capital is in play after this many pairs
MOST_EVIDENCE = 1e100
_COUNTS = ("_pairs", "_alarmed_at", "_comparisons")
_AMOUNTS = ("_evidence", "_bandwidth", "_gap_total", "_gap_square")


class ShiftMonitor:
    """Compares each purchase with a uniform draw from the same stretch of the stream.

    The test follows Shekhar and Ramdas, "Nonparametric Two-Sample Testing by Betting".
    Past pairs suggest which of two new rows is the purchase, and the monitor bets on that. If
    buying is fair the two are exchangeable, so the bet is fair too, and the chance that wealth
    ever reaches 1 / alpha is at most alpha, however often one looks.
    """

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must be between 0 and 1, not {alpha}")
        self._alpha = alpha
        self._recent: Points = np.zeros((0, 2, 0), np.float32)  # a ring of (bought, reference)
        self._wealth = [0.0] * len(STAKES)
        self._pairs = self._alarmed_at = self._comparisons = 0
        self._evidence = 1.0
        self._bandwidth = self._gap_total = self._gap_square = 0.0

    @property
    def alarmed(self) -> bool:
        """Whether the purchases have been shown to be skewed. Once true, it stays true."""
        return self._alarmed_at > 0

    def update(self, bought: ArrayLike, reference: ArrayLike) -> None:
        """Take one purchase and its uniform draw, both as scaled rows of numbers."""
        pair = self._pair(bought, reference)
        past = self._recent[: self._pairs]
        gap = 0.0
        if self._bandwidth:
            gap = _witness_gap(past, pair, self._bandwidth)
            self._gap_total += gap
            self._comparisons += len(past)
        self._recent[self._pairs % MEMORY] = pair
        self._pairs += 1
        self._bet(gap / max(len(past), 1))
        if self._evidence >= 1 / self._alpha and not self.alarmed:
            self._alarmed_at = self._pairs
        if self._pairs.bit_count() == 1 or self._pairs % MEMORY == 0 or not self._bandwidth:
            self._measure_bandwidth()

    def summary(self) -> dict[str, Any]:
        """The verdict so far, fit for JSON.

        `alarmed_at` counts pairs. `mmd2` is the size of the skew, or None before two pairs.
        `evidence` is the highest wealth yet.
        """
        mmd2 = self._gap_total / self._comparisons if self._comparisons else None
        return {
            "alarmed": self.alarmed,
            "alarmed_at": self._alarmed_at or None,
            "pairs": self._pairs,
            "mmd2": mmd2,
            "evidence": self._evidence,
        }

    def state(self) -> Arrays:
        """Plain arrays from which `restore` carries on exactly."""
        return {
            "recent": self._recent.copy(),
            "wealth": np.array(self._wealth),
            "counts": np.array([getattr(self, name) for name in _COUNTS], np.int64),
            "amounts": np.array([getattr(self, name) for name in _AMOUNTS]),
        }

    def restore(self, state: Arrays) -> None:
        """Carry on from the `state` of a monitor that was built with the same arguments."""
        self._recent = np.array(state["recent"], np.float32, order="C")
        self._wealth = state["wealth"].tolist()
        values = state["counts"].tolist() + state["amounts"].tolist()
        for name, value in zip(_COUNTS + _AMOUNTS, values, strict=True):
            setattr(self, name, value)

    def _pair(self, bought: ArrayLike, reference: ArrayLike) -> Points:
        try:
            pair = np.array([bought, reference], np.float32).reshape(2, -1)
        except (TypeError, ValueError):
            raise InputError("a pair must be two rows of numbers, of the same length") from None
        if not np.isfinite(pair).all():
            raise InputError("a pair must not hold missing or infinite values")
        if not self._pairs:
            self._recent = np.zeros((MEMORY, *pair.shape), np.float32)
        if pair.shape[1] != self._recent.shape[2]:
            raise InputError(f"expected {self._recent.shape[2]} features, not {pair.shape[1]}")
        return pair

    def _bet(self, gap: float) -> None:
        # The bet stays fair as long as swapping the pair only flips the sign of the payoff.
        # So the payoff's scale may depend on the size of this very gap.
        self._gap_square += (gap**2 - self._gap_square) * max(2 / (self._pairs + 1), 1 / 32)
        payoff = tanh(1.5 * gap / sqrt(self._gap_square)) if self._gap_square else 0.0
        # Capital enters little by little, so a skew that begins late still finds some to bet.
        reserve = PATIENCE / (PATIENCE + self._pairs)
        fresh = (PATIENCE / (PATIENCE + self._pairs - 1) - reserve) / len(STAKES)
        self._wealth = [
            min((wealth + fresh) * (1 + stake * payoff), MOST_EVIDENCE)
            for wealth, stake in zip(self._wealth, STAKES, strict=True)
        ]
        self._evidence = max(self._evidence, reserve + sum(self._wealth))

    def _measure_bandwidth(self) -> None:
        newest = np.arange(max(self._pairs - BANDWIDTH_PAIRS, 0), self._pairs) % MEMORY
        points = self._recent[newest].reshape(2 * len(newest), -1)
        self._bandwidth = median_distance(points) or self._bandwidth


@vector_kernel
def _witness_gap(past: Points, pair: Points, bandwidth: float) -> float:
    """Summed over past pairs: how much more the purchase resembles purchases than its draw does."""
    rate = -0.5 / (bandwidth * bandwidth)
    gap = 0.0
    for number in range(past.shape[0]):
        for side in range(2):
            to_bought = to_reference = np.float32(0)
            for column in range(past.shape[2]):
                value = past[number, side, column]
                to_bought += (value - pair[0, column]) * (value - pair[0, column])
                to_reference += (value - pair[1, column]) * (value - pair[1, column])
            # Equal distances must cancel exactly, or rounding would always lean the same way.
            if to_bought != to_reference:
                gap += (1 - 2 * side) * (exp(rate * to_bought) - exp(rate * to_reference))
    return gap
