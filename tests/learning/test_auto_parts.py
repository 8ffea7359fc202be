"""The pieces of the `auto` model, each against a slow and literal twin."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from confacq_stream.learning.auto import metric, ridge
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.columns import relevant_columns
from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.auto.trees import Forest
from confacq_stream.learning.auto.weights import stacked


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def by_first_column(points):
    return Rows.of(points, points[:, 0] > 0, None, 2)


@pytest.mark.parametrize(("rows", "vectors", "width"), [(1, 1, 1), (7, 15, 3), (50, 333, 20)])
def test_products_distances_and_neighbours_are_the_plain_ones(rows, vectors, width):
    points, others = normal(rows, width), normal(vectors, width, seed=1)
    panels, distances = Panels(others), cdist(points, others, "sqeuclidean")
    assert panels.products(points) == pytest.approx(points @ others.T, abs=1e-4)
    assert panels.squared_distances(points) == pytest.approx(distances, rel=1e-5)
    assert (panels.nearest(points, 10)[0] == distances.argsort()[:, :10]).all()


def test_the_gradients_products_are_those_of_finite_differences():
    rows = by_first_column(normal(30, 3))
    points, width = rows.points.astype(float), float(ridge.kernel_width(rows.points, 1))

    def kernel(at):
        return width / (width + cdist(at, points, "sqeuclidean"))

    targets = rows.one_hot() - rows.one_hot().mean(axis=0)
    coefficients = np.linalg.solve(kernel(points) + 0.1 * np.eye(30), targets)
    steps = [(kernel(points + h) - kernel(points - h)) @ coefficients for h in 1e-5 * np.eye(3)]
    expected = np.einsum("aic,bic->ab", steps, steps)
    assert metric._gradient_products(rows) == pytest.approx(
        3 * expected / expected.trace(), abs=1e-3
    )


def test_inducing_points_come_near_the_exact_fit(monkeypatch):
    rows, new = by_first_column(normal(400, 2)), normal(200, 2, seed=1)
    exact = ridge.Ridge.fit(rows, ridge.Smoothness()).scores(new)
    monkeypatch.setattr(ridge, "_MOST_EXACT", 100)
    monkeypatch.setattr(ridge, "_INDUCING_POINTS", 100)
    induced = ridge.Ridge.fit(rows, ridge.Smoothness())
    assert len(induced.arrays["centres"]) == 100
    assert np.abs(induced.scores(new) - exact).mean() < 0.03


def test_trees_learn_their_rows_and_share_a_tie_by_weight():
    rows = by_first_column(normal(100, 4))
    assert (Forest.fit(rows, 5, 0).scores(rows.points).argmax(axis=1) == rows.codes).all()
    tied = Rows.of(np.ones((2, 3), np.float32), np.arange(2), [1, 3], 2)
    assert np.exp(Forest.fit(tied, 5, 0).scores(tied.points))[0] == pytest.approx([0.28, 0.78])


def test_a_column_stays_for_its_place_its_spread_or_its_company():
    def table(count, seed):
        points, codes = normal(count, 24, seed=seed), np.arange(count) % 2
        points[:, 0] += 2 * codes
        points[:, 1] *= 1 + 4 * codes
        points[:, 2] += points[:, 0] - 2 * codes
        return Rows.of(points, codes, None, 2)

    kept = relevant_columns(table(100, 0), table(1000, 1).points)
    assert kept[:3].all()
    assert kept[3:].sum() <= 2


def test_the_weights_go_to_the_member_that_knows():
    codes, scores = np.arange(300) % 3, normal(3, 300, 3).astype(float)
    scores[1, np.arange(300), codes] += 2
    weights, shares = stacked(scores, codes, np.ones(3), {})
    assert shares.tolist() == [0, 1, 0]
    assert weights[1] == pytest.approx(2, abs=0.4)


def test_a_slow_member_that_repeats_another_is_left_out():
    codes, scores = np.arange(300) % 3, normal(300, 3).astype(float)
    scores[np.arange(300), codes] += 2
    twins = np.array([scores, scores]), codes, np.ones(2)
    assert stacked(*twins, {})[1] == pytest.approx([0.5, 0.5])
    assert stacked(*twins, {0: 0.02})[1].tolist() == [0, 1]
