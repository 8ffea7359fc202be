"""What Python hands over: few labels, columns that are no features, and rows of any shape."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from confacq_stream import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.catalogue import DEFAULT
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.start import started

ROWS = np.random.default_rng(0).normal(size=(30, 2))
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])
LABELS = np.where(ROWS[:, 0] > 0, "right", "left").tolist()


def start(X, y=LABELS, model=DEFAULT, **keywords):
    return started(X, y, model, ModelSettings(), **keywords)


@pytest.mark.parametrize("model", ["extra-trees", "logistic", "knn", "hoeffding-tree"])
def test_a_classifier_starts_from_nothing_and_is_ready_at_two_classes(model):
    classifier, train, labels = start(None, None, model, evaluation=ROWS)
    assert (train.shape, labels, classifier.portable()) == ((0, 2), [], None)
    codes, top, gap = classifier.predict_with_odds(ROWS)
    assert (classifier.name(codes[0]), top.any(), gap.any()) == ("", False, False)
    classifier.refit(ROWS[:2], [7, 7])
    assert not classifier.ready
    assert classifier.name(classifier.predict(ROWS)[0]) == "7"
    assert classifier.portable().predict(ROWS[:1]).tolist() == [7]
    classifier.refit(ROWS[:3], [7, 7, 8])
    assert classifier.ready
    assert classifier.predict(ROWS).max() <= 1


def test_the_one_class_seen_is_predicted_whatever_its_place_among_the_allowed():
    classifier = Classifier("logistic", FeatureSpace.fit(ROWS), 0, ["a", "b"])
    classifier.start(ROWS[:1], ["B"])
    assert classifier.name(classifier.predict(ROWS)[0]) == "b"


def test_a_copy_for_a_fold_shares_the_codes_and_leaves_the_model_alone():
    classifier, train, labels = start(FRAME, model=LogisticRegression().fit(FRAME, LABELS))
    before = classifier.predict(train)
    flipped = classifier.fitted_copy(train, ["left" if x == "right" else "right" for x in labels])
    assert (flipped.predict(train) == 1 - before).all()
    assert (classifier.predict(train) == before).all()


def test_a_states_codes_outlive_a_model_that_spells_them_otherwise():
    classifier, _, _ = start(FRAME, None, LogisticRegression().fit(FRAME, ROWS[:, 0] > 0))
    classifier.restore_classes(["true", "false"])
    assert classifier.classes == ["true", "false"]
    assert classifier.predict(np.array([[3.0, 0], [-3, 0]])).tolist() == [0, 1]


def test_an_index_and_an_id_are_no_features_as_on_the_command_line(caplog):
    frame = FRAME.assign(**{"Unnamed: 0": range(30), "id": range(30)})
    assert start(frame)[0].space.columns == ("a", "b")
    assert "left out for having no name: 1" in caplog.text
    fitted = LogisticRegression().fit(frame, LABELS)
    assert len(start(frame, model=fitted)[0].space.columns) == 4


@pytest.mark.parametrize("shape", [pd.DataFrame, lambda frame: frame.to_numpy()])
def test_the_keyword_that_an_error_names_mends_it(shape):
    data = shape(FRAME.assign(key=[f"u{row}" for row in range(30)]))
    name = "key" if hasattr(data, "columns") else "x2"
    with pytest.raises(InputError, match=rf"an id: leave it out \(`ignore=\['{name}'\]`\)"):
        start(data)
    classifier, train, _ = start(data, ignore=[name])
    np.testing.assert_array_equal(train, ROWS)
    assert classifier.portable().predict(data).tolist() == LABELS


def test_lists_and_dicts_become_columns_as_in_a_file():
    rows = [{"v": list(row), "geo": {"lat": row[0], "n": 1}} for row in ROWS]
    for data in (rows, pd.DataFrame(rows), pl.DataFrame(rows)):
        classifier, train, _ = start(data, ignore=["geo.n"])
        assert classifier.space.columns == ("v.0", "v.1", "geo.lat")
        np.testing.assert_array_equal(train, ROWS[:, [0, 1, 0]])


def test_a_declared_category_is_never_a_gap():
    cells = pl.Series("c", ["NA", "EU", None], pl.Enum(["NA", "EU"]))
    space = FeatureSpace.fit(cells.to_frame())
    np.testing.assert_array_equal(space.values(cells.to_frame()), [[1], [0], [np.nan]])


@pytest.mark.parametrize(
    "row",
    [
        ROWS[4:5],
        sparse.csr_matrix(ROWS)[4],
        sparse.csr_array(ROWS)[4],
        FRAME.iloc[[4]],
        FRAME[["b", "a"]].iloc[4],
        pd.DataFrame(ROWS).iloc[4],
        list(FRAME.itertuples())[4],
        pl.DataFrame(FRAME.to_dict("list"))[4],
    ],
    ids=lambda row: type(row).__name__,
)
def test_one_row_of_any_table_is_a_sample(row):
    assert FeatureSpace.fit(FRAME).row_values(row).tolist() == ROWS[4].tolist()


@pytest.mark.parametrize(
    ("shape", "cause"), [((50_000, 2**20), "1,048,576 features"), ((10**6, 9000), "72 GB")]
)
def test_sparse_rows_too_large_to_be_dense_are_refused_before_they_are(shape, cause):
    with pytest.raises(InputError, match=cause):
        start(sparse.csr_array(shape), None)


def test_the_huge_cell_is_blamed_rather_than_those_it_leaves_behind():
    with pytest.raises(InputError, match=r"row 2: .* 9e\+15 is too large"):
        FeatureSpace.fit([[1.0], [7e15], [9e15]], "none")


def test_rows_are_carried_into_a_space_that_has_their_columns():
    old = FeatureSpace.fit([{"a": 1, "c": "red"}, {"a": 2, "c": "blue"}])
    new = FeatureSpace.fit([{"c": "amber", "a": 5}, {"c": "red", "a": 6}, {"c": "pink", "a": 6}])
    values = old.values([{"a": 3, "c": "red"}, {"c": "blue"}])
    np.testing.assert_array_equal(new.carried(old, values), [[2, 3], [-1, np.nan]])
    assert FeatureSpace.fit(FRAME).carried(old, values) is None
