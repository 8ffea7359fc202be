import json
from math import dist, exp

import numpy as np
import pytest
from scipy.stats import binom

from confacq_stream import InputError
from confacq_stream.bias import ShiftMonitor, shift_test
from confacq_stream.bias.monitor import MEMORY, _witness_gap


def watch(bought, references, monitor=None):
    monitor = monitor or ShiftMonitor()
    for pair in zip(bought, references, strict=True):
        monitor.update(*pair)
    return monitor


@pytest.mark.parametrize("width", [1, 5, 70])
def test_the_witness_equals_its_definition(width):
    random = np.random.default_rng(width)
    past = random.normal(size=(20, 2, width)).astype(np.float32)
    pair = random.normal(size=(2, width)).astype(np.float32)

    def witness(row):
        return sum(
            exp(-(dist(row, bought) ** 2) / 32) - exp(-(dist(row, drawn) ** 2) / 32)
            for bought, drawn in past
        )

    gap = _witness_gap(past, pair, 4.0)
    assert gap == pytest.approx(witness(pair[0]) - witness(pair[1]), abs=1e-5)
    assert _witness_gap(past, pair[::-1].copy(), 4.0) == pytest.approx(-gap, abs=1e-5)


def test_fair_buying_under_drift_keeps_to_the_level():
    random = np.random.default_rng(0)
    drift = np.cumsum(random.normal(0, 0.3, (200, 1, 100, 3)), axis=2)
    allowed = binom.ppf(0.999, 200, 0.1)
    runs = random.normal(size=(200, 2, 100, 3))
    assert sum(watch(*run, ShiftMonitor(0.1)).alarmed for run in runs + drift) <= allowed


@pytest.mark.parametrize(("mean", "spread"), [(0.7, 1), (0, 0.4)])
def test_a_skew_raises_the_alarm_and_is_sized(mean, spread):
    random = np.random.default_rng(0)
    bought, references = random.normal(mean, spread, (600, 4)), random.normal(size=(600, 4))
    summary = watch(bought, references).summary()
    assert summary["alarmed_at"] <= 80
    assert summary["evidence"] >= 20
    assert summary["mmd2"] == pytest.approx(shift_test(bought, references).mmd2, rel=0.25)


def test_a_skew_that_begins_late_is_caught():
    bought, references = np.random.default_rng(1).normal(size=(2, 2300, 4))
    bought[2000:] += 1
    assert 2000 < watch(bought, references).summary()["alarmed_at"] < 2200


@pytest.mark.parametrize("cut", [0, 1, 17, MEMORY + 5])
def test_a_restart_changes_nothing(cut):
    bought, references = np.random.default_rng(0).normal(size=(2, 300, 3))
    bought += 0.3
    whole = watch(bought, references)
    resumed = ShiftMonitor()
    resumed.restore(watch(bought[:cut], references[:cut]).state())
    watch(bought[cut:], references[cut:], resumed)
    assert resumed.summary() == whole.summary()
    np.testing.assert_equal(resumed.state(), whole.state())


def test_a_long_plain_skew_neither_overflows_nor_grows_the_state():
    references = np.random.default_rng(0).normal(size=(3000, 2))
    early, late = watch(references[:1] + 9, references[:1]), watch(references + 9, references)
    assert json.loads(json.dumps(late.summary(), allow_nan=False))["alarmed"]
    assert all(late.state()[name].shape == array.shape for name, array in early.state().items())


def test_constant_rows_are_no_evidence():
    summary = watch(np.ones((40, 3)), np.ones((40, 3))).summary()
    assert not summary["alarmed"]
    assert summary["mmd2"] is None
    assert summary["evidence"] == pytest.approx(1)


def test_rows_of_wildly_different_sizes_give_numbers():
    bought, references = np.random.default_rng(0).normal(0, 1e-6, (2, 60, 2))
    bought[25], references[31] = 1e15, -1e15
    summary = watch(bought, references).summary()
    assert np.isfinite([summary["mmd2"], summary["evidence"]]).all()


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (([1, 2], [1]), "same length"),
        (([1, 2, 3], [1, 2, 3]), "expected 2 features"),
        (([1, np.nan], [1, 2]), "missing or infinite"),
    ],
)
def test_a_bad_pair_is_refused_and_not_counted(pair, message):
    monitor = watch([[0, 1]], [[1, 0]])
    with pytest.raises(InputError, match=message):
        monitor.update(*pair)
    assert monitor.summary()["pairs"] == 1


@pytest.mark.parametrize("alpha", [0, 1])
def test_bad_settings_are_refused(alpha):
    with pytest.raises(InputError):
        ShiftMonitor(alpha)
