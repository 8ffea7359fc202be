"""Watching for drift in where samples lie. Not in confidence, which purchases move by design.

The test is that of Bifet and Gavaldà, "Learning from Time-Changing Data with Adaptive Windowing"
(ADWIN). The window is short enough to keep whole, so it needs no buckets and is plain data.
river's version takes as long to import as everything else that a run needs.
"""

import numpy as np

from confacq_stream._arrays import Floats, Points
from confacq_stream._compiled import kernel
from confacq_stream.geometry.projection import project
from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.training import TrainingSet

_AXES_WATCHED = 3
FALSE_ALARM_LEVEL = 0.001
_MOST_REMEMBERED = 4096
_FEWEST_A_SIDE = 5
_CUTS_A_DOUBLING = 5


class DriftMonitor(Part):
    STORED = {"signals": "_signals", "drifts": "drifts"}

    def __init__(self, training: TrainingSet) -> None:
        self._training, self.drifts = training, 0
        self._signals: Points

    def start(self) -> None:
        self._axes = np.ascontiguousarray(self._training.axes[:_AXES_WATCHED])
        rows = self._training.reference
        reference = self._measure(rows if len(rows) else self._axes)  # any placeholder will do
        self._centre, self._spread = reference.mean(axis=0), reference.std(axis=0) + 1e-30
        self._signals = reference[:0].astype(np.float32)

    def restore(self, stored: Stored) -> None:
        self.start()
        super().restore(stored)

    def observe(self, points: Points) -> bool:
        """Take a fair draw from the stream, and say whether it shows a drift."""
        # Squashed, so that one wild sample is not a drift.
        signals = np.tanh((self._measure(points) - self._centre) / self._spread).astype(np.float32)
        self._signals = np.concatenate([self._signals, signals])
        if drifted := has_changed(self._signals):
            self._signals = self._signals[:0]
        elif len(self._signals) > _MOST_REMEMBERED:
            self._signals = self._signals[-_MOST_REMEMBERED // 2 :]
        self.drifts += drifted
        return drifted

    def _measure(self, points: Points) -> Floats:
        lengths = np.sqrt(np.square(points, dtype=np.float64).sum(axis=1))
        return np.column_stack([project(points, self._axes), lengths])


@kernel
def has_changed(signals: Points) -> bool:
    """Whether any column's newer rows have another mean than its older, by the paper's bound."""
    rows = len(signals)
    for column in range(signals.shape[1]):
        total = squares = newer_total = 0.0
        for row in range(rows):
            total += signals[row, column]
            squares += np.float64(signals[row, column]) ** 2
        variance = max(squares / rows - (total / rows) ** 2, 0.0)
        surprise, cut = np.log(2 * np.log(rows) / FALSE_ALARM_LEVEL), _FEWEST_A_SIDE
        for newer in range(1, rows - _FEWEST_A_SIDE + 1):
            newer_total += signals[rows - newer, column]
            if newer < cut:
                continue
            # The bound allows for cuts that grow apart with their age, not for one at every row.
            cut, older = newer + 1 + newer // (2 * _CUTS_A_DOUBLING), rows - newer
            scale = surprise * (1 / (newer - _FEWEST_A_SIDE + 1) + 1 / (older - _FEWEST_A_SIDE + 1))
            gap = abs(newer_total / newer - (total - newer_total) / older)
            if gap > np.sqrt(2 * variance * scale) + 2 / 3 * scale:
                return True
    return False
