"""Watching for drift in the stream, and for skew in what is bought from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from river.drift import ADWIN

from confacq_stream._arrays import Points
from confacq_stream.bias.monitor import ShiftMonitor
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.geometry.projection import project
from confacq_stream.records.draws import PAIR, draw
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.training import TrainingSet

_AXES_WATCHED = 3
_FALSE_ALARM_LEVEL = 0.001
_MOST_REMEMBERED = 4096


class DriftMonitor(Part):
    """river's ADWIN, on where samples lie. Not on confidence, which purchases move by design."""

    # ADWIN's own state is not plain data, so its input is kept and fed to it again.
    STORED = {"signals": "_signals", "drifts": "drifts"}

    def __init__(self, training: TrainingSet) -> None:
        self._training, self.drifts = training, 0
        self._signals: Points

    def start(self) -> None:
        self._axes = np.ascontiguousarray(self._training.axes[:_AXES_WATCHED])
        rows = self._training.reference
        reference = self._measure(rows if len(rows) else self._axes)  # any placeholder will do
        self._centre, self._spread = reference.mean(axis=0), reference.std(axis=0) + 1e-30
        self._restart(reference[:0].astype(np.float32))

    def restore(self, stored: Stored) -> None:
        self.start()
        super().restore(stored)
        self._restart(self._signals)

    def observe(self, points: Points) -> bool:
        """Take a fair draw from the stream, and say whether it shows a drift."""
        # Squashed, so that one wild sample is not a drift.
        signals = np.tanh((self._measure(points) - self._centre) / self._spread).astype(np.float32)
        self._signals = np.concatenate([self._signals, signals])
        drifted = self._feed(signals)
        if drifted or len(self._signals) > _MOST_REMEMBERED:
            self._restart(self._signals[:0] if drifted else self._signals[-_MOST_REMEMBERED // 2 :])
        self.drifts += drifted
        return drifted

    def _restart(self, signals: Points) -> None:
        self._signals = signals
        self._detectors: list[Any] = [ADWIN(delta=_FALSE_ALARM_LEVEL) for _ in self._centre]
        self._feed(signals)

    def _measure(self, points: Points) -> np.ndarray:
        lengths = np.sqrt(np.square(points, dtype=np.float64).sum(axis=1))
        return np.column_stack([project(points, self._axes), lengths])

    def _feed(self, signals: Points) -> bool:
        drifted = False
        for detector, column in zip(self._detectors, signals.T.tolist(), strict=True):
            for signal in column:
                detector.update(signal)
                drifted |= detector.drift_detected
        return drifted


class SkewMonitor(Part):
    """Pairs each purchase with a draw from its own time, so that drift alone is no skew."""

    STORED = {"paired": "_paired"}

    def __init__(
        self, settings: Settings, space: FeatureSpace, bought: Sequence[Bought], events: Events
    ) -> None:
        self._settings, self._space, self._bought, self._events = settings, space, bought, events
        self._test = ShiftMonitor(settings.shift_alpha)
        self._paired = 0  # purchases that have been dealt with

    @property
    def stops_buying(self) -> bool:
        return self._settings.on_shift == "stop" and self._test.alarmed

    def summary(self) -> dict[str, Any] | None:
        return None if self._settings.on_shift == "off" else self._test.summary()

    def state(self) -> Stored:
        return super().state() | self._test.state()

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self._test.restore(stored)

    def start(self) -> None:
        """Earlier purchases have no draws to be paired with."""
        self._paired = len(self._bought)

    def observe(self, fair: Points) -> None:
        """Take a fair draw from the samples since the last call."""
        bought, self._paired = self._bought[self._paired :], len(self._bought)
        if self._settings.on_shift == "off" or not len(fair):
            return
        was_alarmed = self._test.alarmed
        for purchase in (purchase for purchase in bought if len(purchase.values)):
            partner = int(draw(self._settings.seed, PAIR, purchase.sample) * len(fair))
            self._test.update(self._space.points(purchase.values[None])[0], fair[partner])
        if self._test.alarmed and not was_alarmed:
            advice = "weigh them before you estimate from them"
            self._events.tell(
                "shift",
                f"the purchases are a skewed sample of the stream (MMD² "
                f"{self._test.summary()['mmd2']:.3g}); "
                + ("buying has stopped" if self.stops_buying else advice),
            )
