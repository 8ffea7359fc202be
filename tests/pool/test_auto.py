import time

import pytest
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from confacq_stream.policies.by_influence import ByInfluence
from confacq_stream.pool import auto
from tests.pool.literal import Stripes, random_case

CASE = random_case(0, pool=200, evaluation=100, train=20, repeats=False)


def taking(monkeypatch, seconds):
    """Make the probe, a tenth of the pool, report a tenth of these times."""
    monkeypatch.setattr(auto, "_seconds", lambda method, *_: seconds[method] / 10)


def test_with_time_to_spare_it_is_sa_and_the_probe_leaves_no_trace():
    selection, plain = CASE.select(10, method="auto", time_limit="1h"), CASE.select(10)
    assert selection.method == "sa"
    assert selection.gains.tolist() == plain.gains.tolist()
    assert selection.bound == plain.bound


@pytest.mark.parametrize(("limit", "method"), [(3500, "knn-sa"), (2500, "ba"), (1500, "knn-ba")])
def test_it_takes_the_best_method_that_fits(monkeypatch, limit, method):
    taking(monkeypatch, {"sa": 4000, "knn-sa": 3000, "ba": 2000, "knn-ba": 1000})
    selection = CASE.select(10, method="auto", time_limit=limit)
    assert selection.method == method
    assert selection.rows.tolist() == CASE.select(10, method=method).rows.tolist()
    assert (selection.bound is None) == method.startswith("knn")


def test_if_none_fits_sa_runs_on_as_much_of_the_pool_as_there_is_time_for(monkeypatch):
    taking(monkeypatch, dict.fromkeys(ByInfluence.timed_methods, 20_000))
    selection = CASE.select(10, method="auto", time_limit=5099)
    assert "among 50 random rows of the 200" in selection.notes[0]
    assert selection.gain == pytest.approx(CASE.gain(selection.rows))
    assert len(selection.rows) == 10


def test_a_limit_that_is_already_past_still_selects():
    assert len(CASE.select(3, method="auto", time_limit=1e-9).rows) == 3


def test_a_hopeless_limit_is_not_spent_on_more_probes(monkeypatch):
    probed = []
    monkeypatch.setattr(auto, "_seconds", lambda method, *_: probed.append(method) or 10_000)
    CASE.select(10, method="auto", time_limit=1000)
    assert probed == ["sa"]


def test_compilation_counts_against_neither_the_limit_nor_the_seconds(monkeypatch):
    def compiling(self, X):
        with global_compiler_lock:
            clock[0] += 1000
        return predict_proba(self, X)

    clock, predict_proba = [0], Stripes.predict_proba
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(event, "timer", lambda: clock[0])
    monkeypatch.setattr(Stripes, "predict_proba", compiling)
    selection = CASE.select(10, method="auto", time_limit=1)
    assert clock[0] >= 1000
    assert selection.seconds == 0
    assert selection.rows.tolist() == CASE.select(10).rows.tolist()
