"""Selection under policies other than the paper's."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs

from confacq_stream import InputError, Selector
from confacq_stream.policies.accuracy import Accuracy
from confacq_stream.policies.by_influence import ByInfluence
from confacq_stream.pool import greedy, prices
from confacq_stream.pool.problem import Rounds
from confacq_stream.pool.selection import select
from confacq_stream.pool.settings import SelectSettings
from tests.pool import literal
from tests.pool.literal import METHODS


class Squared(ByInfluence):
    """Ranks as the CIP does, but not in a way that the short cuts know."""

    def scores(self, factors, totals):
        return totals() * abs(totals())


@pytest.mark.parametrize("most_pairs", [prices.MOST_PAIRS, 0])
@pytest.mark.parametrize("method", ["ba", "knn-ba"])
def test_a_policy_from_outside_is_followed_exactly(monkeypatch, method, most_pairs):
    monkeypatch.setattr(prices, "MOST_PAIRS", most_pairs)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)
    case = literal.random_case(1, pool=60, evaluation=40, repeats=False)
    problem = case.selector(8)._problem(case.pool)
    selection = select(problem, SelectSettings(budget=8, method=method), policy=Squared)
    assert selection.rows.tolist() == case.select(8, method=method).rows.tolist()
    assert selection.gain == pytest.approx(case.gain(selection.rows))


def test_a_policy_hears_of_each_purchase_and_refit():
    heard = []

    class Listener(ByInfluence):
        def on_purchase(self, point, code):
            heard.append(point)

        def on_refit(self):
            heard.append([0, 0])

    case = literal.random_case(1, pool=60, evaluation=40, repeats=False)
    settings = SelectSettings(budget=4, refit_every=2)
    problem = case.selector(4)._problem(case.pool)
    rows = select(problem, settings, case.d.__getitem__, policy=Listener).rows
    np.testing.assert_array_equal(heard, np.insert(case.D[rows], 2, 0, axis=0))


@pytest.mark.parametrize("most_pairs", [prices.MOST_PAIRS, 0])
@pytest.mark.parametrize("evaluation", [90, None])
@pytest.mark.parametrize("seed", range(3))
def test_lazy_greedy_for_accuracy_is_exact(monkeypatch, seed, evaluation, most_pairs):
    monkeypatch.setattr(prices, "MOST_PAIRS", most_pairs)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 0)
    monkeypatch.setattr(greedy, "_FEWEST_LEADERS", 7)
    monkeypatch.setattr(greedy, "_FIRST_RESCORED", 2)
    case = literal.random_case(seed, pool=120, evaluation=evaluation, train=9)
    selection = case.select(30, objective="accuracy")
    rows, scores = literal.for_accuracy(case, 30)
    assert selection.rows.tolist() == rows
    assert selection.scores == pytest.approx(scores)
    assert selection.gain == pytest.approx(case.gain(rows))
    assert selection.bound is None


def test_margin_buys_the_smallest_gaps():
    case = literal.random_case(0, pool=50, repeats=False)
    top = np.sort(case.model.predict_proba(case.pool))
    expected = np.argsort(top[:, -1] - top[:, -2])[:10]
    assert case.select(10, policy="margin").rows.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"policy": "margin", "method": "da"}, "ranks each row alone"),
        ({"objective": "accuracy", "dominance": True}, "dominance"),
        ({"objective": "audit"}, "objective"),
    ],
)
def test_what_a_policy_cannot_do_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        literal.random_case(0).select(3, **settings)


@pytest.mark.parametrize("settings", [{}, {"method": "da", "delta_b": 5}, {"refit_every": 20}])
def test_buying_for_accuracy_beats_buying_at_random(settings, monkeypatch):
    monkeypatch.setattr(Accuracy, "least_evaluation_rows", 900)
    X, y = load_digits(return_X_y=True)

    def accuracy(**settings):
        selector = Selector(60, model="logistic", scale="none", **settings).fit(X[:40], y[:40])
        selection = selector.select(X[40:], y[40:])
        known = np.r_[:40, 40 + selection.rows]
        return (selector.fit(X[known], y[known]).model_.predict(X) == y).mean(), selection

    reached, selection = accuracy(objective="accuracy", **settings)
    assert selection.evaluation_rows == 900
    assert reached > np.mean([accuracy(method="random", seed=seed)[0] for seed in range(3)]) + 0.01


@pytest.mark.parametrize("settings", [{}, {"objective": "accuracy"}, {"policy": "margin"}])
@pytest.mark.parametrize("labelled", [0, 2])
def test_a_cold_start_finds_every_cluster(settings, labelled):
    X, y = make_blobs([200, 100, 40, 40], centers=20 * np.eye(4), shuffle=False, random_state=0)
    selector = Selector(4, model="logistic", scale="none", **settings)
    selector = selector.fit(X[:labelled], y[:labelled]) if labelled else selector.fit(X)
    selection = selector.select(X)
    assert {*y[:labelled], *y[selection.rows]} == {0, 1, 2, 3}
    assert selection.predicted == [0 if labelled else None] * 4
    later = selector.set_params(budget=8, refit_every=4).select(X, y)
    assert later.rows[:4].tolist() == selection.rows.tolist()
    assert later.predicted[4:] == y[later.rows[4:]].tolist() != []


@pytest.mark.parametrize("objective", ["confidence", "accuracy"])
def test_pending_rows_count_as_covered(objective):
    case = literal.random_case(2, pool=150, evaluation=100, train=9, repeats=False)
    problem = case.selector(1)._problem(case.pool)
    first = case.select(1, objective=objective).rows
    pool = np.vstack([problem.pool, problem.pool[first] + 1e-4])
    settings = SelectSettings(budget=6, objective=objective)
    later = select(replace(problem, pool=pool, pending=problem.pool[first]), settings).rows
    assert len(later) == 6
    assert not {first[0], 150} & set(later)


@pytest.mark.parametrize("objective", ["confidence", "accuracy"])
@pytest.mark.parametrize("method", METHODS)
def test_no_method_buys_a_copy(method, objective):
    case = literal.random_case(3, pool=30, evaluation=None, train=9, repeats=False)
    case.pool[0, 0] = 0.0
    pool = np.vstack([case.pool, case.pool[::-1], case.train, [[-0.0, case.pool[0, 1]]]])
    selection = case.selector(40, method=method, objective=objective).select(pool)
    assert len(selection.rows) > 0
    assert len(np.unique(np.vstack([case.train, pool[selection.rows]]), axis=0)) == 9 + len(
        selection.rows
    )
    assert selection.notes[0].endswith("not worth buying: 40")
    assert not len(case.selector(2, method=method, objective=objective).select(case.train).rows)


def test_a_label_outside_the_classes_is_set_aside():
    X, y = make_blobs(60, centers=2, random_state=0)
    names = np.array(["cat", "dog"])[y]
    selector = Selector(
        4, model="naive-bayes", method="random", classes=["cat", "dog"], refit_every=2
    )
    selection = selector.fit(X[:20], names[:20]).select(X[20:], ["dgo"] * 40)
    assert selection.labels == [None] * 4
    assert "did you mean 'dog'" in selection.notes[0]


def test_a_cold_start_on_a_large_pool_scores_a_part_of_it_until_it_has_labels(monkeypatch):
    monkeypatch.setattr("confacq_stream.pool.problem._FEWEST_OFFERED_COLD", 200)
    monkeypatch.setattr("confacq_stream.pool.problem._OFFERED_PER_LABEL", 1)
    x, y = make_blobs(3000, centers=8, cluster_std=0.2, random_state=0)
    offered, each_round = [], Rounds._round

    def counted(self, rows, bought):
        offered.append(len(rows))
        return each_round(self, rows, bought)

    monkeypatch.setattr(Rounds, "_round", counted)
    rows = Selector(16, refit_every=8).fit(x).select(x, y).rows
    assert offered[:2] == [200, 2992]
    assert len(set(rows)) == 16
    assert len(set(y[rows[:8]])) == 8
