import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from confacq_stream.geometry.projection import principal_axes
from tests.geometry.cases import draw, every_shape


def test_axes_hold_nearly_as_much_spread_as_exact_components():
    digits = load_digits().data.astype(np.float32)
    axes = principal_axes(digits, 10)
    held = (digits @ axes.T).var(axis=0)
    assert held.sum() > 0.98 * PCA(10).fit(digits).explained_variance_.sum()
    assert held.argmax() == 0
    np.testing.assert_array_equal(axes, principal_axes(digits, 10), strict=True)


@every_shape
@pytest.mark.parametrize(("rows", "width"), [(0, 20), (1, 20), (5, 200), (1500, 40), (50, 3)])
def test_axes_are_orthonormal_whatever_the_data(shape, rows, width):
    axes = principal_axes(draw(shape, width, rows)[0].points, 16).astype(np.float64)
    np.testing.assert_allclose(axes @ axes.T, np.eye(min(16, width)), atol=2e-7)
