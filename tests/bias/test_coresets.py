import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from confacq_stream import InputError
from confacq_stream.bias import coreset, coresets

METHODS = ["sensitivity", "naive", "uniform"]


def bought(load):
    x, y = load(return_X_y=True)
    return scale(x), y, np.random.default_rng(0).choice([0.05, 0.9], len(y), p=[0.2, 0.8])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 40, 177])
def test_it_has_the_size_asked_and_no_row_weighs_less_than_before(method, size):
    x, y, p = bought(load_wine)
    result = coreset(x, y, size, p, method=method, vectors=20, tries=5)
    assert len(result.rows) == size
    assert (np.diff(result.rows) > 0).all()
    assert (result.weights >= 1 / p[result.rows] - 1e-9).all()


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_epsilon_at_the_best_fit_is_scikit_learns_relative_error_in_log_loss(load):
    x, y, p = bought(load)
    result = coreset(x, y, 30, p, radius=1e-9, vectors=2, method="uniform")
    fit = LogisticRegression().fit(x, y, sample_weight=(1 / p) / np.mean(1 / p))
    shares = fit.predict_proba(x)
    whole = log_loss(y, shares, sample_weight=1 / p, normalize=False)
    part = log_loss(
        y[result.rows], shares[result.rows], sample_weight=result.weights, normalize=False
    )
    assert result.epsilon == pytest.approx(abs(part - whole) / whole, rel=1e-5)


def test_a_draw_is_unbiased_and_weighs_one_over_p_m_q():
    random = np.random.default_rng(0)
    importance, weights = np.array([1.0, 2, 3, 4, 100]), np.array([5.0, 1, 2, 1, 1])
    draws = [coresets._draw(importance, weights, np.arange(5), 3, random) for _ in range(2000)]
    drawn = np.vstack([draw.toarray() for draw in draws]) * weights.sum()
    # The last row is always kept, and the others share two draws.
    assert drawn.max(axis=0) == pytest.approx(weights / [0.2, 0.4, 0.6, 0.8, 1])
    assert drawn.mean(axis=0) == pytest.approx(weights, rel=0.12)


def test_sensitivity_and_the_naive_search_both_beat_uniform_sampling():
    x, y, p = bought(load_breast_cancer)
    errors = {
        method: np.median(
            [coreset(x, y, 60, p, method=method, vectors=200, seed=s).epsilon for s in range(5)]
        )
        for method in METHODS
    }
    assert errors["sensitivity"] < errors["uniform"] / 2
    assert errors["naive"] < errors["uniform"]


def test_blocks_do_not_change_the_result(monkeypatch):
    x, y, p = bought(load_wine)
    whole = coreset(x, y, 30, p, vectors=50)
    monkeypatch.setattr(coresets, "CELLS", 1)
    blocked = coreset(x, y, 30, p, vectors=50)
    assert blocked.rows.tolist() == whole.rows.tolist()
    assert blocked.epsilon == pytest.approx(whole.epsilon)


@pytest.mark.parametrize("method", METHODS)
def test_far_apart_duplicates_give_numbers(method):
    result = coreset([[-1e4]] * 20 + [[1e4]] * 20, "a" * 20 + "b" * 20, 6, method=method)
    assert np.isfinite(result.epsilon)
    assert result.weights.sum() == pytest.approx(40, rel=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1], [2], [3]], "aab", 3), "less than the 3 labelled rows"),
        (([[1], [2], [3]], "aab", 0), "size"),
        (([[1], [2], [3]], "aaa", 2), "the labels have 1"),
        (([[1], [1], [1]], "aab", 2), "same features"),
        (([[1], [2], [3]], "ab", 2), "3 rows, 2 labels"),
        (([[1], [2], [3]], "aab", 2, [1, 0, 1]), "probability must be above 0"),
        (([[1]], "a", 1), "at least 2 rows"),
    ],
)
def test_unusable_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        coreset(*arguments)
