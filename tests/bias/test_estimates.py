import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from confacq_stream import InputError
from confacq_stream.bias import stream_estimates


@pytest.mark.parametrize("right", [0, 13, 20])
def test_equal_probabilities_give_the_textbook_wilson_interval(right):
    result = stream_estimates([0.1] * 20, ["a"] * 20, ["a"] * right + ["b"] * (20 - right))
    accuracy = result["accuracy"]
    assert accuracy["estimate"] == pytest.approx(right / 20)
    expected = binomtest(right, 20).proportion_ci(method="wilson")
    assert (accuracy["low"], accuracy["high"]) == pytest.approx(expected)
    assert result["notes"] == []


def test_rows_count_by_inverse_probability_and_labels_compare_as_text():
    result = stream_estimates([0.125, 1, 1], [3, 3, 3], ["3", 4, 4.0])
    assert result["accuracy"]["estimate"] == pytest.approx(0.8)
    assert result["accuracy"]["unweighted"] == pytest.approx(1 / 3)
    assert result["class_shares"]["4"]["estimate"] == pytest.approx(0.2)
    assert result["effective_sample_size"] == pytest.approx(100 / 66)


def test_intervals_cover_the_truth_that_the_plain_mean_misses():
    random = np.random.default_rng(0)
    hard = random.random(5000) < 0.05
    labels = random.random(5000) < np.where(hard, 0.4, 0.9)
    chances = np.where(hard, 0.9, 0.005)
    results = []
    for _ in range(200):
        bought = random.random(5000) < chances
        estimates = stream_estimates(chances[bought], [True] * bought.sum(), labels[bought])
        results.append(estimates["accuracy"])
    assert np.mean([r["low"] <= labels.mean() <= r["high"] for r in results]) >= 0.9
    assert np.mean([r["estimate"] for r in results]) == pytest.approx(labels.mean(), abs=0.015)
    assert max(r["unweighted"] for r in results) < labels.mean() - 0.3


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_unanswered_requests_are_shown_with_their_share(missing):
    result = stream_estimates([0.5, 0.5, 0.25], "aaa", ["a", "b", missing])
    assert (result["labelled"], result["unanswered"]) == (2, 1)
    assert result["accuracy"]["estimate"] == 0.5
    assert "1 of 3 requests are unanswered. They stand for 50%" in result["notes"][0]


def test_without_exploration_there_is_no_estimate():
    result = stream_estimates([1, 1], "ab", "ab", explored=False)
    assert (result["accuracy"], result["class_shares"]) == (None, {})
    assert result["notes"][0].startswith("No unbiased estimate exists: exploration is off")


def test_closed_samples_are_disowned():
    (note,) = stream_estimates([1, 1], "ab", "ab", closed=1200)["notes"]
    assert "No unbiased estimate exists" in note
    assert "1,200" in note


@pytest.mark.parametrize("purchases", [([], [], []), ([0.5], ["a"], [None])])
def test_no_labels_give_a_message_and_no_nan(purchases):
    result = json.loads(json.dumps(stream_estimates(*purchases), allow_nan=False))
    assert result["accuracy"] is None
    assert "no request has been answered" in result["notes"][0]


def test_mismatched_lengths_are_refused():
    with pytest.raises(InputError, match="2 probabilities, 1 predictions, 2 labels"):
        stream_estimates([1, 1], "a", "ab")
