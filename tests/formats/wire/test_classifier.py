"""The classifier as workers get it."""

import pickle
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from confacq_stream import InputError
from confacq_stream.books.books import Books
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.chance import Chance
from confacq_stream.estimates.predictor import Learnt
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.classifier import classifier_messages, joined, read_classifier
from confacq_stream.formats.wire.messages import MAX_SENT_BYTES
from confacq_stream.learning.auto.members import MEMBERS
from confacq_stream.learning.classifier import Classifier

X, Y = load_digits(return_X_y=True)
SPACE = FeatureSpace.fit(X)


def fitted(rows):
    labels, classifier = Y[rows].astype(str).tolist(), Classifier("auto", SPACE, 0)
    classifier.start(X[rows], labels, X[:300])
    books = Books(Settings(budget=1, horizon=1), classifier, X[rows], labels)
    return books, Learnt.of(classifier, books.assessment.evidence).arrays(classifier)


def sent(arrays):
    parts, messages = classifier_messages("t", arrays)
    return read_classifier(joined(messages, parts), SPACE, 10)


@pytest.fixture(scope="module")
def whole_stack():
    """With too few labels to weigh the members, all of them stay."""
    arrays = fitted(slice(15))[1]
    assert {name.split("/")[1] for name in arrays if name.startswith("members")} == set(MEMBERS)
    return arrays


@pytest.mark.parametrize("rows", [slice(15), slice(150, 0, -1)])
def test_a_worker_says_what_the_decider_would(rows):
    books, arrays = fitted(rows)
    codes, chances = sent(arrays).predict(X[1000:], books.assessment.evidence.chance)
    expected = books.predict(X[1000:])
    assert codes.tolist() == expected[0].tolist()
    assert chances == pytest.approx(expected[1], abs=1e-6)


def test_a_large_one_goes_in_parts_that_fit_and_are_told_from_anothers(whole_stack):
    (parts, ours), (_, others) = (
        classifier_messages("t", whole_stack | {"padding": np.full(300_000, n)}) for n in (1.0, 2.0)
    )
    assert parts.count == len(ours) > 2
    assert max(len(message.value) for message in ours) < MAX_SENT_BYTES
    assert read_classifier(joined([*ours[::-1], *others, ours[0]], parts), SPACE, 10)
    assert joined([*ours[1:], *others], parts) is None
    cut = SimpleNamespace(**ours[0]._asdict() | {"value": b"cut"})
    assert joined([cut, *ours[1:]], parts) is None


def test_an_array_that_is_missing_or_misshapen_is_refused(whole_stack):
    for name, array in whole_stack.items():
        damaged = [{key: each for key, each in whole_stack.items() if key != name}]
        if array.size and array.ndim and name != "views/table/columns":
            cut = array[..., 1:], array.astype(str), array[None]
            damaged += [whole_stack | {name: each} for each in cut]
        for arrays in damaged:
            with pytest.raises(InputError, match="damaged"):
                sent(arrays)


@pytest.mark.parametrize("link", [0, 10**6, -(10**6)])
def test_a_tree_that_loops_or_leads_outside_is_refused(whole_stack, link):
    splits = whole_stack[name := "members/extra_trees/splits"].copy()
    splits[0, 2] = link
    with pytest.raises(InputError, match="links"):
        sent(whole_stack | {name: splits})


def test_no_changed_index_gets_past_the_checks_to_do_harm(whole_stack):
    draws = np.random.default_rng(0)
    whole_numbers = [name for name, array in whole_stack.items() if array.dtype.kind == "i"]
    refused = 300
    for name in draws.choice(whole_numbers, refused):
        array = whole_stack[name].copy()
        array.flat[draws.integers(array.size)] = draws.choice([-(2**31), -1, 0, 3, 64, 2**31 - 1])
        with suppress(InputError):
            codes, _ = sent(whole_stack | {name: array}).predict(X[:20], Chance())
            assert set(codes) <= set(range(10))
            refused -= 1
    assert 100 < refused < 300


def test_a_pickle_is_never_loaded(whole_stack):
    np.savez(archive := BytesIO(), **whole_stack | {"codes": np.array([{}])})
    for content in archive.getvalue(), pickle.dumps(whole_stack), b"", archive.getvalue()[:999]:
        with pytest.raises(InputError, match="damaged"):
            read_classifier(content, SPACE, 10)
