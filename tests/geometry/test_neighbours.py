import numpy as np
import pytest

from confacq_stream.geometry.neighbours import nearest_same_label
from tests import reference
from tests.geometry.cases import both_searches, draw


def sorted_by_distance(queries, rows, k):
    nearest = np.full((len(queries.points), k), -1)
    for query, (point, label) in enumerate(zip(*queries, strict=True)):
        alike = np.flatnonzero(rows.labels == label)
        best = alike[np.argsort(reference.distances(point, rows.points[alike]), kind="stable")[:k]]
        nearest[query, : len(best)] = best
    return nearest


@both_searches
@pytest.mark.parametrize("shape", ["smooth", "ties", "duplicates", "identical", "offset"])
@pytest.mark.parametrize(("k", "classes"), [(1, 1), (4, 3), (5, 100)])
def test_neighbours_equal_a_stable_sort(shape, width, k, classes):
    queries, rows = draw(shape, width, 520, 300, classes=classes)
    found = nearest_same_label(*queries, *rows, k)
    np.testing.assert_array_equal(found, sorted_by_distance(queries, rows, k), strict=True)


@both_searches
@pytest.mark.parametrize(("queries", "rows", "k"), [(0, 5, 2), (5, 0, 2), (5, 5, 0), (5, 5, 9)])
def test_too_few_rows_are_padded(width, queries, rows, k):
    queries, rows = draw("smooth", width, queries, rows)
    found = nearest_same_label(*queries, *rows, k)
    np.testing.assert_array_equal(found, sorted_by_distance(queries, rows, k), strict=True)
