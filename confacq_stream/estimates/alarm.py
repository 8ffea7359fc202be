"""An alarm for a fall in accuracy, which may be looked at after every label.

Nobody knows the accuracy before the fall, so there are bettors for every value that it might have.
They bet that accuracy is above their value until some label, and below it from then on. While
accuracy holds steady the bets at the true value are fair, and by Ville's inequality the chance that
their wealth ever reaches 1 / `FALSE_ALARMS` is at most `FALSE_ALARMS`. After a fall, the bettors at
every value grow rich. The alarm waits for the poorest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from confacq_stream._arrays import Arrays, Floats, Mask

FALSE_ALARMS = 0.05
LEAST_MULTIPLIER = 0.5
_EDGES = np.linspace(0, 1, 201)[:, None]
# Each range of values is judged at its less favourable end, so its bets are fair for all of it.
_LOW, _HIGH = _EDGES[:-1], _EDGES[1:]
# Stakes as shares of what one label could cost at worst.
_ABOVE = np.array([0, 0.05, 0.15, 0.4, 0.9]) * LEAST_MULTIPLIER / _HIGH
_BELOW = np.array([0.05, 0.15, 0.35, 0.7]) * LEAST_MULTIPLIER / (1 - _LOW)
_PATIENCE = 500  # half the capital has changed sides after this many labels
_MOST_WEALTH = 1e100


class Fall(NamedTuple):
    first: int  # the place of the first label after the fall
    before: float
    after: float


class FallAlarm:
    def __init__(self) -> None:
        self._above: Floats = np.ones(_ABOVE.shape)
        self._below: Floats = np.zeros(_BELOW.shape)
        self.labels = 0

    def update(self, right: bool, multiplier: float) -> bool:
        """Whether accuracy has fallen, after one more label.

        Its sample was bought with `multiplier` times the chance of a uniform draw.
        """
        earlier = self._reserve()
        self.labels += 1
        reserve = self._reserve()
        fresh = (earlier - reserve) * self._above.mean(axis=1, keepdims=True) / _BELOW.shape[1]
        self._below = (self._below + fresh) * (1 - _BELOW * (right - _LOW) / multiplier)
        self._above = self._above * (1 + _ABOVE * (right - _HIGH) / multiplier)
        for wealth in self._above, self._below:
            np.minimum(wealth, _MOST_WEALTH, out=wealth)
        poorest = (reserve * self._above.mean(axis=1) + self._below.sum(axis=1)).min()
        return bool(poorest >= 1 / FALSE_ALARMS)

    def state(self) -> Arrays:
        return {"above": self._above, "below": self._below, "tally": np.array([self.labels])}

    def restore(self, state: Arrays) -> None:
        self._above, self._below = state["above"], state["below"]
        self.labels = int(state["tally"][0])

    def _reserve(self) -> float:
        return _PATIENCE / (_PATIENCE + self.labels)


def locate_fall(right: Mask, weights: Floats) -> Fall:
    """Split the labels where two levels of accuracy, the later one lower, are likeliest."""
    hits, totals = np.cumsum(right * weights), np.cumsum(weights)
    before = (hits[:-1] / totals[:-1]).clip(0, 1)
    after = ((hits[-1] - hits[:-1]) / (totals[-1] - totals[:-1])).clip(0, 1)
    misfit = totals[:-1] * _entropy(before) + (totals[-1] - totals[:-1]) * _entropy(after)
    last = int(np.where(after < before, misfit, np.inf).argmin())
    return Fall(last + 1, float(before[last]), float(after[last]))


def _entropy(share: Floats) -> Floats:
    return np.asarray(entr(share) + entr(1 - share))
