"""The screen step: the regressor rates every sample, and the promising ones get an exact score."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points, filled
from confacq_stream._compiled import kernel
from confacq_stream._errors import InputError
from confacq_stream.bias.weights import sed
from confacq_stream.books.settings import ScoringSettings
from confacq_stream.learning.regressor import Regressor
from confacq_stream.policies.base import Policy
from confacq_stream.records.block import Block, Shortlist
from confacq_stream.records.draws import VERIFY, draw
from confacq_stream.records.events import Events
from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.screen import Screen, cutoff_for, untied
from confacq_stream.stream.window import Window

_RANDOM_PER_BEST = 0.4  # a tenth of the rest beside the best quarter

_RETRAINS_PER_REGROW = 8
_RECENT_ESTIMATES = 8192
_PASSES_REMEMBERED = 50  # the cut-off looks back far enough to see this many samples pass
_ERROR_ROWS = 256


class Screening(Part):
    """With no regressor, every sample is listed and there is nothing to keep up."""

    regressor: Regressor | None = None
    retrains = regrows = 0

    def shortlist(self, block: Block) -> Shortlist:
        return Shortlist(filled(len(block), True, np.bool_))

    def screen(self) -> Screen:
        raise InputError("there is no regressor under this `scorer` and `policy`")

    def sed(self, point: Points) -> float | None:
        return None

    @contextmanager
    def after_purchase(self) -> Iterator[None]:
        yield

    def start_again(self) -> None: ...
    def set_rate(self, rate: float) -> None: ...
    def remember(self, shortlist: Shortlist, block: Block, rows: slice) -> None: ...
    def on_move(self, drifted: bool) -> None: ...
    def retrain(self, regrow: bool = False) -> None: ...


class RegressorScreening(Screening):
    """Keeps the regressor up to date, and the cut-off that lets the best samples through."""

    STORED = {
        "recent": "_recent",
        "written": "_written",
        "best_share": "_best_share",
        "uniform_share": "_uniform_share",
        "cutoff": "_cutoff",
        "errors": "_errors",
        "retrains": "retrains",
        "regrows": "regrows",
        "bought_since": "_bought_since",
        "entries_at_growth": "_entries_at_growth",
    }
    regressor: Regressor

    def __init__(self, settings: ScoringSettings, window: Window, events: Events) -> None:
        self._settings, self._window, self._events = settings, window, events
        # Estimates as they were on arrival, and how many samples each stands for.
        self._recent = np.zeros((_RECENT_ESTIMATES, 2))
        self._best_share = self._uniform_share = 1.0
        self._cutoff, self._errors = 0.0, np.zeros(1)
        self._written = self._bought_since = self._entries_at_growth = 0

    def start_again(self) -> None:
        """Grow the regressor. Its estimates of the evaluation rows set the first cut-off."""
        self._written = 0
        self.retrain(regrow=True)
        estimates = self.regressor.estimate(self._window.evaluation.points[:_RECENT_ESTIMATES])
        self._write(untied(estimates, self._settings.seed, np.arange(len(estimates))), 1.0)
        self._set_cutoff()

    def state(self) -> Stored:
        return super().state() | self.regressor.arrays()

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self.regressor = Regressor.from_arrays(stored)

    def shortlist(self, block: Block) -> Shortlist:
        """The best by the regressor, and some others at random so that its mistakes are found."""
        seed, scorer = self._settings.seed, self._settings.scorer
        estimates = self.regressor.estimate(block.points)
        nudged = untied(estimates, seed, block.numbers)
        if block.candidate is not None or scorer == "da":
            trusted = estimates if scorer == "da" else None
            everything = filled(len(block), True, np.bool_)
            return Shortlist(everything, 1.0, estimates, nudged, trusted=trusted)
        lucky = _RANDOM_PER_BEST * self._best_share
        listed = _sift(nudged, self._cutoff, lucky, seed, block.numbers)
        share = self._best_share + (1 - self._best_share) * lucky
        return Shortlist(listed, share, estimates, nudged, self._cutoff, lucky)

    def screen(self) -> Screen:
        seed = self._settings.seed
        regressor = self.regressor.before_scaling(self._window.training.metric.scales)
        return Screen(self.retrains, regressor, self._cutoff, self._uniform_share, seed)

    def sed(self, point: Points) -> float:
        """Never zero, so that no paid label is left without weight."""
        share = sed(self.regressor.standard_errors(point[None]), self._errors)[0]
        return max(float(share), 1 / len(self._errors))

    def set_rate(self, rate: float) -> None:
        assert self._window.policy.screened is not None
        best, uniform, most = self._window.policy.screened
        self._best_share = self._settings.verify_share or min(most, best * rate)
        self._uniform_share = min(1.0, uniform * rate)
        self._set_cutoff()

    def remember(self, shortlist: Shortlist, block: Block, rows: slice) -> None:
        """These rows have been decided on: their estimates now inform the cut-off."""
        assert shortlist.untied is not None
        weights: Floats | float = 1.0
        if block.candidate is not None:
            weights = np.where(block.candidate[rows], 1, 1 / block.uniform_share)
        self._write(shortlist.untied[rows], weights)

    @contextmanager
    def after_purchase(self) -> Iterator[None]:
        """Retrain when it is due, but after the label: a refit would retrain again at once."""
        self._bought_since += 1
        waiting = None
        if self._bought_since >= self._settings.delta_b:
            self._bought_since = 0
            if self.retrains % _RETRAINS_PER_REGROW == 0:
                self.retrain(regrow=True)
            else:
                self.retrains, waiting = self.retrains + 1, self.regressor
        yield
        if waiting is self.regressor:
            self._fit(regrow=False)

    def on_move(self, drifted: bool) -> None:
        moved = self._window.entries - self._entries_at_growth
        if drifted or moved >= self._window.policy.moving.per_regrow * len(self._window.evaluation):
            self.retrain(regrow=True)

    def retrain(self, regrow: bool = False) -> None:
        self._fit(regrow)
        self.retrains += 1

    def _fit(self, regrow: bool) -> None:
        with self._events.timed("regrow" if regrow else "retrain"):
            points, targets = self._window.pricing.targets()
            if regrow:
                training, seed = self._window.training, self._settings.seed + (self.regrows << 32)
                axes = training.axes if training.metric.scales is None else None
                self.regressor = Regressor.grow(points, targets, seed, axes)
                self.regrows += 1
                self._entries_at_growth = self._window.entries
            else:
                self.regressor = self.regressor.refit(points, targets)
            if len(points):
                some = np.ascontiguousarray(points[:: len(points) // _ERROR_ROWS + 1])
                self._errors = self.regressor.standard_errors(some)

    def _set_cutoff(self) -> None:
        count = min(self._written, _RECENT_ESTIMATES, int(_PASSES_REMEMBERED / self._best_share))
        recent = self._recent.take(np.arange(-count, 0) + self._written, 0, mode="wrap")
        self._cutoff = cutoff_for(recent[:, 0], recent[:, 1], self._best_share)

    def _write(self, estimates: Floats, weights: Floats | float) -> None:
        slots = np.arange(self._written, self._written + len(estimates)) % _RECENT_ESTIMATES
        self._written += len(estimates)
        self._recent[slots, 0], self._recent[slots, 1] = estimates, weights


def screening_for(
    settings: ScoringSettings, policy: Policy, window: Window, events: Events
) -> Screening:
    if policy.screened is None or settings.scorer == "exact":
        return Screening()
    return RegressorScreening(settings, window, events)


@kernel
def _sift(estimates: Floats, cutoff: float, lucky: float, seed: int, numbers: Indices) -> Mask:
    listed = np.empty(len(numbers), np.bool_)
    for row in range(len(numbers)):
        listed[row] = estimates[row] > cutoff or draw(seed, VERIFY, numbers[row]) < lucky
    return listed
