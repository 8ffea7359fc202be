"""Tells when the stream has moved, by river's ADWIN.

It watches where samples lie, not the confidence, which purchases move by design.
"""

from typing import Any

import numpy as np
from river.drift import ADWIN

from confacq_stream._arrays import Points
from confacq_stream.confidence.projection import project

_AXES_WATCHED = 3
_FALSE_ALARM_LEVEL = 0.001
_MOST_REMEMBERED = 4096


class DriftWatch:
    # ADWIN's own state is not plain data, so its input is kept and fed to it again.
    SAVED = ("signals", "drifts")

    def __init__(self, train: Points, axes: Points) -> None:
        self._axes = np.ascontiguousarray(axes[:_AXES_WATCHED])
        reference = self._measure(train)
        self._centre, self._spread = reference.mean(axis=0), reference.std(axis=0) + 1e-30
        self.signals = reference[:0].astype(np.float32)
        self.drifts = 0
        self.restart()

    def restart(self) -> None:
        self._detectors: list[Any] = [ADWIN(delta=_FALSE_ALARM_LEVEL) for _ in self._centre]
        self._feed(self.signals)

    def has_drifted(self, points: Points) -> bool:
        # Squashed, so that one wild sample is not a drift.
        signals = np.tanh((self._measure(points) - self._centre) / self._spread).astype(np.float32)
        self.signals = np.concatenate([self.signals, signals])
        drifted = self._feed(signals)
        if drifted or len(self.signals) > _MOST_REMEMBERED:
            self.signals = self.signals[len(self.signals) if drifted else -_MOST_REMEMBERED // 2 :]
            self.restart()
        self.drifts += drifted
        return drifted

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
