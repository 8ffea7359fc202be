"""The drift test, beside river's ADWIN on the same signals."""

import numpy as np
import pytest
from river.drift import ADWIN

from confacq_stream.stream.drift import FALSE_ALARM_LEVEL, has_changed

ROWS, CHANGE, STEP = 3000, 1500, 25


def signals(seed, shift):
    rows = np.random.default_rng(seed).normal(size=(ROWS, 4))
    rows[CHANGE:, seed % 4] += shift
    return np.tanh(rows).astype(np.float32)


def alarm(rows):
    return next((stop for stop in range(STEP, ROWS, STEP) if has_changed(rows[:stop])), None)


def rivers_alarm(column):
    detector = ADWIN(delta=FALSE_ALARM_LEVEL)
    for row, signal in enumerate(column.tolist()):
        detector.update(signal)
        if detector.drift_detected:
            return row
    return None


def test_a_steady_stream_raises_no_alarm():
    assert [alarm(signals(seed, 0)) for seed in range(20)] == [None] * 20


@pytest.mark.parametrize("shift", [0.4, -1, 3])
def test_a_change_in_any_column_is_found_about_as_soon_as_by_river(shift):
    streams = [signals(seed, shift) for seed in range(12)]
    ours = np.array([alarm(rows) for rows in streams]) - CHANGE
    theirs = [rivers_alarm(rows[:, seed % 4]) - CHANGE for seed, rows in enumerate(streams)]
    assert ours.min() > 0
    assert np.median(ours) == pytest.approx(np.median(theirs), rel=0.2, abs=STEP)


@pytest.mark.parametrize("rows", [1, 9, 10, 500])
def test_equal_rows_are_no_change(rows):
    assert not has_changed(np.full((rows, 4), 0.3, np.float32))
