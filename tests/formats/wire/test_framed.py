import json
import random
import tracemalloc
from copy import deepcopy
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import MAX_BYTES
from confacq_stream.formats.wire.registry import Schema
from confacq_stream.formats.wire.samples import Layout
from tests.formats.records import record
from tests.formats.wire.framed import (
    Stored,
    avro,
    avro_record,
    avro_schema,
    framed,
    proto_class,
    proto_schema,
)

SPACE = FeatureSpace.fit(pd.DataFrame({"x": [0.0, 1, 2], "geo.lat": [5.0, 3, 4]}))
GEO = avro_record("Geo", lat=["null", "double"])
ROW = avro_record(id="string", x="double", geo=GEO)
CHAIN = avro_record(id="long", x="double", next=["null", "Row"])
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
PROTO = proto_schema(
    """
    import "geo.proto"; import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto"; import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    message Other { message Inner { int64 id = 1; float x = 2; } }
    message Row {
        enum Kind { NEW = 0; USED = 1; }
        string id = 1 [(confluent.field_meta) = {doc: "a serial"}];
        double x = 2; Geo geo = 3; Kind kind = 4; google.protobuf.Timestamp at = 5;
        google.protobuf.Int64Value count = 6; oneof mark { bytes code = 7; string word = 8; }
        map<int32, Geo> places = 9; repeated Row parts = 10; confluent.type.Decimal price = 11;
    }""",
    (("geo.proto", proto_schema("message Geo { optional double lat = 1; }")),),
)
GUID = UUID(int=7)
SCHEMAS = Stored(
    {
        1: avro_schema(avro_record(id="string", x="double", geo="Geo"), Geo=GEO),
        2: PROTO,
        3: Schema("JSON", "{}"),
        4: avro_schema(CHAIN),
        5: avro_schema(avro_record(x={"type": "array", "items": "null"})),
        6: avro_schema(avro_record(x={"type": "array", "items": avro_record("Empty")})),
        7: avro_schema(avro_record(x={"type": "array", "items": "double"})),
        8: avro_schema(avro_record(id="int", x=DECIMAL)),
        9: avro_schema("string"),
        10: Schema("AVRO", "{"),
        11: proto_schema("message {"),
        12: Schema("THRIFT", ""),
        13: avro_schema(avro_record(id="long")),
        GUID: avro_schema(ROW),
    }
)
DECODER = SampleDecoder(SPACE, schemas=SCHEMAS)
FIELDS = {"id": "a", "x": 0.0, "geo": {"lat": 2.5}}
BODY = avro(ROW, FIELDS)


def protobuf(**fields):
    return b"\2\2" + proto_class(PROTO, "Row")(**fields).SerializeToString()


def features(message, decoder=DECODER):
    assert not decoder.decode([message]).refused
    return json.loads(decoder.sample(message).model_dump_json())["features"]


def sound_messages():
    return [
        record(framed(1, BODY)),
        record(framed(2, protobuf(**FIELDS))),
        record(framed(3, json.dumps(FIELDS).encode())),
        record(FIELDS),
        record(b"\1" + GUID.bytes + BODY),
        record(BODY, headers=[("__value_schema_id", b"\1" + GUID.bytes)]),
        record(protobuf(**FIELDS)[2:], headers=[("__value_schema_id", framed(2, b"\2\2"))]),
    ]


def test_every_format_and_framing_gives_the_same_sample_alone_or_mixed():
    messages = sound_messages()
    for batch in (messages, *([message] * 2 for message in messages)):
        samples = DECODER.decode(batch).samples
        assert samples.ids == ["a"] * len(batch)
        assert samples.values.tolist() == [[0, 2.5]] * len(batch)


def test_avro_logical_types_come_out_as_json_holds_them():
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    schema = avro_record(
        id={"type": "string", "logicalType": "uuid"},
        x=["null", DECIMAL],
        geo=avro_record("Geo", lat=["null", moment]),  # a feature, so it stays a number
        at=moment,
        never=moment,
        day={"type": "int", "logicalType": "date"},
        raw="bytes",
        kind={"type": "enum", "name": "Kind", "symbols": ["NEW"]},
        again="Kind",
        marks={"type": "map", "values": {"type": "fixed", "name": "Two", "size": 2}},
    )
    sound = deepcopy(schema)
    schema["fields"][-1]["default"] = None  # ill-typed, as some connectors write it
    at = datetime(2024, 1, 2, tzinfo=UTC)
    row = {"id": GUID, "x": Decimal("-1.25"), "geo": {"lat": 86}, "at": at, "never": 2**62}
    row |= {"day": date(2024, 1, 2), "raw": b"\xff", "kind": "NEW", "again": "NEW"}
    message = record(framed(1, avro(sound, row | {"marks": {"m": b"\0\1"}})))
    decoder = SampleDecoder(SPACE, schemas=Stored({1: avro_schema(schema)}))
    assert features(message, decoder) == {
        "x": -1.25,
        "geo": {"lat": 86},
        "at": "2024-01-02T00:00:00+00:00",
        "never": 2**62,
        "day": "2024-01-02",
        "raw": "/w==",
        "kind": "NEW",
        "again": "NEW",
        "marks": {"m": "AAE="},
    }
    assert decoder.sample(message).id == str(GUID)


def test_protobuf_keeps_zeros_and_tells_them_from_gaps():
    given = {"at": {"seconds": 60}, "count": {"value": 2**60}, "code": b"\xff", "geo": {}}
    given |= {"places": {3: {"lat": 0}}, "price": {"value": b"\x7d", "scale": 2}}
    assert features(record(framed(2, protobuf(id="a", **given)))) == {
        "x": 0,
        "geo": {"lat": None},
        "kind": "NEW",
        "at": "1970-01-01T00:01:00Z",
        "count": 2**60,
        "code": "/w==",
        "word": None,
        "places": {"3": {"lat": 0}},
        "parts": [],
        "price": 1.25,
    }
    inner = proto_class(PROTO, "Other.Inner")(id=7, x=0.5).SerializeToString()
    assert features(record(framed(2, b"\4\0\0" + inner))) == {"x": 0.5}


def test_a_recursive_avro_type_is_read_to_the_limit_of_nesting():
    link = avro(CHAIN, {"id": 1, "x": 1.0, "next": None})
    assert features(record(framed(4, (link[:-1] + b"\2") * 31 + link)))["next"]["x"] == 1


HUGE = avro("long", 2**62)
HOSTILE = {
    "cut short": framed(1, BODY[:-3]),
    "framing, but is cut short": b"\0\0\0",
    "left over": framed(1, BODY + b"x"),
    "unknown schema id 99": framed(99, BODY),
    "schema 1: it is cut short": framed(1, HUGE + b"a"),
    "schema 7: it is cut short": framed(7, HUGE),
    "schema 5: a list has items that hold nothing": framed(5, HUGE),
    "schema 6: a list has items that hold nothing": framed(6, HUGE),
    "nesting": framed(4, (b"\2" + bytes(8) + b"\2") * 50_000),
    "too many digits": framed(8, b"\2" + avro("bytes", b"\x7f" * 500_000)),
    "not that of a record": framed(9, b"\0"),
    "schema 10 cannot be used": framed(10, b""),
    "schema 11 cannot be used": framed(11, b"\0"),
    "'THRIFT' are not supported": framed(12, b""),
    "does not fit schema 2": framed(2, b"\2\2\x0a\xff\xff\xff\xff\x07"),
    "indexes are damaged": framed(2, HUGE + bytes(100)),
    "no message type at its indexes": framed(2, b"\2\x7e"),
    "too many fields": framed(2, b"\2\2" + b"\x52\0" * 250_000),
    "not JSON": framed(3, b"{"),
    "limit is 524,288": framed(1, bytes(MAX_BYTES)),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_hostile_body_is_refused_in_bounded_memory_and_spares_its_neighbours(cause):
    good = record(framed(1, BODY))
    tracemalloc.start()
    try:
        decoded = DECODER.decode([good, record(HOSTILE[cause]), good])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert decoded.samples.values.tolist() == [[0, 2.5]] * 2
    assert [cause in why for _, why in decoded.refused] == [True]
    assert peak < 100e6


def test_damaged_avro_bodies_cannot_mend_each_other():
    """Joined, these would be two sound bodies."""
    for first, second in (BODY[:-3], BODY[-3:] + BODY), (BODY * 2, b""):
        assert (
            len(DECODER.decode([record(framed(1, first)), record(framed(1, second))]).refused) == 2
        )


def test_framed_input_without_a_registry_is_told_of_the_flag():
    plain = SampleDecoder(SPACE, Layout(id_from_key=True))
    messages = [record(framed(1, BODY), b"k"), record(FIELDS, framed(13, b"\2"))]
    assert ["--schema-registry" in why for _, why in plain.decode(messages).refused] == [True] * 2


def test_a_framed_key_gives_the_id():
    decoder = SampleDecoder(SPACE, Layout(id_from_key=True), SCHEMAS)
    keys = [framed(13, avro("long", 41)), framed(9, avro("string", "k")), b"plain"]
    decoded = decoder.decode([record(framed(1, BODY), key) for key in keys])
    assert decoded.samples.ids == ["41", "k", "plain"]


def damaged(data, draws):
    data = bytearray(data or b"")
    for _ in range(draws.choice([0, 1, 1, 2, 5])):
        start = draws.randrange(len(data) + 1)
        junk = [b"", draws.randbytes(1), HUGE, b"\xff" * 9, b'{"features":', b"[", data[start:]]
        data[start : start + draws.choice([0, 1, 1, 4])] = draws.choice(junk)
    if len(data) > 4 and draws.random() < 0.2:
        data[4] = draws.randrange(14)  # under another schema
    return bytes(data)


def fuzz(seed):
    """Damaged messages, under any paths, give a sample or a cause: the same alone as together."""
    draws = random.Random(seed)
    steps = ["geo", "lat", "x", "id", "features", "payload", "parts", "0", "", "."]
    paths = [".".join(draws.choices(steps, k=draws.randint(1, 3))) or "." for _ in range(2)]
    layout = Layout(
        features_at=draws.choice([None, None, ".", "payload", paths[0]]),
        id_at=draws.choice([None, None, "id", paths[1]]),
        id_from_key=draws.random() < 0.2,
    )
    seeds = [
        *sound_messages(),
        record({"id": 1, "features": [1, 2]}),
        record({"id": 1, "payload": FIELDS}),
        record({"payload": {"id": 2, "features": {"x": 1, "geo.lat": 2}}}),
        record(framed(2, protobuf(parts=[FIELDS], at={"seconds": 1}, price={"value": b"1"}))),
    ]
    keys = [None, b"k", b'{"id": 1}', framed(13, b"\2")]
    messages = [
        record(
            damaged(each.value, draws),
            damaged(draws.choice(keys), draws),
            [(name, damaged(value, draws)) for name, value in each.headers],
        )
        for each in draws.choices(seeds, k=20)
    ]
    decoder = SampleDecoder(SPACE, layout, SCHEMAS)
    decoder._reader.framed._readers = DECODER._reader.framed._readers  # spares protoc's runs
    messages.sort(key=lambda each: each.value[:5])
    together = decoder.decode([*messages, record(b"forces the slow path", headers=[("h", b"")])])
    alone = [decoder.decode([message]) for message in messages]
    assert together.refused[:-1] == [refusal for each in alone for refusal in each.refused]
    assert together.samples.ids == [id for each in alone for id in each.samples.ids]
    values = np.concatenate([each.samples.values for each in alone])
    np.testing.assert_array_equal(together.samples.values, values)
    pairs = [decoder.decode(messages[start : start + 2]) for start in range(0, 20, 2)]
    np.testing.assert_array_equal(np.concatenate([each.samples.values for each in pairs]), values)
    for message in together.records:
        decoder.sample(message).model_dump_json()
    return len(values)


def test_damage_and_odd_paths_never_crash_and_the_fast_path_agrees():
    assert sum(map(fuzz, range(300))) > 200
