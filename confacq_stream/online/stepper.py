"""The work done between purchases, in steps: move the window, watch for drift and for skew.

A step lasts a number of expected purchases, and the stream is thinned to match, so the cost
follows the budget rather than the traffic.
"""

import math

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream.bias.monitor import ShiftMonitor
from confacq_stream.learning.classifier import Classifier
from confacq_stream.online.block import Block
from confacq_stream.online.draws import KEEP, PAIR, draw, draws
from confacq_stream.online.drift import DriftWatch
from confacq_stream.online.history import History
from confacq_stream.online.records import Event, Purchase
from confacq_stream.online.screener import Screener
from confacq_stream.online.sets import Sets
from confacq_stream.online.settings import Settings

_ROWS_PER_STEP = 25
_PURCHASES_PER_STEP = 2.0
_PURCHASES_PER_WINDOW_STEP = 0.5
_IDLE_RATE = 1e-4  # steps are rare once nothing more can be bought
_LEAST_WINDOW = 1000
# With no drift the window grows to this many times T: most CIPs are zero once T outgrows E.
_WINDOW_PER_TRAINING_ROW = 8


class Stepper:
    SAVED = ("due", "share", "kept", "kept_draws", "paired", "idle", "window_full")

    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        sets: Sets,
        screener: Screener | None,
        axes: Points,
        moving: bool,
    ) -> None:
        self._settings, self._points = settings, classifier.space.points
        self._sets, self._screener, self.moving = sets, screener, moving
        self.drift = DriftWatch(sets.train_points, axes)
        self.history = History(classifier, axes)
        self.monitor = ShiftMonitor(settings.shift_alpha, settings.shift_test, settings.seed)
        self.due = 0  # the sample before which the next step is taken
        self.share = 1.0  # of the stream that is kept
        self.kept, self.kept_draws = sets.window[:0].copy(), np.empty(0)
        self.paired = 0  # purchases that the monitor has dealt with
        self.idle = self.window_full = False

    def keep(self, block: Block) -> None:
        """Keep a uniform draw from the block for the next step."""
        drawn = draws(self._settings.seed, KEEP, block.numbers)
        if block.candidate is not None:
            self.share = min(self.share, block.uniform_share)
            drawn = np.where(block.uniform, drawn * block.uniform_share, 1.0)
        rows = (drawn < self.share).nonzero()[0]
        if len(rows):
            self.kept = np.concatenate([self.kept, block.values[rows]])
            self.kept_draws = np.concatenate([self.kept_draws, drawn[rows]])

    def step(self, number: int, rate: float, idle: bool, purchases: list[Purchase]) -> list[Event]:
        events = []
        if len(self.kept):
            points = self._points(self.kept)
            if not self.idle:
                regressor = self._screener.regressor if self._screener else None
                kept = self.kept, self.kept_draws, self.share
                self.history.add_samples(*kept, self._sets.evaluation, regressor)
            events += self._watch_skew(number, points, purchases[self.paired :])
            drifted = self.drift.has_drifted(points)
            if drifted:
                events.append(Event("drift", number, self._drift_message()))
            if self.moving:
                events += self._move_window(number, drifted)
        self.paired, self.idle = len(purchases), idle
        self.kept, self.kept_draws = self.kept[:0], self.kept_draws[:0]
        self._schedule(number, min(rate, _IDLE_RATE) if idle else rate)
        return events

    def _schedule(self, number: int, rate: float) -> None:
        length = (_PURCHASES_PER_WINDOW_STEP if self.moving else _PURCHASES_PER_STEP) / rate
        if self._settings.per is not None:
            length = min(length, number)  # early guesses at the traffic are poor
        length = max(_ROWS_PER_STEP, math.ceil(length))
        self.share = _ROWS_PER_STEP / length
        if self.moving and len(self._sets.evaluation) < min(_LEAST_WINDOW, self._settings.window):
            # Scores mean little until the window fills, so it takes every sample until then.
            length, self.share = min(length, _LEAST_WINDOW // 4), 1.0
        self.due = number + length

    def _watch_skew(self, number: int, fair: Points, bought: list[Purchase]) -> list[Event]:
        """Pair each purchase with a draw from its own step, so that drift alone is no skew."""
        if self._settings.on_shift == "off":
            return []
        was_alarmed = self.monitor.alarmed
        for purchase in bought:
            partner = int(draw(self._settings.seed, PAIR, purchase.sample) * len(fair))
            self.monitor.update(self._points(purchase.values[None])[0], fair[partner])
        if was_alarmed or not self.monitor.alarmed:
            return []
        message = (
            f"the purchases are a skewed sample of the stream (MMD² "
            f"{self.monitor.summary()['mmd2']:.3g}); "
        )
        stops = self._settings.on_shift == "stop"
        outcome = "buying has stopped" if stops else "weigh them before you estimate from them"
        return [Event("shift", number, message + outcome)]

    def _move_window(self, number: int, drifted: bool) -> list[Event]:
        most, train = self._settings.window, len(self._sets.train_points)
        if drifted:
            self._sets.after_drift(min(most, max(_LEAST_WINDOW, train)))
        size = min(most, max(_LEAST_WINDOW, _WINDOW_PER_TRAINING_ROW * train))
        self._sets.move_window(self.kept, size)
        if self._screener:
            self._screener.after_step(drifted)
        if self.window_full or train <= most:
            return []
        self.window_full = True
        return [Event("window_full", number, self.window_warning())]

    def window_warning(self) -> str:
        return (
            f"the training set has outgrown the window of {self._settings.window:,} rows, "
            "so many samples score zero; raise `window`"
        )

    def _drift_message(self) -> str:
        if self.moving:
            return "the stream has drifted; the window now favours recent samples"
        return "the stream has drifted, and the evaluation set is fixed; `grow_eval` would follow"
