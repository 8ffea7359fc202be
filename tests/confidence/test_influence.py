import numpy as np
from scipy.sparse import csr_array

from tests.confidence.cases import build, draw


def test_the_transpose_equals_scipys():
    rows, train, pool = draw("smooth", 6, 200, 100, 60)
    table = build(rows, train).influence(*pool)
    expected = csr_array((table.distances, table.members, table.starts), (60, 200)).tocsc()
    starts, samples = table.transposed(200)
    np.testing.assert_array_equal(starts, expected.indptr)
    np.testing.assert_array_equal(samples, expected.indices)
