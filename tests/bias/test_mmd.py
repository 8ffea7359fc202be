import tracemalloc
from itertools import combinations
from math import dist, exp
from statistics import median

import numpy as np
import pytest
from scipy.stats import binom

from confacq_stream import InputError
from confacq_stream.bias import mmd, shift_test


def slow_mmd2(first, second, bandwidth):
    def mean_kernel(pairs):
        values = [exp(-(dist(a, b) ** 2) / (2 * bandwidth**2)) for a, b in pairs]
        return sum(values) / len(values)

    across = mean_kernel((a, b) for a in first for b in second)
    return mean_kernel(combinations(first, 2)) + mean_kernel(combinations(second, 2)) - 2 * across


@pytest.fixture(params=["every pair", "landmarks"])
def either_route(request, monkeypatch):
    monkeypatch.setattr(mmd, "BLOCK", 16)
    if request.param == "landmarks":
        monkeypatch.setattr(mmd, "SMALL", 20)
        monkeypatch.setattr(mmd, "LANDMARKS", 10)
        monkeypatch.setattr(mmd, "BANDWIDTH_ROWS", 20)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(("m", "n", "width"), [(2, 2, 1), (2, 40, 3), (33, 17, 8), (32, 48, 2)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_mmd2_equals_the_double_loop(m, n, width, offset):
    random = np.random.default_rng(m)
    first = random.normal(size=(m, width)) + offset
    second = random.normal(0.4, 1.5, (n, width)) + offset
    second[0] = first[0]
    result = shift_test(first, second, permutations=9)
    assert result.mmd2 == pytest.approx(slow_mmd2(first, second, result.bandwidth), abs=1e-12)


def test_float32_blocks_stay_close_despite_a_far_row(monkeypatch):
    first, second = np.random.default_rng(0).normal(size=(2, 300, 5))
    first[0] = 1e8
    exact = shift_test(first, second, bandwidth=3, permutations=1)
    monkeypatch.setattr(mmd, "SMALL", 100)
    monkeypatch.setattr(mmd, "LARGE", 100)
    blocked = shift_test(first, second, bandwidth=3, permutations=1)
    assert blocked.mmd2 == pytest.approx(exact.mmd2, abs=1e-6)


@pytest.mark.usefixtures("either_route")
def test_a_far_cluster_is_measured_exactly():
    first, second = np.random.default_rng(0).normal(size=(2, 40, 2))
    first[:9] += 1e9
    second[:5] += 1e9
    result = shift_test(first, second, bandwidth=1)
    assert result.mmd2 == pytest.approx(slow_mmd2(first, second, 1), abs=1e-9)


def test_the_bandwidth_is_the_median_pooled_distance():
    pooled = np.random.default_rng(0).normal(size=(30, 3))
    expected = median(dist(a, b) for a, b in combinations(pooled, 2))
    assert shift_test(pooled[:10], pooled[10:]).bandwidth == pytest.approx(expected)


def test_the_p_value_is_the_share_of_all_splits_that_are_as_far_apart():
    pooled = np.array([[0.0], [0.3], [1.4], [1.0], [1.9], [2.2], [3.0]])
    statistics = [
        slow_mmd2(pooled[list(chosen)], np.delete(pooled, chosen, axis=0), 1)
        for chosen in combinations(range(7), 3)
    ]
    expected = np.mean(np.array(statistics) >= statistics[0])
    result = shift_test(pooled[:3], pooled[3:], bandwidth=1, permutations=20_000)
    assert result.p_value == pytest.approx(expected, abs=0.01)


@pytest.mark.usefixtures("either_route")
def test_it_rejects_at_its_level_without_shift_and_surely_with_it():
    random = np.random.default_rng(0)
    results = [
        shift_test(random.normal(size=(15, 2)), random.normal(size=(35, 2)), permutations=39)
        for _ in range(300)
    ]
    low, high = binom.interval(0.999, 300, 0.1)
    assert low <= sum(result.p_value <= 0.1 for result in results) <= high
    assert min(result.mmd2 for result in results) < 0
    wider = shift_test(random.normal(size=(90, 2)), random.normal(0, 3, (60, 2)))
    assert wider.p_value == 0.001


@pytest.mark.usefixtures("either_route")
def test_rows_that_are_nearly_all_equal_give_numbers():
    first, second = np.zeros((2, 200, 2))
    second[7] = 1
    result = shift_test(first, second, permutations=99)
    assert result.mmd2 == pytest.approx(0, abs=1e-12)
    assert result.p_value == 1


def test_memory_is_far_below_that_of_the_kernel_matrix():
    first, second = np.random.default_rng(0).normal(size=(2, 6000, 4))
    shares = []
    tracemalloc.start()
    shift_test(first, second, permutations=99, progress=shares.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 12_000**2 / 20
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("first", "second", "settings", "message"),
    [
        ([[1, 2]], [[1, 2], [3, 4]], {}, "first sample needs at least 2 rows"),
        ([1, 2], [], {}, "second sample needs at least 2 rows"),
        ([[1, 2], [3, 4]], [1, 2], {}, "2 columns and the second has 1"),
        ([5, 5], [5, 5, 5], {}, "nothing to compare"),
        ([1, np.nan], [1, 2], {}, "missing or infinite"),
        (["a", "b"], [1, 2], {}, "numbers only"),
        ([1e200, -1e200], [1e199, 0], {}, "too large"),
        ([1, 2], [3, 4], {"bandwidth": 1e-310}, "too small"),
        ([1, 2], [3, 4], {"bandwidth": 0}, "bandwidth"),
        ([1, 2], [3, 4], {"permutations": 10**9}, "permutations"),
    ],
)
def test_unusable_input_is_explained(first, second, settings, message):
    with pytest.raises(InputError, match=message):
        shift_test(first, second, **settings)
