import pytest

from confacq_stream.offline import auto
from tests.offline.literal import random_case

CASE = random_case(0, pool=200, evaluation=100, train=20)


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
    taking(monkeypatch, dict.fromkeys(auto.BEST_FIRST, 20_000))
    selection = CASE.select(10, method="auto", time_limit=5099)
    assert "among 50 random rows of the 200" in selection.notes[0]
    assert selection.gain == pytest.approx(CASE.gain(selection.rows))
    assert len(selection.rows) == 10


def test_a_limit_that_is_already_past_still_selects():
    assert len(CASE.select(3, method="auto", time_limit=1e-9).rows) == 3
