import numpy as np
import pandas as pd
import pytest

from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import FLOAT32
from confacq_stream.formats.wire.samples import Layout
from tests.formats.records import record

SPACE = FeatureSpace.fit(pd.DataFrame(np.eye(3), columns=["a", "geo.lat", "geo.lon"]))
ROW = {"a": 1, "geo": {"lat": 2, "lon": 3}}
CHANGE = {"schema": {}, "payload": {"before": None, "after": ROW | {"id": 7, "label": "x"}}}
EVENT = {"specversion": "1.0", "id": "7", "data": ROW | {"id": "inner"}}
AFTER, KEYED = {"features_at": "payload.after"}, {"id_from_key": True}


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, record(ROW | {"id": 7})),
        ({}, record({"id": 7, "features": ROW})),
        ({}, record(ROW, headers=[("ce_id", b"7")])),
        ({"id_column": "serial"}, record({"id": 7, "serial": 8, "features": ROW})),
        (AFTER, record(CHANGE)),
        (AFTER | {"id_at": "payload.after.id"}, record(CHANGE | {"id": 8})),
        ({"features_at": "data"}, record(EVENT)),
        (KEYED, record(ROW | {"id": 8}, b"7")),
        (KEYED, record(ROW, b'{"serial": 7}')),
        (KEYED | AFTER, record(CHANGE, b'{"schema": {}, "payload": {"serial": 7}}')),
        (KEYED | {"id_at": "k.n"}, record(ROW, b'{"k": {"n": 7}, "shard": 1}')),
    ],
)
def test_ids_and_features_are_found_where_the_layout_says(layout, message):
    decoder = SampleDecoder(SPACE, Layout(**layout))
    for neighbour in (message, record(b"forces the slow path")):
        samples = decoder.decode([message, neighbour]).samples
        assert (samples.ids[0], samples.values[0].tolist()) == ("7", [1, 2, 3])
    sample = decoder.sample(message)
    assert (sample.features, sample.payload) == (ROW, None)


def test_a_key_of_several_fields_is_one_id():
    decoder = SampleDecoder(SPACE, Layout(**KEYED))
    assert decoder.sample(record(ROW, b'{"shop": 1, "n": 2}')).id == '{"shop":1,"n":2}'


@pytest.mark.parametrize(
    ("layout", "message", "cause"),
    [
        ({}, record(CHANGE), "--id-at"),
        (AFTER, record({"payload": {"after": None}}), "at payload.after but found nothing"),
        (AFTER | {"id_at": "key"}, record(CHANGE), "no id at key"),
        (KEYED, record(ROW | {"id": 1}), "needs a key"),
        (KEYED, record(ROW, b"\xff"), "UTF-8"),
        (KEYED | {"id_at": "n"}, record(ROW, b"7"), "key has no id at n"),
    ],
)
def test_what_is_not_there_is_named(layout, message, cause):
    ((_, why),) = SampleDecoder(SPACE, Layout(**layout)).decode([message]).refused
    assert cause in why


def test_kept_fields_join_the_payload():
    decoder = SampleDecoder(SPACE, Layout(keep=("note", "geo.lat", "absent")))
    sample = decoder.sample(record(ROW | {"id": 1, "note": "n", "payload": {"url": "u"}}))
    assert sample.payload == {"note": "n", "geo.lat": 2, "url": "u"}


REMOTE = FeatureSpace.fit(pd.DataFrame({"x": [0.0, 1]}), probabilities="p_", labels=["cat", "dog"])
SENT, BY_CLASS = {"p_cat": 0.25, "p_dog": 0.75}, {"probabilities": {"dog": 0.75, "cat": 0.25}}


def test_probabilities_are_fields_or_an_object_beside_or_among_the_features():
    forms = [{"x": 1} | SENT, {"x": 1} | BY_CLASS, {"features": {"x": 1} | SENT}]
    forms += [{"features": [1]} | SENT, {"features": {"x": 1}} | BY_CLASS]
    messages = [record(form | {"id": 1}) for form in forms]
    messages.append(record(np.array([1, 0.25, 0.75], "<f4").tobytes(), b"1", [FLOAT32]))
    decoded = SampleDecoder(REMOTE).decode(messages)
    assert decoded.samples.values.tolist() == [[1, 0.25, 0.75]] * 6
    wrapped = record({"id": 1, "data": {"x": 1}} | BY_CLASS)
    assert not SampleDecoder(REMOTE, Layout(features_at="data")).decode([wrapped]).refused


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({}, "missing"),
        ({"p_cat": 0.25}, "p_dog"),
        ({"probabilities": [0.25, 0.75]}, "object by class"),
        ({"probabilities": {"cat": 0.5, "dog": 0.9}}, "1.4"),
        ({"probabilities": {"cat": -1, "dog": 2}}, "between 0 and 1"),
        ({"probabilities": {"cat": 0.5, "cow": 0.5}}, "'cow'"),
    ],
)
def test_bad_probabilities_reject_the_sample_with_the_cause(sent, cause):
    messages = [record({"id": 1, "features": [1]} | each) for each in (sent, SENT)]
    decoded = SampleDecoder(REMOTE).decode(messages)
    assert (decoded.records, cause in decoded.refused[0][1]) == (messages[1:], True)


def test_text_is_embedded_as_in_a_file_and_reaches_the_labeller():
    rows = pd.DataFrame({"body": ["my card is lost", "where is it"], "n": [1.0, 2]})
    space = FeatureSpace.fit(rows, embed=["body"], embedder="hashing")
    messages = [record(row | {"id": 1}) for row in [*rows.to_dict("records"), {"n": 1}]]
    decoder = SampleDecoder(space)
    decoded = decoder.decode(messages)
    np.testing.assert_array_equal(decoded.samples.values[:2], space.values(rows))
    assert decoded.gaps.tolist() == [[False, False]] * 2 + [[False, True]]
    assert decoder.sample(messages[0]).payload == {"body": "my card is lost"}
