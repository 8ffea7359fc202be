import numpy as np

from tests.geometry.cases import build, draw


def test_the_transpose_lists_the_samples_inside_each_radius():
    rows, train, pool = draw("smooth", 6, 200, 100, 60)
    table = build(rows, train).influence(*pool)
    owners = np.arange(60).repeat(np.diff(table.starts))
    starts, samples = table.transposed(200)
    for member, inside in enumerate(np.split(samples, starts[1:-1])):
        np.testing.assert_array_equal(inside, owners[table.members == member])
