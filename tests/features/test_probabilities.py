import json
import math

import numpy as np
import pandas as pd
import pytest

from confacq_stream import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.catalogue import DEFAULT
from confacq_stream.learning.start import started

ROWS = pd.DataFrame(
    {"a": [0, 1, 2], "p_0": [0.2, 0.9, None], "b": [5, 3, 1], "p_1": [0.8, 0.1, None]}
)


def start(rows=ROWS, model=DEFAULT):
    return started(rows, [0, 0, 1], model, ModelSettings(), probabilities="p_")


def test_the_probabilities_are_the_model_and_no_features():
    classifier, train, labels = start()
    codes, top, gap = classifier.predict_with_odds(train)
    assert [classifier.original(classifier.name(code)) for code in codes] == [1, 0, 1]
    assert (top.tolist(), gap.tolist()) == ([0.8, 0.9, 1], pytest.approx([0.6, 0.8, 1]))
    features = FeatureSpace.fit(ROWS[["a", "b"]])
    np.testing.assert_array_equal(classifier.space.points(train), features.points(train[:, :2]))
    assert (classifier.can_refit, classifier.portable()) == (False, None)
    with pytest.raises(InputError, match="cannot be fitted again"):
        classifier.refit(train, labels)


def test_training_rows_without_them_count_as_predicted_right():
    classifier, train, _ = start(ROWS[["a", "b"]])
    assert classifier.space.columns == ("a", "b", "p_0", "p_1")
    assert classifier.predict(train).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("row", "beside"),
    [
        ({"a": 1, "b": 2, "P_1": "0.75", "p_0": 0.25}, None),
        ({"a": 1, "b": 2, "probabilities": {1: 0.75, 0: 0.25}}, None),
        ([1, 2], {"1": 0.75, "0": 0.25, "2": 0}),
        ([1, 0.25, 2, 0.75], None),
    ],
)
def test_every_way_of_sending_them(row, beside):
    space = FeatureSpace.from_plain(json.loads(json.dumps(start()[0].space.to_plain())))
    assert space.row_values(row, beside).tolist() == [1, 2, 0.25, 0.75]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (None, "the probabilities are missing; expected 'p_0', 'p_1'"),
        ([0.5, 0.5], "must be an object"),
        ({"0": 0.5, "1": None}, "of '1' is None, no number"),
        ({"0": 0.5, "1": math.nan}, "of '1' is missing"),
        ({"0": 30, "1": 70}, "30, not between 0 and 1"),
        ({"0": 0.5}, "add up to 0.5"),
        ({"0": 0.5, "fox": 0.5}, "a probability of 'fox'"),
    ],
)
def test_bad_ones_reject_the_sample_with_the_cause(sent, cause):
    with pytest.raises(InputError, match=cause):
        start()[0].space.read_row([1, 2], sent)


def test_in_a_batch_only_the_bad_row_is_marked():
    space = start()[0].space
    assert space.faults(ROWS[list(space.columns)].to_numpy()).tolist() == [False, False, True]
    with pytest.raises(InputError, match="row 2: the probabilities are missing"):
        space.values(ROWS)


def test_a_model_beside_them_is_refused():
    with pytest.raises(InputError, match="takes the place of `model`"):
        start(model="svm")
