import copy
import os
import subprocess
import sys
import tracemalloc
from itertools import pairwise

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from confacq_stream._threads import using
from confacq_stream.geometry import products, search, sketches
from confacq_stream.geometry.distance import NARROW, distance
from confacq_stream.geometry.evaluation import EvaluationSet, radius_cap
from confacq_stream.geometry.influence import Gatherer, InfluenceTable, TooManyPairsError
from tests import reference
from tests.geometry.cases import (
    SHAPES,
    Rows,
    assert_same_table,
    both_searches,
    build,
    draw,
    every_shape,
    every_width,
)


def assert_follows_the_paper(rows, train, pool, own=None):
    evaluation = build(rows, train)
    given = *rows, *train, evaluation.cap
    close = {"rtol": 1e-9, "atol": 1e-11 * evaluation.cap}
    same, other = reference.radii(*given)
    assert_allclose(evaluation.same_radius, same, rtol=1e-13)
    assert_allclose(evaluation.other_radius, other, rtol=1e-13)
    assert_allclose(evaluation.confidences().sum(), reference.confidence(*given), **close)
    assert_allclose(evaluation.cips(*pool, own), reference.cips(*pool, *given, own), **close)


@numba.njit
def every_distance(samples, centres):
    found = np.empty((len(samples), len(centres)))
    for i in range(len(samples)):
        for j in range(len(centres)):
            found[i, j] = distance(samples, i, centres, j)
    return found


def every_pair(evaluation, pool):
    """The searches' slow twin: the same distance, with nothing filtered."""
    found = every_distance(pool.points, evaluation.points)
    alike = pool.labels[:, None] == evaluation.labels
    inside = found < np.where(alike, evaluation.same_radius, evaluation.other_radius)
    starts = np.concatenate([[0], inside.sum(axis=1).cumsum()])
    return InfluenceTable(starts, inside.nonzero()[1], found[inside], pool.labels)


def assert_same_set(left, right, pool):
    for name in ("points", "labels", "same_radius", "other_radius"):
        assert_array_equal(getattr(left, name), getattr(right, name), strict=True)
    assert_same_table(left.influence(*pool), right.influence(*pool))


def test_a_case_worked_by_hand():
    train = Rows(np.float32([[0], [10]]), np.int32([0, 1]))
    evaluation = build(Rows(np.float32([[3], [8]]), np.int32([0, 1])), train)
    assert evaluation.confidences().tolist() == [2, 3]
    assert evaluation.cips(np.float32([[4], [4], [-9]]), np.int32([0, 1, 0])).tolist() == [
        -1,
        -3,
        0,
    ]


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    shape=st.sampled_from(list(SHAPES)),
    width=st.sampled_from([1, 2, 6, 16, 17, 64, 65, 300]),
    sizes=st.tuples(st.integers(0, 40), st.integers(0, 30), st.integers(0, 6)),
    classes=st.sampled_from([1, 2, 5, 100]),
    seed=st.integers(0, 1000),
)
def test_radii_confidence_and_cips_follow_the_paper(shape, width, sizes, classes, seed):
    assert_follows_the_paper(*draw(shape, width, *sizes, classes=classes, seed=seed))


@both_searches
@pytest.mark.parametrize("classes", [1, 100])
def test_larger_sets_follow_the_paper(width, classes):
    assert_follows_the_paper(*draw("smooth", width, 600, 150, 3, classes=classes))


@both_searches
def test_a_row_is_left_out_of_its_own_cip(width):
    rows, train = draw("duplicates", width, 50, 10)
    assert_follows_the_paper(rows, train, rows.take(slice(12)), np.r_[0:10, -1, -1])


@every_shape
@every_width
def test_the_searches_lose_no_pair(shape, width):
    rows, train, pool = draw(shape, width, 530, 90, 30)
    evaluation = build(rows, train)
    radii = evaluation.same_radius, evaluation.other_radius
    assert_allclose(radii, reference.radii(*rows, *train, evaluation.cap), rtol=1e-13)
    assert_same_table(evaluation.influence(*pool), every_pair(evaluation, pool))


@every_shape
@every_width
def test_a_pair_one_bit_inside_is_found_and_one_on_the_edge_is_not(shape, width, monkeypatch):
    # Each ball has its own sample nearby, which keeps survivors few and the projection in use.
    monkeypatch.setattr(search, "FEWEST_FOR_CELLS", 0)
    (rows,) = draw(shape, width, 1100)
    rows.labels[:] = np.arange(1100) < 100  # one label for cells, and one too rare
    near = Rows(rows.points * np.float32(1.001), rows.labels)
    own = np.arange(1100)
    edge = np.array([distance(near.points, i, rows.points, i) for i in own])
    for radius, expected in (edge, 0), (np.nextafter(edge, np.inf), 1100):
        table = EvaluationSet.with_radii(*rows, radius, 0 * radius, 1).influence(*near)
        assert (table.members == own.repeat(np.diff(table.starts))).sum() == expected


@both_searches
@pytest.mark.parametrize("shape", ["smooth", "isotropic", "ties"])
def test_batching_threads_and_the_kind_of_search_change_no_bit(shape, width, monkeypatch):
    rows, train, pool = draw(shape, width, 1100, 200, 2100)
    evaluation = build(rows, train)
    with using(1):
        whole = evaluation.influence(*pool)
    cuts = [0, 1, 2, 9, 9, 300, 2100]
    gatherer = Gatherer()
    for start, stop in reversed([*pairwise(cuts)]):
        gatherer.take(np.arange(start, stop), evaluation.influence(*pool.take(slice(start, stop))))
    assert_same_table(gatherer.table(), whole)
    with using(3):
        assert_same_table(evaluation.influence(*pool), whole)
        assert_array_equal(evaluation.cips(*pool), whole.cips(evaluation))
    monkeypatch.setattr(search, "FEWEST_FOR_CELLS", 0)
    monkeypatch.setattr(sketches, "FEWEST_PROJECTED", 10**9)
    assert_same_table(build(rows, train).influence(*pool), whole)
    monkeypatch.setattr(search, "MOST_PAIRS", 500)
    assert_same_table(build(rows, train).influence(*pool), whole)


@every_shape
@pytest.mark.parametrize("width", [1, 6])
def test_cells_lose_no_pair(shape, width, monkeypatch):
    monkeypatch.setattr(search, "FEWEST_TO_CLOSE_IN", 1000)
    rows, train, pool = draw(shape, width, search.FEWEST_FOR_CELLS + 5, 1100, 1300, classes=2)
    pool.labels[::20] = 2
    evaluation = build(rows, train)
    assert_same_table(evaluation.influence(*pool), every_pair(evaluation, pool))
    some = rows.take(slice(300))
    assert_same_set(evaluation.subset(np.arange(300)), build(some, train), some)


@every_shape
@pytest.mark.parametrize("width", [1, 6, NARROW])
@pytest.mark.parametrize("trained", [2, 150])
def test_measuring_directly_changes_no_bit(shape, width, trained, monkeypatch):
    rows, train, pool = draw(shape, width, 333, trained, 1003)
    pool, own = rows.join(pool), np.r_[:333, [-1] * 1003]
    evaluation = build(rows, train)
    expected = evaluation.influence(*pool, own).cips(evaluation)
    assert evaluation.cips(*pool, own).tobytes() == expected.tobytes()
    monkeypatch.setattr(search, "FEWEST_TO_CLOSE_IN", 0)
    assert_same_set(evaluation, build(rows, train), rows)


@every_shape
@pytest.mark.parametrize("width", [17, 200])
def test_radii_by_projected_products_lose_no_row(shape, width, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_PROJECTED", 0)
    monkeypatch.setattr(products, "MOST_TRAIN_ROWS", 100)
    rows, train = draw(shape, width, 150, 230)
    with using(3):
        evaluation = build(rows, train)
    expected = reference.radii(*rows, *train, evaluation.cap)
    assert_allclose(evaluation.balls[2:], expected, rtol=1e-13)


@both_searches
@pytest.mark.parametrize("shape", ["smooth", "ties", "duplicates", "tiny", "huge"])
@pytest.mark.parametrize("moved", [0, 1, 8, 50])
def test_relabelling_equals_a_fresh_start(shape, width, moved):
    rows, train = draw(shape, width, 530, 80)
    # One class leaves T, and another comes.
    train.labels[0], rows.labels[:20], rows.labels[20:40] = 3, 3, 4
    evaluation, before = build(rows, train), train.labels.copy()
    train.labels[:moved] = (before[:moved] + 1) % 5
    rows.labels[::9] = 1
    evaluation.relabel(rows.labels, *train, before)
    assert_same_set(evaluation, build(rows, train), rows.take(slice(60)))


def test_wide_radii_are_summed_without_listing_their_pairs(monkeypatch):
    rows, train, pool = draw("isotropic", 6, 2000, 1500, 9000)
    listed, keep_inside = [], search.keep_inside

    def counted(*given):
        listed.append(len(given[1].points))
        return keep_inside(*given)

    monkeypatch.setattr(search, "keep_inside", counted)
    dense, sparse = build(rows, train.take(slice(3))), build(rows, train)
    with using(3):
        cips = dense.cips(*pool)
    assert sum(listed) < 100
    sparse.cips(*pool)
    assert sum(listed) >= 9000
    assert_array_equal(cips, dense.influence(*pool).cips(dense))


def test_the_kernels_hold_on_a_processor_with_no_wide_vectors():
    chosen = "lose_no_pair or one_bit_inside or no_bit"
    command = sys.executable, "-m", "pytest", "-qx", "-pno:cacheprovider", __file__, "-k", chosen
    plain = os.environ | {"NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(command, env=plain, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@both_searches
@pytest.mark.parametrize("shape", ["smooth", "ties"])
def test_adding_equals_a_fresh_build_and_old_tables_stay_valid(shape, width):
    rows, train, bought, pool = draw(shape, width, 600, 20, 30, 100)
    evaluation = build(rows, train)
    table = evaluation.influence(*pool)
    for point, label in zip(*bought, strict=True):
        before = evaluation.confidences().sum()
        cip = evaluation.cips(point[None], [label])[0]
        evaluation.add(point, label)
        assert evaluation.confidences().sum() - before == pytest.approx(cip, abs=1e-9)
        assert_array_equal(table.cips(evaluation), evaluation.cips(*pool))
    assert_same_set(evaluation, build(rows, train.join(bought), evaluation.cap), pool)


def test_an_added_row_keeps_its_own_radius():
    rows, train = draw("smooth", 6, 50, 10)
    evaluation = build(rows, train)
    before = evaluation.same_radius[7]
    evaluation.add(rows.points[7], rows.labels[7], own=7)
    assert evaluation.same_radius[7] == before
    evaluation.add(rows.points[7], rows.labels[7])
    assert evaluation.same_radius[7] == 0


@both_searches
def test_a_window_that_fills_and_turns_over_equals_a_fresh_build(width):
    stream, train, pool = draw("smooth", width, 1500, 60, 40)
    evaluation, held = build(stream.take(slice(0)), train), np.full(610, -1)
    for first in range(0, 1500, 25):
        arrived = np.arange(first, first + 25)
        held[arrived % 610] = arrived
        evaluation.put(arrived % 610, *stream.take(arrived), *train)
        train = train.join(stream.take([first]))
        evaluation.add(stream.points[first], stream.labels[first])
        fresh = build(stream.take(held[held >= 0]), train, evaluation.cap)
        assert_same_set(evaluation, fresh, pool)


@both_searches
def test_a_slot_given_twice_keeps_the_last_row(width):
    rows, train, new = draw("smooth", width, 600, 30, 3)
    evaluation = build(rows, train)
    evaluation.put(np.array([5, 600, 5]), *new, *train)
    assert_same_set(evaluation, build(rows.join(new).take(np.r_[:5, 602, 6:600, 601]), train), new)


@both_searches
@pytest.mark.parametrize("kept", [0, 1, 15])
def test_reset_equals_a_fresh_build(width, kept):
    rows, train, pool = draw("smooth", width, 600, 200, 40)
    evaluation = build(rows, train)
    rows, train = Rows(rows.points, rows.labels[::-1]), train.take(slice(kept))
    evaluation.reset(rows.labels, *train)
    assert_same_set(evaluation, build(rows, train, evaluation.cap), pool)


def test_writing_to_a_copy_changes_neither_its_source_nor_the_given_rows():
    rows, train, pool = draw("smooth", 6, 100, 10, 20)
    evaluation, untouched = build(rows, train), copy.deepcopy(rows)
    radii = evaluation.same_radius, evaluation.other_radius
    resumed = EvaluationSet.with_radii(*rows, *radii, evaluation.cap)
    for twin in resumed, copy.deepcopy(evaluation), evaluation.subset(np.arange(100)):
        assert_same_set(twin, evaluation, pool)
        twin.put(np.arange(20), *pool, *train)
    assert_same_set(evaluation, build(untouched, train), pool)
    assert_array_equal(rows.points, untouched.points)


@pytest.mark.parametrize("farthest", [0, 700, 1299])
def test_the_cap_is_twice_the_farthest_row_from_the_mean(farthest):
    train = np.zeros((1300, 2), np.float32)
    train[farthest] = 3, 4
    assert radius_cap(train) == pytest.approx(2 * 5 * 1299 / 1300)


def test_the_cap_stands_in_only_for_a_missing_label():
    train = Rows(np.float32([[0], [2]]), np.int32([0, 0]))
    evaluation = build(Rows(np.float32([[50], [1]]), np.int32([0, 1])), train)
    assert evaluation.cap == 2
    assert evaluation.same_radius.tolist() == [48, 2]
    assert evaluation.other_radius.tolist() == [2, 1]
    assert radius_cap(train.points[:1]) == radius_cap(train.points[:0]) == 1


@both_searches
def test_a_dense_table_is_never_held_whole(width, monkeypatch):
    monkeypatch.setattr(search, "MOST_PAIRS", 50_000)
    rows, train, pool = draw("isotropic", width, 600, 1, 4000)
    evaluation = build(rows, train, cap=1e3)
    evaluation.cips(*pool)  # compiles
    tracemalloc.start()
    with using(1):
        evaluation.cips(*pool)
        with pytest.raises(TooManyPairsError):
            evaluation.influence(*pool, limit=50_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * len(evaluation.influence(*pool).members) / 3


def test_progress_counts_every_sample_once():
    rows, train, pool = draw("smooth", 6, 100, 30, 2500)
    steps = []
    build(rows, train).influence(*pool, progress=steps.append)
    assert len(steps) > 1
    assert steps == sorted(set(steps))
    assert steps[-1] == 2500


def test_arrays_of_any_layout_give_the_same_table():
    rows, train, pool = draw("smooth", 6, 100, 30, 20)
    evaluation = build(rows, train)
    frozen = pool.points.copy()
    frozen.flags.writeable = False
    for points in frozen, np.asfortranarray(pool.points), pool.points.astype(np.float64):
        table = evaluation.influence(points, pool.labels.astype(np.int64))
        assert_same_table(table, evaluation.influence(*pool))


def test_shapes_that_would_read_out_of_bounds_are_refused():
    rows, train, pool = draw("smooth", 6, 100, 30, 20)
    evaluation = build(rows, train)
    with pytest.raises(ValueError, match="width 6"):
        evaluation.cips(pool.points[:, :5], pool.labels)
    with pytest.raises(ValueError, match="expected 19 points"):
        evaluation.cips(pool.points, pool.labels[1:])
    with pytest.raises(ValueError, match="3 own rows"):
        evaluation.cips(*pool, np.arange(3))
    with pytest.raises(ValueError, match="3 radii"):
        EvaluationSet.with_radii(*rows, np.ones(3), np.ones(3), 1)
    with pytest.raises(ValueError, match="gap"):
        evaluation.put(np.arange(101, 121), *pool, *train)
