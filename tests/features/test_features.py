import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

from confacq_stream import InputError
from confacq_stream.features.columns import MAX_WIDTH
from confacq_stream.features.space import FeatureSpace

ROWS = [
    {"size": 1.0, "colour": "red", "ripe": True},
    {"size": None, "colour": "green", "ripe": False},
    {"size": 2.0, "colour": "red", "ripe": True},
    {"size": 9.0, "colour": None, "ripe": True},
]
VALUES = [[1, 1, 1], [math.nan, 0, 0], [2, 1, 1], [9, math.nan, 1]]


@pytest.fixture
def mixed():
    return FeatureSpace.fit(ROWS)


@pytest.fixture
def numbers():
    return FeatureSpace.fit([{"a": 1, "b": 10}, {"a": 3, "b": 30}])


def column(*cells):
    return [{"c": cell} for cell in cells]


@pytest.mark.parametrize(
    "shape",
    [list, pd.DataFrame, pl.DataFrame, lambda rows: pd.DataFrame(rows).convert_dtypes()],
)
def test_dicts_and_frames_give_the_same_space(shape, mixed):
    space = FeatureSpace.fit(shape(ROWS))
    assert space.to_plain() == mixed.to_plain()
    np.testing.assert_array_equal(space.values(shape(ROWS)), VALUES)


def test_points_equal_a_slow_reading_of_fill_encode_and_scale(mixed):
    size, ripe = np.array([1, 2, 2, 9]), np.array([1, 0, 1, 1])
    red = np.array([1, 0, 1, 1])
    expected = [(size - size.mean()) / size.std(), 1 - red, red, (ripe - ripe.mean()) / ripe.std()]
    np.testing.assert_allclose(mixed.points(mixed.values(ROWS)), np.transpose(expected), rtol=1e-6)


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_points_of_numbers_equal_numpy_whatever_the_batch(scale, dtype):
    x = (np.random.default_rng(0).normal(size=(50, 19)) * 100).astype(dtype)
    space = FeatureSpace.fit(x, scale)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(0)) / (wide.std(0) if scale == "standard" else 1)
    points = space.points(space.values(x))
    np.testing.assert_allclose(points, expected, rtol=1e-6, atol=1e-9)
    singly = [space.points(space.row_values(row)[None])[0] for row in x]
    np.testing.assert_array_equal(points, singly)


def test_large_offsets_and_constant_columns_keep_small_differences():
    x = np.column_stack([1e12 + np.arange(3), np.full(3, 0.1)])
    assert FeatureSpace.fit(x, "none").points(x).round(9).tolist() == [[-1, 0], [0, 0], [1, 0]]
    assert FeatureSpace.fit(x).points(x + 1)[:, 1].tolist() == [1, 1, 1]


def test_a_float32_array_is_not_copied():
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert FeatureSpace.fit(x).values(x) is x


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([2, 20.5], [2, 20.5]),
        ({"b": 20, "a": 2, "other": "x"}, [2, 20]),
        ({" A ": "2.5", "B": " 2e1"}, [2.5, 20]),
        ({"x0": 2, "x1": 20}, [2, 20]),
        ({"b": 20}, [math.nan, 20]),
        ([None, math.nan], [math.nan, math.nan]),
        (["NA", "?"], [math.nan, math.nan]),
    ],
)
def test_one_sample(numbers, row, expected):
    np.testing.assert_array_equal(numbers.row_values(row), expected)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([1], "expected 2 features but found 1"),
        ({}, "none of the features"),
        ({"c": 1, "d": 2}, "none of the features"),
        ("12", "must be a list or have names"),
        ([True, 1], "'a': True is not a number"),
        ([1, [2]], r"'b': \[2\] is not a number"),
        (["1_0", 1], "not a number"),
        ([1, math.inf], "'b': inf is infinite"),
        ([math.nan, "-Infinity"], "infinite"),
        ([1e39, 1], "too large"),
        ([1e20, 1], "too large"),
        ([10**400, 1], "infinite"),
        ({"A": 1, " a": 2, "b": 3}, "both 'A' and ' a'"),
    ],
)
def test_a_bad_sample_is_refused_with_its_cause(numbers, row, cause):
    with pytest.raises(InputError, match=cause):
        numbers.row_values(row)


def test_faults_mark_the_rows_whose_distances_would_overflow(numbers):
    values = np.array([[1, 1], [math.nan, 1], [1, -math.inf], [1e20, 1], [9e14, -9e15]])
    assert numbers.faults(values).tolist() == [False, False, True, True, False]
    assert np.isfinite((numbers.points(values) ** 2).sum())
    with pytest.raises(InputError, match="row 2: column 'b': -inf is infinite"):
        numbers.values(values)


def test_a_frame_is_matched_by_name_and_a_typo_gets_a_suggestion(mixed):
    frame = pd.DataFrame(ROWS)[["ripe", "colour", "size"]]
    np.testing.assert_array_equal(mixed.values(frame.rename(columns=str.upper)), VALUES)
    with pytest.raises(InputError, match="no column 'colour'; did you mean 'color'"):
        mixed.values(frame.rename(columns={"colour": "color"}))


def test_categories_match_apart_from_case_and_an_unseen_one_sets_no_coordinate(mixed):
    values = mixed.values([[2, " RED", "true"], [2, "blue", 0]])
    assert mixed.points(values)[:, 1:3].tolist() == [[0, 1], [0, 0]]
    assert mixed.filled(values).tolist() == [[2, 1, 1], [2, 1, 0]]


def test_composed_and_decomposed_accents_are_one_category():
    assert FeatureSpace.fit(column("Zürich", "Zu\u0308rich", "Bern")).width == 2


def test_a_users_model_gets_gaps_only_where_training_had_some(mixed):
    values = mixed.values([{"colour": "green"}])
    assert mixed.encoding.records(values) == [{"colour": "green", "ripe": True}]
    frame = mixed.encoding.as_given(values)
    assert list(frame) == ["size", "colour", "ripe"]
    assert frame.isna().to_numpy().tolist() == [[True, False, False]]


def test_notes_say_what_was_encoded_and_filled(mixed):
    encoded, filled = mixed.notes
    assert encoded.endswith("'colour' (2)")
    assert filled.endswith("'size' (1), 'colour' (1)")


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "oops"],
        ["1.5", "2.5", "3.5", *["unknown"] * 9],
        ["$5", "$6.50"],
        ["5%", "7 %"],
        ["3 kg", "4kg", "5.5oz"],
        ["1.5-", "(2.5)"],
        ["1,5", "2,5"],
    ],
)
def test_a_number_column_never_becomes_categories_unasked(cells):
    with pytest.raises(InputError, match=r"seems to hold numbers.*`text=\['c'\]`"):
        FeatureSpace.fit(column(*cells))
    assert FeatureSpace.fit(column(*cells), text=["c"]).width == len(set(cells))


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["None", "None", "Brick"], ["a", "b", "c", "1"]]
)
def test_ordinary_categories_need_no_option(cells):
    assert FeatureSpace.fit(column(*cells)).width == len(set(cells))


def test_a_frames_own_categories_are_taken_on_trust():
    assert FeatureSpace.fit(pd.DataFrame({"zone": pd.Categorical([1, 2, 3])})).width == 3


def test_every_column_that_is_no_feature_is_named_at_once():
    rows = [
        {"key": f"u{n}", "seen": f"2024-31-{n:02}", "my note": f"it was day {n}", "x": n % 3}
        for n in range(1, 29)
    ]
    with pytest.raises(InputError) as refusal:
        FeatureSpace.fit(rows)
    for advice in (
        "an id: use it as one (`id='key'`)",
        "form that is known: leave it out (`ignore=['seen']`)",
    ):
        assert advice in str(refusal.value)
    assert "free text: embed it (`embed=['my note']`)" in str(refusal.value)


def test_free_text_taken_as_categories_gets_a_warning():
    space = FeatureSpace.fit(column(*[f"it was day {n}" for n in range(9)]), text=["c"])
    assert "embed it (`embed=['c']`)" in space.notes[-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((0, 2)), "no training rows"),
        (np.zeros((2, 0)), "no feature columns"),
        ([1, 2], "2-D"),
        ([[1, 2], [3]], "differ in length"),
        ([[1.0], [1e39]], "row 1: .* too large"),
        (np.zeros((2, MAX_WIDTH + 1)), "the limit is 10,000"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns are named 'a'"),
    ],
)
def test_training_rows_that_cannot_be_used(data, cause):
    with pytest.raises(InputError, match=cause):
        FeatureSpace.fit(data)


def test_a_space_survives_json(mixed):
    restored = FeatureSpace.from_plain(json.loads(json.dumps(mixed.to_plain(), allow_nan=False)))
    assert restored.fitted == mixed.fitted


def test_format_1_still_opens():
    columns = [
        {"name": "a", "fill": 3.0, "centre": 1.0, "scale": 2.0, "missing": ["-"]},
        {"name": "b", "kind": "text", "categories": ["p", "q"], "has_gaps": True},
    ]
    space = FeatureSpace.from_plain({"format": 1, "named": True, "columns": columns})
    assert space.points(space.values([["-", "q"]])).tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    "columns",
    [
        None,
        [],
        [{"name": "a", "scale": 0}],
        [{"name": "a", "centre": math.nan}],
        [{"name": "a"}, {"name": "a"}],
        [{"name": "a", "kind": "text", "categories": ["p"], "fill": 1}],
    ],
)
def test_a_damaged_space_is_refused(columns):
    with pytest.raises(InputError):
        FeatureSpace.from_plain({"format": 1, "named": True, "columns": columns})
