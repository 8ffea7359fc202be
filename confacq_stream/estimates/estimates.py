"""Shares of the stream, as the mean of a guess over it plus the guess's weighted error.

The guess is fixed before the label is seen, so a poor one widens the interval and biases nothing.
This is the estimator of Zrnic and Candès, "Active Statistical Inference".
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Floats, Mask
from confacq_stream.bias.estimates import wilson

# One more label, of the greatest weight and this squared error, is always allowed for. A few labels
# that all agree with their chances would otherwise prove far too much.
_SURPRISE = 0.3


class Totals(NamedTuple):
    """Sums over a fair draw from the stream, in which a row stands for `weight` samples."""

    weight: float = 0.0
    chance: float = 0.0
    squared_chance: float = 0.0
    spread: float = 0.0  # weight × (weight − 1), which is 0 where every sample was drawn

    def plus(self, chances: Floats, weights: Floats) -> "Totals":
        terms = weights, weights * chances, weights * chances**2, weights * (weights - 1)
        return Totals(*np.add(self, [term.sum() for term in terms]).tolist())

    def variance(self, of_one_row: float) -> float:
        return max(of_one_row, 0) * self.spread / self.weight**2


class WeightedSample(NamedTuple):
    """The answered purchases."""

    weights: Floats
    heaviest: float  # the weight of a purchase that only exploration would make

    @classmethod
    def of(cls, probabilities: Sequence[float], floors: Sequence[float], answered: Mask) -> Self:
        """The unanswered are taken to be like the others. `floors` are the chances of exploring."""
        weights = 1 / np.array(probabilities)
        stretch = weights.sum() / weights[answered].sum()
        return cls(
            weights[answered] * stretch, stretch / (float(np.mean(floors)) or min(probabilities))
        )

    def error(self, hits: Floats | Mask, guesses: Floats) -> tuple[float, float]:
        """How far the truth is above the guesses, and the variance of that."""
        total = self.weights.sum()
        error = float(self.weights @ (hits - guesses) / total)
        spread = self.weights * (self.weights - 1) / total**2
        observed, expected = spread @ (hits - guesses - error) ** 2, spread @ (guesses - guesses**2)
        surprise = _SURPRISE * (self.heaviest / (total + self.heaviest)) ** 2
        return error, float(max(observed, expected) + surprise)

    def share(self, hits: Mask, guesses: Floats, mean: float, variance: float) -> dict[str, float]:
        """`mean` is that of the guesses over the stream, and has this `variance`."""
        error, own = self.error(hits, guesses)
        found = interval(mean + error, own + variance, self.weights.sum() / self.heaviest)
        return found | {"unweighted": float(hits.mean())}

    def accuracy(self, right: Mask, chances: Floats, stream: Totals) -> dict[str, float]:
        mean = stream.chance / stream.weight
        variance = stream.variance(stream.squared_chance / stream.weight - mean**2)
        return self.share(right, chances, mean, variance)


def interval(estimate: float, variance: float, labels: float) -> dict[str, float]:
    """Wilson's, for the fair draws that have this variance. It rests on about so many `labels`."""
    estimate = min(max(float(estimate), 0.0), 1.0)
    edge = 1 / (labels + 2)
    return wilson(estimate, float(max(estimate * (1 - estimate), edge * (1 - edge)) / variance))
