import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from confacq_stream import InputError, Selector
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.pool.settings import SelectSettings
from tests.pool.literal import random_case

X, Y = load_wine(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(Y))
X, Y = X[ORDER], Y[ORDER]
NAMES = [f"c{column}" for column in range(X.shape[1])]


def fitted(**settings):
    return Selector(**{"budget": 8, "model": "naive-bayes"} | settings).fit(X[:30], Y[:30])


def test_its_parameters_are_the_commands_settings():
    reading = TableOptions().model_dump(include=set(Selector().get_params()))
    implied = {"method": None, "objective": None}  # each depends on whether the other is given
    assert Selector().get_params() == SelectSettings(budget=100).model_dump() | reading | implied


def test_a_clone_is_unfitted_and_picks_the_same():
    selector = fitted(method="da", seed=3)
    twin = clone(selector)
    with pytest.raises(NotFittedError):
        twin.select(X[30:])
    rows = twin.fit(X[:30], Y[:30]).select(X[30:]).rows
    assert rows.tolist() == selector.select(X[30:]).rows.tolist()
    assert len(selector.set_params(budget=3).select(X[30:]).rows) == 3


@pytest.mark.parametrize(
    "table",
    [
        lambda x, names: pd.DataFrame(x, columns=names, index=np.arange(len(x))[::-1]),
        lambda x, names: pl.DataFrame(x, schema=names, orient="row"),
        lambda x, names: [dict(zip(names, row, strict=True)) for row in x],
    ],
)
def test_frames_and_dicts_pick_as_arrays_do_whatever_the_order_of_columns(table):
    selector = Selector(8, model="naive-bayes").fit(table(X[:30], NAMES), pd.Series(Y[:30]))
    selection = selector.select(table(X[30:, ::-1], NAMES[::-1]))
    assert selection.rows.tolist() == fitted().select(X[30:]).rows.tolist()
    assert set(selection.predicted) <= {0, 1, 2}


def test_a_fitted_model_is_used_as_it_is_and_never_changed():
    x = X / X.std(axis=0)
    model = LogisticRegression(max_iter=500).fit(x, (Y + 1) % 3)
    weights = model.coef_.copy()
    selector = Selector(6, model=model, refit_every=3).fit(x[:30], Y[:30])
    selection = selector.select(x[30:], Y[30:])
    assert selection.predicted[:3] == model.predict(x[30:][selection.rows[:3]]).tolist()
    assert (model.coef_ == weights).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fitted(budget=149).select(X[30:]), "149, but the pool has only 148 rows"),
        (lambda: fitted().select(X[:0]), "the pool has no rows"),
        (lambda: fitted().select(X[:, :5]), "the pool: expected 13 features but found 5"),
        (lambda: fitted().select(X, Y[:5]), "one label for each of 178 rows"),
        (lambda: fitted().fit(X, Y, X[:0]), "evaluation has no rows"),
        (lambda: fitted(method="best"), "method cannot be 'best'"),
        (lambda: fitted(budget=0), "budget cannot be 0"),
        (lambda: fitted(method="auto"), "needs a `time_limit`"),
        (lambda: fitted(time_limit=5), "is for `method` auto"),
        (lambda: fitted(method="ba", dominance=True), "is for `method` sa"),
        (lambda: fitted().probability_correct(X, X[30:35], Y[30:35]), "at least 20"),
        (lambda: fitted().probability_correct(X, X[:30], Y[:30]), "neither training rows"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_confidence_is_equation_one_row_by_row():
    case = random_case(0)
    np.testing.assert_allclose(case.selector(1).confidence(case.evaluation), case.confidences([]))


def test_the_probability_of_being_correct_rises_with_confidence_and_matches_new_rows():
    x, y = load_digits(return_X_y=True)
    train, labelled, new = np.split(np.random.default_rng(0).permutation(len(y)), [40, 900])
    selector = Selector(model="logistic", scale="none").fit(x[train], y[train])
    chances = selector.probability_correct(x[new], x[labelled], y[labelled])
    least, *_, most = np.array_split(chances[np.argsort(selector.confidence(x[new]))], 4)
    assert least.mean() + 0.1 < most.mean()
    correct = selector.model_.predict(x[new]) == y[new]
    for rows in (chances < 0.8, chances >= 0.8):
        assert chances[rows].mean() == pytest.approx(correct[rows].mean(), abs=0.08)


def test_it_buys_for_accuracy_unless_a_method_of_the_paper_is_named():
    def picks(**settings):
        return Selector(8, **settings).fit(X[:30], Y[:30]).select(X[30:]).rows.tolist()

    assert picks() == picks(objective="accuracy") == picks(objective="accuracy", method="sa")
    assert picks(method="sa") == picks(objective="confidence") != picks()
