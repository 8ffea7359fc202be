import pytest

from confacq_stream.pool import prices
from tests.pool import literal
from tests.pool.literal import METHODS, random_case


@pytest.mark.parametrize("seed", range(10))
def test_no_choice_of_rows_beats_the_bound(seed):
    case = random_case(seed, pool=9, evaluation=12 if seed % 2 else None, train=4, classes=2)
    best = literal.optimum(case, 3)
    for method in METHODS:
        selection = case.select(3, method=method)
        assert selection.gain - 1e-9 <= best <= selection.bound + 1e-9


def test_the_search_tightens_the_bound_whatever_was_bought(monkeypatch):
    case = random_case(0, pool=300, evaluation=300, train=20, classes=1)
    greedy, at_random = case.select(20), case.select(20, method="random")
    assert greedy.gain <= at_random.bound < 1.15 * greedy.gain
    monkeypatch.setattr(prices, "MOST_PAIRS", 0)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)
    assert greedy.gain <= greedy.bound < 0.9 * case.select(20).bound


def test_the_bound_is_met_when_one_class_is_bought_whole():
    case = random_case(0, pool=8, classes=1)
    assert case.select(8).bound == pytest.approx(case.gain(case.rows))


@pytest.mark.parametrize("most_pairs", [prices.MOST_PAIRS, 0])
def test_the_conditions_are_those_of_the_paper_whatever_the_method(most_pairs, monkeypatch):
    monkeypatch.setattr(prices, "MOST_PAIRS", most_pairs)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)
    seen = set()
    for seed in range(24):
        case = random_case(seed, pool=8, evaluation=5, train=5, classes=1 + seed % 3)
        budget = 2 + seed % 2
        expected = (
            literal.top_b_independent(case, budget),
            literal.sa(case, budget, dominance=True)[1],
        )
        for method in ("sa", "random"):
            selection = case.select(budget, method=method)
            assert (selection.top_b_independence, selection.progressive_dominance) == expected
        seen.add(expected)
    assert len(seen) == 4


def test_certifying_is_optional():
    selection = random_case(0).select(3, certify=False)
    assert (
        selection.bound is selection.top_b_independence is selection.progressive_dominance is None
    )
