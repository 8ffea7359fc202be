"""Keeps F up to date, and with it the cut-off that lets the best share of samples through."""

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points
from confacq_stream._compiled import kernel
from confacq_stream.bias.weights import sed
from confacq_stream.online.draws import VERIFY, draw
from confacq_stream.online.records import Timer
from confacq_stream.online.regressor import MAX_AXES, Regressor
from confacq_stream.online.screen import Screen, untied
from confacq_stream.online.sets import Sets
from confacq_stream.online.settings import Settings

# By default this many samples are verified for each one bought, up to a share of the stream.
_VERIFIED_PER_PURCHASE = 25
_MOST_VERIFIED = 0.5
_RANDOM_PER_BEST = 0.4  # a tenth of the rest beside the best quarter
_UNIFORM_PER_PURCHASE = 15  # what workers forward at random

_RETRAINS_PER_REGROW = 8
_MOVED_PER_REGROW = 0.1  # of E
_RECENT_ESTIMATES = 8192
_PASSES_REMEMBERED = 50  # the cut-off looks back far enough to see this many samples pass
_ERROR_ROWS = 256


class Screener:
    SAVED = (
        "recent",
        "written",
        "best_share",
        "uniform_share",
        "cutoff",
        "errors",
        "retrains",
        "regrows",
        "bought_since",
        "entries_at_growth",
    )

    def __init__(self, settings: Settings, sets: Sets, axes: Points, timed: Timer) -> None:
        self._settings, self._sets, self._timed = settings, sets, timed
        self._axes = axes if axes.shape[1] > MAX_AXES else axes[:0]
        self.regressor: Regressor
        # Estimates as they were on arrival, and how many samples each stands for.
        self.recent = np.zeros((_RECENT_ESTIMATES, 2))
        self.written = 0
        self.best_share = self.uniform_share = 1.0
        self.cutoff = 0.0
        self.errors = np.zeros(1)
        self.retrains = self.regrows = self.bought_since = self.entries_at_growth = 0

    @property
    def random_share(self) -> float:
        return _RANDOM_PER_BEST * self.best_share

    @property
    def verified_share(self) -> float:
        return self.best_share + (1 - self.best_share) * self.random_share

    def sift(self, estimates: Floats, numbers: Indices) -> Mask:
        """The samples worth an exact score, from their untied estimates."""
        return _sift(estimates, self.cutoff, self.random_share, self._settings.seed, numbers)

    def start(self) -> None:
        self.retrain(regrow=True)
        points = self._sets.evaluation.points[:_RECENT_ESTIMATES]
        numbers = np.arange(len(points))
        self.remember(untied(self.regressor.estimate(points), self._settings.seed, numbers), 1.0)

    def set_rate(self, rate: float) -> None:
        by_rate = min(_MOST_VERIFIED, _VERIFIED_PER_PURCHASE * rate)
        self.best_share = self._settings.verify_share or by_rate
        self.uniform_share = min(1.0, _UNIFORM_PER_PURCHASE * rate)
        count = min(self.written, _RECENT_ESTIMATES, int(_PASSES_REMEMBERED / self.best_share))
        if self.best_share == 1 or count == 0:
            self.cutoff = -1e300
            return
        estimates, weights = self.recent.take(np.arange(-count, 0) + self.written, 0, mode="wrap").T
        order = np.argsort(-estimates)
        above = np.cumsum(weights[order])
        self.cutoff = float(estimates[order[above.searchsorted(self.best_share * above[-1])]])

    def remember(self, estimates: Floats, weights: Floats | float) -> None:
        start = self.written % _RECENT_ESTIMATES
        self.written += len(estimates)
        slots: slice | np.ndarray = slice(start, start + len(estimates))
        if start + len(estimates) > _RECENT_ESTIMATES:
            slots = np.arange(start, start + len(estimates)) % _RECENT_ESTIMATES
        self.recent[slots, 0], self.recent[slots, 1] = estimates, weights

    def after_purchase(self) -> None:
        self.bought_since += 1
        if self.bought_since >= self._settings.delta_b:
            self.bought_since = 0
            self.retrain(regrow=self.retrains % _RETRAINS_PER_REGROW == 0)

    def after_step(self, drifted: bool) -> None:
        moved = self._sets.entries - self.entries_at_growth
        if drifted or moved >= _MOVED_PER_REGROW * len(self._sets.evaluation):
            self.retrain(regrow=True)

    def retrain(self, regrow: bool = False) -> None:
        with self._timed("regrow" if regrow else "retrain"):
            self._retrain(regrow)

    def _retrain(self, regrow: bool) -> None:
        points, targets = self._sets.targets()
        if regrow:
            seed = self._settings.seed + (self.regrows << 32)
            self.regressor = Regressor.grow(points, targets, seed, self._axes)
            self.regrows += 1
            self.entries_at_growth = self._sets.entries
        else:
            self.regressor = self.regressor.refit(points, targets)
        self.retrains += 1
        if len(points):
            some = np.ascontiguousarray(points[:: len(points) // _ERROR_ROWS + 1])
            self.errors = self.regressor.standard_errors(some)

    def sed(self, point: Points) -> float:
        """Never zero, so that no paid label is left without weight."""
        share = sed(self.regressor.standard_errors(point[None]), self.errors)[0]
        return max(float(share), 1 / len(self.errors))

    def screen(self) -> Screen:
        shares = self.cutoff, self.uniform_share
        return Screen(self.retrains, self.regressor, *shares, self._settings.seed)


@kernel
def _sift(estimates: Floats, cutoff: float, lucky: float, seed: int, numbers: Indices) -> Mask:
    verified = np.empty(len(numbers), np.bool_)
    for row in range(len(numbers)):
        verified[row] = estimates[row] > cutoff or draw(seed, VERIFY, numbers[row]) < lucky
    return verified
