import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor

from confacq_stream.features.metric import Metric
from confacq_stream.learning.regressor import Regressor
from confacq_stream.policies.confidence import Confidence
from confacq_stream.pool import prices
from confacq_stream.pool.problem import Rounds
from confacq_stream.pool.settings import SelectSettings
from tests.pool import literal
from tests.pool.literal import METHODS, Case, Stripes, random_case

SEEDS = range(6)


def cases():
    for seed in SEEDS:
        yield random_case(seed, evaluation=None if seed % 2 else 16, classes=(3, 2, 1)[seed // 2])


@pytest.fixture(params=["table", "no table"])
def _either_way(request, monkeypatch):
    if request.param == "no table":
        monkeypatch.setattr(prices, "MOST_PAIRS", 0)
        monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)


def check(case, selection, expected):
    assert selection.rows.tolist() == list(expected)
    curve = [case.gain(expected[: count + 1]) for count in range(len(expected))]
    np.testing.assert_allclose(selection.curve, curve, atol=1e-9)
    assert selection.predicted == case.d[expected].tolist()


@pytest.mark.usefixtures("_either_way")
class TestAgainstTheLiteralReading:
    def test_ba(self):
        for case in cases():
            check(case, case.select(8, method="ba"), literal.ba(case, 8))

    def test_ba_independent_gains_the_sum_of_its_first_cips(self):
        for case in cases():
            selection = case.select(8, method="ba-independent")
            check(case, selection, literal.ba_independent(case, 8))
            first = case.cips([], case.rows)
            assert selection.gains == pytest.approx([first[row] for row in selection.rows])

    def test_sa(self):
        for case in cases():
            selection = case.select(10)
            check(case, selection, literal.sa(case, 10)[0])
            assert (selection.gains > 0).all()
            np.testing.assert_allclose(np.cumsum(selection.gains), selection.curve)

    def test_sa_with_dominance(self):
        differs = 0
        for seed in range(16):
            case = random_case(seed, 10, 4, train=4, classes=1 + seed % 2, repeats=False)
            rows, always = literal.sa(case, 5, dominance=True)
            selection = case.select(5, dominance=True)
            check(case, selection, rows)
            assert selection.progressive_dominance == always
            differs += rows != literal.sa(case, 5)[0]
        assert differs

    @pytest.mark.parametrize(("budget", "k"), [(3, 1), (4, 2), (20, 1), (3, 1000)])
    def test_knn(self, budget, k):
        for case in list(cases())[:4]:
            rows = literal.candidates(case, budget, k)
            assert case.selector(budget, k=k).candidates(case.pool).tolist() == rows
            check(case, case.select(budget, method="knn-ba", k=k), literal.ba(case, budget, rows))
            expected = literal.sa(case, budget, rows)[0]
            check(case, case.select(budget, method="knn-sa", k=k), expected)

    @pytest.mark.parametrize("method", ["sa", "ba"])
    def test_balanced_ranks_by_the_factor_but_reports_plain_gains(self, method):
        differs = 0
        for case in list(cases())[:4]:
            top = np.sort(case.model.predict_proba(case.pool), axis=1)
            factors = 0.01 + 1 - (top[:, -1] - top[:, -2])
            rows = getattr(literal, method)(case, 6, factors=factors)
            selection = case.select(6, method=method, objective="balanced")
            check(case, selection, rows[0] if method == "sa" else rows)
            differs += selection.rows.tolist() != case.select(6, method=method).rows.tolist()
        assert differs

    def test_da_with_the_engines_trees(self):
        case, grown = random_case(0, evaluation=40, train=12), []

        def fit(points, targets):
            grown.append(Regressor.grow(points, targets, 0))
            return grown[0].refit(points, targets).estimate

        rows, estimates = literal.da(case, 7, 3, fit, paper=False)
        selection = case.select(7, method="da", delta_b=3)
        check(case, selection, rows)
        np.testing.assert_allclose(selection.gains, estimates, atol=1e-6)

    def test_no_row_is_picked_twice_among_duplicates(self):
        rng = np.random.default_rng(0)
        rows = rng.integers(3, size=(60, 2)).astype(float)
        for evaluation in (rows[4:30], None):
            case = Case(Stripes().fit(rows), rows[:4], evaluation, rows[30:])
            for method in METHODS:
                picked = case.select(30, method=method).rows.tolist()
                assert 0 < len(picked) == len(set(picked))
                assert len(picked) == 5 or method not in ("da", "random", "equal")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "regressor"),
    [
        ("forest", RandomForestRegressor(random_state=0)),
        ("knn", KNeighborsRegressor()),
        ("mlp", MLPRegressor(random_state=0)),
    ],
)
def test_da_by_the_papers_recipe(name, regressor):
    case = random_case(1, evaluation=12, train=9)
    selection = case.select(5, method="da", delta_b=3, regressor=name)
    # A forest's splits turn on the last bit of its targets, which the two sides sum differently.
    rows, estimates = literal.da(case, 5, 3, lambda x, y: regressor.fit(x, y).predict, paper=True)
    check(case, selection, rows)
    np.testing.assert_allclose(selection.gains, estimates, atol=0.02 if name == "forest" else 1e-5)


def test_sa_follows_gains_that_rise():
    risen = 0
    for seed in range(20, 32):
        case = random_case(seed, pool=16, evaluation=30, train=4)
        selection = case.select(6)
        check(case, selection, literal.sa(case, 6)[0])
        first = case.cips([], case.rows)
        pairs = zip(selection.rows, selection.gains, strict=True)
        risen += any(gain > first[row] + 1e-6 for row, gain in pairs)
    assert risen >= 3


def test_sa_picks_the_same_when_every_price_is_kept_exact():
    for seed in SEEDS:
        case = random_case(seed, pool=400, evaluation=None if seed % 2 else 300, train=12)
        problem = case.selector(150)._problem(case.pool)
        rounds = Rounds(
            problem,
            SelectSettings(budget=150),
            Confidence(problem.classifier, Metric(problem.classifier.space)),
        )
        turn = rounds.first()
        exact, rows = prices.Prices(turn.evaluation, turn.pool, turn.table), []
        while len(rows) < 150 and (row := exact.best()) is not None:
            rows.append(row)
            exact.buy(row)
            fresh = turn.pool.totals(turn.evaluation.subset(np.arange(len(turn.evaluation))))
            assert exact.cips[exact.unsold].tolist() == fresh[exact.unsold].tolist()
        assert case.select(150, certify=False).rows.tolist() == rounds.offered[rows].tolist()


def test_sa_takes_up_the_table_once_it_fits(monkeypatch):
    case = random_case(0, pool=300, evaluation=300, train=3, classes=1)
    expected = case.select(40)
    found, search = [], prices.table_if_sparse
    monkeypatch.setattr(prices, "MOST_PAIRS", 8000)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)
    monkeypatch.setattr(
        prices, "table_if_sparse", lambda *given: found.append(search(*given)) or found[-1]
    )
    selection = case.select(40)
    assert len(found[-1].members) <= 8000
    assert selection.rows.tolist() == expected.rows.tolist()
    assert selection.gains.tolist() == expected.gains.tolist()
    assert selection.bound >= expected.bound >= expected.gain


def test_equal_always_buys_from_the_smallest_class_that_has_rows_left():
    for case in cases():
        selection = case.select(24, method="equal")
        counts, left = np.bincount(case.t, minlength=3), np.bincount(case.d[case.rows], minlength=3)
        for row in selection.rows:
            assert case.d[row] == min(np.flatnonzero(left), key=counts.__getitem__)
            counts[case.d[row]] += 1
            left[case.d[row]] -= 1
        check(case, selection, selection.rows)


def test_random_is_a_seeded_shuffle():
    case = random_case(0, repeats=False)
    for seed in (1, 2):
        rows = np.random.default_rng(seed).permutation(24)[:9]
        check(case, case.select(9, method="random", seed=seed), rows)
