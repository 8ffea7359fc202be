import numpy as np
import pandas as pd
import pytest

from confacq_stream import InputError
from confacq_stream.features.labels import MAX_NEW_CLASSES, Classes, RefusedLabel, checked_labels


@pytest.mark.parametrize(
    ("known", "label", "name"),
    [
        (["false", "true"], True, "true"),
        (["false", "true"], "0", "false"),
        ([0, 1], "TRUE", "1"),
        (["no", "yes"], np.True_, "yes"),
        ([0, 1, 2], True, "True"),
        (["007", "008"], 7.0, "007"),
        ([3, 4], "3.0", "3"),
        ([3, 4], np.array([4]), "4"),
        (["Zürich", "Bern"], " ZU\u0308RICH ", "Zürich"),
        (["cat", "dog"], b"cat", "cat"),
        (["m", "M"], "M", "M"),
        (["1.1", "1.10"], "1.100", "1.100"),
        (["cat", "dog"], "[unclear]", "[unclear]"),
    ],
)
def test_another_spelling_of_exactly_one_class_is_that_class(known, label, name):
    classes = Classes(known)
    assert classes.resolve(label) == name
    assert len(classes.names) == len(known)
    assert classes.names[classes.code(label)] == name


def test_training_labels_merge_only_true_and_false():
    assert Classes(["true", "True", "FALSE", "m", "M"]).names == ["FALSE", "M", "True", "m"]


@pytest.mark.parametrize("label", [["a", "b"], {"a": 1}, '{"choices": ["a"]}', [], None, " "])
def test_what_is_not_one_class_is_refused(label):
    with pytest.raises(RefusedLabel, match=r"empty|not the name of one class"):
        Classes(["a", "b"]).resolve(label)


def test_only_allowed_classes_are_taken_and_a_near_one_is_suggested():
    classes = Classes(["Refund"], allowed=["refund", "delivery"])
    assert classes.names == ["refund", "delivery"]
    with pytest.raises(RefusedLabel, match="did you mean 'delivery'"):
        classes.resolve("delivrey")
    with pytest.raises(RefusedLabel, match="they are 'refund', 'delivery'"):
        Classes(["other"], allowed=classes.allowed)


def test_new_classes_stop_at_the_limit_and_known_ones_go_on():
    classes = Classes(range(1000))
    for number in range(MAX_NEW_CLASSES):
        classes.code(classes.resolve(f"free text {number}"))
    with pytest.raises(RefusedLabel, match=f"limit of {MAX_NEW_CLASSES}"):
        classes.resolve("one more")
    assert classes.resolve("Free text 3") == "free text 3"


@pytest.mark.parametrize(
    ("label", "meant"),
    [("cta", "cat"), ("biling", "billing"), ("Cat", None), ("zone_2", None), ("horse", None)],
)
def test_a_typing_mistake_is_noticed(label, meant):
    assert Classes(["cat", "billing", "zone_1"]).near_miss(label) == meant


def test_long_names_that_share_words_are_no_typing_mistake():
    classes = Classes(["declined_cash_withdrawal", "card_not_working"])
    assert classes.near_miss("pending_cash_withdrawal") is None
    assert classes.near_miss("virtual_card_not_working") is None
    assert classes.match("declined cash withdrawal") == "declined_cash_withdrawal"
    assert classes.near_miss("declined_cash_withdrawl") == "declined_cash_withdrawal"


@pytest.mark.parametrize("shape", [list, np.array, pd.DataFrame])
def test_a_column_of_labels_is_flat_and_several_columns_are_refused(shape):
    assert checked_labels(shape([[0], [1]]), 2) == [0, 1]
    with pytest.raises(InputError, match="multi-label"):
        checked_labels(shape([[0, 1], [1, 1]]), 2)
