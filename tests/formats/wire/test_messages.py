import json
from types import SimpleNamespace

import pytest

from confacq_stream import InputError
from confacq_stream.formats.wire import messages
from confacq_stream.formats.wire.messages import (
    MAX_SENT_BYTES,
    dead_letter,
    read_label,
    request_message,
)
from tests.formats.records import record

PURCHASE = SimpleNamespace(
    id="a", predicted="cat", gain=0.5, probability=0.25, reason="score", probability_correct=0.75
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b'{"id": 7, "label": 3}', ("7", "3")),
        (b'{"id": "007", "label": "3", "by": "anyone"}', ("007", "3")),
        (b'{"id": 7.0, "label": 3.0, "skip": false}', ("7", "3")),
        (b'{"id": "a", "label": 0}', ("a", "0")),
        (b'{"id": "a", "label": "b", "usage": {"prompt_tokens": 9, "details": {}}}', ("a", "b")),
        (b'{"id": "a", "skip": true}', ("a", None)),
    ],
)
def test_ids_and_labels_are_read_as_text(value, expected):
    answer = read_label(value)
    assert (answer.id, answer.label) == expected


@pytest.mark.parametrize(
    ("more", "annotator", "answered_at"),
    [
        ({}, "", None),
        ({"annotator": "ann", "answered_at": 5}, "ann", 5),
        ({"annotator": 7, "answered_at": "1970-01-01T01:01:00+01:00"}, "7", 60),
        ({"annotator": None, "answered_at": None}, "", None),
        ({"answered_at": "1700000000"}, "", 1.7e9),
    ],
)
def test_a_label_may_say_who_gave_it_and_when(more, annotator, answered_at):
    answer = read_label(json.dumps({"id": 1, "label": "a"} | more).encode())
    assert (answer.annotator, answer.answered_at) == (annotator, answered_at)


@pytest.mark.parametrize(("name", "value"), [("answered_at", "yesterday"), ("annotator", {"a": 1})])
def test_a_time_or_an_annotator_that_cannot_be_read_is_named(name, value):
    with pytest.raises(InputError, match=f"bad {name}"):
        read_label(json.dumps({"id": 1, "label": "a", name: value}).encode())


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"label": 3}', "no id"),
        (b'{"id": "a"}', "either"),
        (b'{"id": "a", "label": null}', "either"),
        (b'{"id": "a", "label": 3, "skip": true}', "either"),
        (b'{"id": "a", "skip": "no"}', "bad skip"),
        (b'{"id": "a", "label": ""}', "bad label"),
        (b'{"id": "a", "label": [3]}', "bad label"),
        (b'{"id": "a", "label": 1e999}', "bad label"),
        (None, "tombstone"),
    ],
)
def test_a_bad_label_names_its_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        read_label(value)


def test_a_request_is_keyed_by_id_and_has_the_documented_fields():
    request = request_message("t", PURCHASE, {"x": 1, "y": None}, {"url": "é"})
    assert (request.key, list(request.headers)) == (b"a", [])
    received = {"features": {"x": 1, "y": None}, "payload": {"url": "é"}}
    assert json.loads(request.value) == vars(PURCHASE) | received


def test_a_legal_sample_that_grows_when_written_again_still_makes_a_request_that_fits():
    value = b'{"grows": [' + b",".join([b"1e15"] * 100_000) + b"]}"
    grown = messages.read_object(value)
    request = request_message("t", PURCHASE, [1, 2], grown)
    assert json.loads(request.value)["features"] == [1, 2]
    assert request.headers == [("omitted", b"payload")]
    request = request_message("t", PURCHASE, grown, None)
    assert len(request.value) < MAX_SENT_BYTES
    assert request.headers == [("omitted", b"payload,features")]


def test_a_dead_letter_is_the_message_as_it_came():
    letter = dead_letter("dead", record(b"\xff", b"k", [("trace", None)], offset=9), "why")
    origin = [("topic", b"samples"), ("partition", b"0"), ("offset", b"9")]
    assert letter == ("dead", b"k", b"\xff", [("trace", None), ("cause", b"why"), *origin])


@pytest.mark.parametrize("part", ["value", "key", "headers"])
def test_a_dead_letter_too_large_to_send_is_cut_and_still_finds_its_source(part):
    huge = {"value": b"v"} | {part: [("h", b"x" * 2**20)] if part == "headers" else b"x" * 2**20}
    letter = dead_letter("dead", record(**huge, offset=9), "why" * 1000)
    assert len(repr(letter)) < 3000
    assert dict(letter.headers).items() >= {"truncated": b"true", "offset": b"9"}.items()
