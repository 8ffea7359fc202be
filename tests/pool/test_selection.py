import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from confacq_stream import InputError, Selector
from confacq_stream.pool.selection import select
from confacq_stream.pool.settings import SelectSettings
from tests.pool import literal
from tests.pool.literal import METHODS, Case, Stripes, random_case


def noisy_rows(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(60, 2))
    return rows, (rows.sum(axis=1) + rng.normal(size=60) > 0).astype(int)


@pytest.mark.parametrize("own_evaluation", [True, False])
def test_rounds_equal_the_literal_reading_under_each_refitted_classifier(own_evaluation):
    x, y = noisy_rows(0)
    evaluation, pool, truth = x[6:26] if own_evaluation else None, x[26:], y[26:]
    bought, predicted = [], []
    for _ in range(3):
        known = np.vstack([x[:6], pool[bought]]), np.concatenate([y[:6], truth[bought]])
        case = Case(KNeighborsClassifier(1).fit(*known), x[:6], evaluation, pool)
        for _ in range(3):
            bought += literal.ranked(case.cips(bought, case.rows))[:1]
            predicted.append(case.d[bought[-1]])

    selector = Selector(8, model=KNeighborsClassifier(1), scale="none", refit_every=3, method="sa")
    selection = selector.fit(x[:6], y[:6], evaluation).select(pool, truth)
    assert selection.rows.tolist() == bought[:8]
    assert selection.predicted == predicted[:8]
    assert selection.labels == truth[bought[:8]].tolist()
    assert selection.bound is None
    assert selector.select(pool, truth).rows.tolist() == bought[:8]
    assert selector.set_params(refit_every=0).select(pool).rows.tolist() != bought[:8]


@pytest.mark.parametrize("method", METHODS)
def test_rounds_never_look_at_the_label_of_a_row_that_is_not_bought(method):
    x, y = noisy_rows(1)
    selector = Selector(7, method=method, model="naive-bayes", refit_every=2).fit(x[:8], y[:8])
    selection = selector.select(x[8:], y[8:])
    assert len(set(selection.rows)) == 7
    lies = 1 - y[8:]
    lies[selection.rows] = y[8:][selection.rows]
    assert selector.select(x[8:], lies).rows.tolist() == selection.rows.tolist()


def test_rounds_take_new_classes_and_missing_labels():
    x, y = noisy_rows(2)
    answers = ["new" if row % 2 else None for row in range(52)]
    selector = Selector(20, method="random", model=KNeighborsClassifier(1), refit_every=4)
    selection = selector.fit(x[:8], y[:8]).select(x[8:], answers)
    assert set(selection.labels) == {"new", None}
    assert "new" in selection.predicted
    assert selection.notes == []


def test_a_failed_refit_keeps_the_classifier_and_says_so():
    class Once(Stripes):
        def fit(self, X, y=None):
            if len(X) > 5:
                raise RuntimeError("too many rows")
            return super().fit(X)

    case = random_case(0)
    selector = Selector(4, model=Once(), scale="none", method="sa", refit_every=2)
    selection = selector.fit(case.train, case.t, case.evaluation).select(case.pool, case.d)
    assert selection.rows.tolist() == case.select(4).rows.tolist()
    assert "too many rows" in selection.notes[1]


def test_rounds_need_an_oracle():
    with pytest.raises(InputError, match="needs the pool's labels"):
        random_case(0).select(4, refit_every=2)


@pytest.mark.parametrize("method", ["sa", "ba", "ba-independent", "knn-sa", "knn-ba"])
def test_budget_is_left_over_when_no_row_gains(method):
    rows = np.random.default_rng(0).normal(size=(20, 2))
    selection = Case(Stripes().fit(rows), rows[:10], rows[10:], rows[:10]).select(3, method=method)
    assert (len(selection.rows), selection.gain, selection.stopped) == (0, 0, "no_gain")
    assert selection.notes[-1].startswith("3 of the budget is left over")


def test_it_stops_at_the_first_ten_purchases_that_gain_too_little():
    case = random_case(0, pool=400, evaluation=400, train=20, repeats=False)
    whole, cut = case.select(150), case.select(150, stop_below=0.2)
    tens = np.convolve(whole.gains, np.ones(10), "valid")
    expected = 10 + np.flatnonzero(tens < 0.2 * tens[0])[0]
    assert 20 <= expected < len(whole.rows)
    assert cut.rows.tolist() == whole.rows[:expected].tolist()
    assert cut.stopped == "diminishing"


def test_a_skewed_selection_is_reported_or_stopped_and_a_random_one_is_not():
    rows = np.random.default_rng(0).normal(size=(900, 2))
    # Only the far corner of the pool is near the evaluation rows.
    case = Case(Stripes(1).fit(rows), rows[:5] - 3, rows[5:200] / 2 + 2, rows[200:])
    warned = case.select(80, method="ba")
    assert warned.shift["alarmed"]
    assert len(warned.rows) == 80
    stopped = case.select(80, method="ba", on_shift="stop")
    assert (stopped.stopped, len(stopped.rows)) == ("shift", warned.shift["alarmed_at"])
    assert case.select(80, method="ba", on_shift="off").shift is None
    assert len(case.select(700, method="random", on_shift="stop").rows) == 700


def test_progress_covers_the_pool_and_then_the_budget():
    x, y = load_digits(return_X_y=True)
    problem = Selector(model="naive-bayes").fit(x[:100], y[:100])._problem(x[100:400])
    told = []
    select(problem, SelectSettings(budget=9), None, lambda *now: told.append(now))
    assert told[told.index((0, 300, "Scoring the pool")) + 1] == (300,)
    assert (9, 9, "Selecting") in told
