import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import FLOAT32, MAX_BYTES, MAX_ID_LENGTH, MAX_NESTING
from confacq_stream.formats.wire.samples import Layout
from tests.formats.records import record

SPACE = FeatureSpace.fit(pd.DataFrame({"x": [0.0, 1, 2], "y": [5.0, 3, 4]}))
DECODER = SampleDecoder(SPACE)


def binary(features, key=b"a"):
    return record(np.array(features, "<f4").tobytes(), key, [("trace", b"1"), FLOAT32])


def nested(depth):
    return b'{"id": 1, "features": [1, 2], "payload": ' + b"[" * depth + b"]" * depth + b"}"


@pytest.mark.parametrize(
    ("message", "features", "payload"),
    [
        (record({"id": "a", "features": [1, 2.5]}), [1, 2.5], None),
        (record({"id": "a", "features": [1, 2.5], "payload": [0]}), [1, 2.5], [0]),
        (record({"id": "a", "features": {"y": 2.5, " X": 1}}), {"y": 2.5, " X": 1}, None),
        (record({"y": 2.5, "x": 1, "id": "a", "label": 3, "payload": 0}), {"y": 2.5, "x": 1}, 0),
        (binary([1, 2.5]), [1, 2.5], None),
    ],
)
def test_every_form_gives_the_same_sample(message, features, payload):
    samples = DECODER.decode([message]).samples
    assert (samples.ids[0], samples.values.tolist(), samples.times[0]) == ("a", [[1, 2.5]], 1.0)
    received = DECODER.sample(message)
    assert (received.features, received.payload) == (features, payload)


def test_a_flat_message_follows_the_training_file():
    space = FeatureSpace.fit(pd.DataFrame({"features": [1.0, 2, 3], "kind": list("aba")}))
    decoder = SampleDecoder(space, Layout(id_column="serial", label_column="class"))
    flat = record({"serial": "007", "features": 2, "kind": "b", "class": "hidden"})
    decoded = decoder.decode([flat, binary([1, 2])])
    assert (decoded.samples.ids, decoded.samples.values.tolist()) == (["007"], [[2, 1]])
    assert decoder.sample(flat).features == {"features": 2, "kind": "b"}
    assert "text columns" in decoded.refused[0][1]


def test_null_and_binary_nan_are_missing_values():
    for message in (record({"id": 1, "features": [None, 2]}), binary([np.nan, 2])):
        np.testing.assert_array_equal(DECODER.decode([message]).samples.values, [[np.nan, 2]])
        assert DECODER.sample(message).features == [None, 2]


BAD = [
    (record(b"not json"), "not JSON"),
    (record(b""), "not JSON"),
    (record(b"\x80\x04N."), "not JSON"),  # a pickle
    (record(b'{"id": 1, "features": [1, 2]}, {"id": 2, "features": [1, 2]}'), "not JSON"),
    (record(b'{"id": "\\ud800", "features": [1, 2]}'), "not JSON"),
    (record(b'{"id": 1, "features": [NaN, 2]}'), "not JSON"),
    (record(b'{"id": 1, "features": [NaN, 2], "features": [1, 2]}'), "not JSON"),
    (record(b'{"id": 1, "features": [Infinity, 2]}'), "not JSON"),
    (record(b'{"id": 1, "features": [1e999, 2]}'), "infinite"),
    (record({"id": 1, "features": [1e39, 2]}), "too large"),
    (record({"id": 1, "features": [10**400, 2]}), "too large|infinite"),
    (record({"id": 1, "features": [True, 2]}), "x"),
    (record({"id": 1, "features": [[1], 2]}), "x"),
    (record({"id": 1, "features": [1]}), "expected 2 features but found 1"),
    (record({"id": 1, "features": [0] * 50_000}), "found 50,000"),
    (record({"id": 1, "features": "1,2"}), "bad features"),
    (record({"id": 1}), "none of the features"),
    (record([1, 2]), "not a JSON object"),
    (record({"features": [1, 2]}, key=b"a"), "no id"),
    (record({"id": None, "features": [1, 2]}), "no id"),
    (record({"id": True, "features": [1, 2]}), "bad id"),
    (record({"id": "", "features": [1, 2]}), "bad id"),
    (record({"id": "a" * (MAX_ID_LENGTH + 1), "features": [1, 2]}), "256"),
    (record(None, key=b"a"), "deletion"),
    (record(b'{"id": 1, "features": [1, 2]}' + b" " * MAX_BYTES), "limit is 524,288"),
    (record(nested(MAX_NESTING)), "nesting"),
    (record(nested(100_000)), "nesting"),
    (binary([1, 2, 3]), "found 12 bytes"),
    (binary([np.inf, 2]), "infinite"),
    (binary([1, 2], key=None), "no id"),
    (binary([1, 2], key=b"\xff"), "UTF-8"),
    (binary([1, 2], key=b"a" * (MAX_ID_LENGTH + 1)), "256"),
]


@pytest.mark.parametrize(("bad", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_message_is_refused_with_its_cause_and_spares_its_neighbours(bad, cause):
    good = binary([1, 2]) if bad.headers else record({"id": "a", "features": [1, 2]})
    decoded = DECODER.decode([good, bad, good])
    assert decoded.samples.values.tolist() == [[1, 2]] * 2
    assert decoded.records == [good, good]
    ((refused, why),) = decoded.refused
    assert refused is bad
    assert any(words in why for words in cause.split("|"))


def test_messages_at_the_limits_are_taken():
    longest = record({"id": "é" * MAX_ID_LENGTH, "features": [1, 2]})
    assert not DECODER.decode([longest, record(nested(MAX_NESTING - 1))]).refused


ODD = [None, True, "1", 2**64 + 1]
NUMBERS = st.floats() | st.integers() | st.floats(-9, 9, width=32) | st.sampled_from(ODD)
IDS = st.text(max_size=3) | st.integers() | st.floats(-9, 9)
PAIRS = st.lists(NUMBERS, min_size=2, max_size=2)
FORMS = st.one_of(
    st.fixed_dictionaries({"id": IDS, "features": PAIRS}, optional={"payload": PAIRS}),
    st.fixed_dictionaries(
        {"id": IDS, "features": st.fixed_dictionaries({"y": NUMBERS, "x": NUMBERS})}
    ),
    st.fixed_dictionaries(
        {"y": NUMBERS, "id": IDS, "x": NUMBERS}, optional={"features": PAIRS, "label": IDS}
    ),
)
FLOATS = st.tuples(st.floats(width=32), st.floats(width=32))
MESSAGES = st.builds(record, FORMS) | st.builds(binary, FLOATS, st.binary(max_size=2))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(MESSAGES)
def test_the_fast_path_agrees_with_the_slow_one(message):
    alone = DECODER.decode([message])
    slowly = DECODER.decode([message, record(b"forces the slow path")])
    assert alone.refused == slowly.refused[:-1]
    assert alone.samples.ids == slowly.samples.ids
    np.testing.assert_array_equal(alone.samples.values, slowly.samples.values)


def test_a_long_batch_keeps_its_order_around_unusual_messages():
    messages = [record({"id": row, "features": [row, 0]}) for row in range(1200)]
    messages[700] = record({"id": 700, "x": 700, "y": "0"})
    messages[5] = messages[1199] = record(b"{")
    decoded = DECODER.decode(messages)
    rows = [row for row in range(1199) if row != 5]
    assert decoded.samples.ids == list(map(str, rows))
    assert decoded.samples.values[:, 0].tolist() == rows
    assert (decoded.records, len(decoded.refused)) == ([messages[row] for row in rows], 2)


def test_one_column_is_enough():
    decoder = SampleDecoder(FeatureSpace.fit(pd.DataFrame({"x": [0.0, 1]})))
    for fields in ({"features": [2]}, {"features": {"x": 2}}, {"x": 2}):
        assert decoder.decode([record(fields | {"id": 1})] * 2).samples.values.tolist() == [
            [2],
            [2],
        ]
