import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.inspection import partial_dependence

from confacq_stream import InputError
from confacq_stream.bias import (
    effective_sample_size,
    inverse_probability_weights,
    post_stratified_weights,
    sed,
    standard_errors,
    surrogate_weights,
)


def test_sed_is_the_share_of_the_reference_at_or_below():
    assert sed([0, 1, 2, 2.5, 9], [3, 1, 2, 2]).tolist() == [0, 0.25, 0.75, 0.75, 1]


def test_surrogate_weights_put_the_initial_rows_first_and_sum_to_one():
    assert surrogate_weights([0.5, 0, 0.5], initial=1).tolist() == [0.5, 0.25, 0, 0.25]


@pytest.mark.parametrize(
    ("weights", "size"), [([], 0), ([0, 0], 0), ([7] * 5, 5), ([1, 3], 1.6), ([1e300, 1e300], 2)]
)
def test_effective_sample_size(weights, size):
    assert effective_sample_size(weights) == pytest.approx(size)


def test_post_stratified_weights_sum_to_each_stratums_size():
    population = {"3": 80, "b": 20, "unseen": 5}
    assert post_stratified_weights([3, "b", 3], population).tolist() == [40, 20, 40]
    assert post_stratified_weights([3, "b", 3], population, [1, 9, 3]).tolist() == [20, 20, 60]


def test_a_forests_standard_error_is_the_spread_of_its_trees():
    x, y = load_wine(return_X_y=True)
    regressor = RandomForestRegressor(10, random_state=0).fit(x[::2], y[::2] + 1e4)
    votes = [tree.predict(x) for tree in regressor.estimators_]
    np.testing.assert_allclose(standard_errors(regressor, x), np.std(votes, 0, ddof=1), atol=1e-9)

    classifier = ExtraTreesClassifier(10, random_state=0).fit(x[::2], y[::2])
    votes = [tree.predict_proba(x) for tree in classifier.estimators_]
    expected = np.sqrt(np.var(votes, axis=0, ddof=1).sum(axis=1))
    np.testing.assert_allclose(standard_errors(classifier, x), expected, atol=1e-9)


def test_a_gaussian_process_weighs_exploration_above_exploitation():
    process = GaussianProcessRegressor(optimizer=None).fit([[0], [0.5], [1]], [0, 1, 0])
    reference = standard_errors(process, np.linspace(0, 4, 100)[:, None])
    beside_data, far_away = sed(standard_errors(process, [[0.52], [3.9]]), reference)
    assert beside_data < 0.1
    assert far_away > 0.9


def test_forests_draw_their_bootstrap_with_the_weights_as_probabilities():
    weights = surrogate_weights(np.repeat([0.5, 0.1, 0], 50), initial=50)
    x = np.arange(200.0)[:, None]
    forest = RandomForestRegressor(50, max_depth=1, random_state=0)
    forest.fit(x, x[:, 0], sample_weight=weights)
    drawn = np.bincount(np.concatenate(forest.estimators_samples_) // 50, minlength=4)
    np.testing.assert_allclose(drawn / drawn.sum(), weights.reshape(4, 50).sum(axis=1), atol=0.02)


def test_weights_restore_the_partial_dependence_of_the_whole_stream():
    random = np.random.default_rng(0)
    stream = random.uniform(size=(6000, 2))
    chances = np.where(stream[:, 1] > 0.7, 0.6, 0.05)
    bought = random.random(6000) < chances
    x, weights = stream[bought], inverse_probability_weights(chances[bought])
    forest = RandomForestRegressor(10, random_state=0).fit(x, x.prod(axis=1), weights)

    def dependence(sample_weight):
        grid = {0: [0.4, 0.8]}
        return partial_dependence(
            forest, x, [0], sample_weight=sample_weight, custom_values=grid, method="brute"
        )["average"][0]

    assert dependence(weights) == pytest.approx([0.2, 0.4], abs=0.03)
    assert dependence(None)[1] > 0.55


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (inverse_probability_weights, ([0.5, 0],), "above 0"),
        (inverse_probability_weights, ([1.5],), "at most 1, not 1.5"),
        (inverse_probability_weights, ([None],), "missing"),
        (effective_sample_size, ([1, -1],), "negative"),
        (sed, ([1], []), "no reference"),
        (surrogate_weights, ([0, 0],), "every SED value is 0"),
        (post_stratified_weights, (["a"], {"b": 1}), "no size for the stratum 'a'"),
        (post_stratified_weights, (["a"], {"a": 1}, [1, 2]), "1 strata, 2 weights"),
        (post_stratified_weights, (["a"], {"a": 1}, [0]), "every weight"),
        (standard_errors, (RandomForestRegressor(), [[1]]), "fitted forest"),
        (standard_errors, (GradientBoostingRegressor().fit([[0], [1]], [0, 1]), [[1]]), "forest"),
    ],
)
def test_unusable_input_is_explained(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
