"""The figures for each class, where there are very many."""

import tracemalloc

import numpy as np
import pytest

from confacq_stream.estimates.classes import Mistakes, Tally, findings


def test_thousands_of_classes_are_tallied_without_a_table_of_every_pair(monkeypatch):
    def tally(size):
        rng = np.random.default_rng(0)
        said = rng.integers(size, size=1000)
        mistakes = Mistakes(said[:200], (said[:200] + 1) % size, np.ones(200), np.ones(200))
        shares = np.bincount(said, None, size) / 1000
        return Tally.of(shares, 1000, np.full(size, 0.8), np.full(size, 0.01), mistakes)

    tracemalloc.start()
    many = tally(11_000)
    findings(many, [*map(str, range(11_000))], {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert many.missed.sum() == pytest.approx(0.2)

    at_once = tally(50)
    monkeypatch.setattr("confacq_stream.estimates.classes._MOST_CELLS", 200)
    np.testing.assert_allclose(tally(50), at_once)
