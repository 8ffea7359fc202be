"""Events as Debezium's connectors write them with their default settings."""

import json
from base64 import b64encode

import pytest

from confacq_stream import read_records
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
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

SPACE = FeatureSpace.fit([{"total": 1.5, "tax": 0.5}, {"total": 4.0, "tax": 0.25}])
TOTAL, TAX = (-1234).to_bytes(2, signed=True), b"\x05"  # -12.34 and 0.5
VARIABLE = avro_record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
VALUE = avro_record("Value", id="int", total=["null", VARIABLE], tax=VARIABLE["name"])
ENVELOPE = avro_record("Envelope", before=["null", VALUE], after=["null", "Value"], op="string")
PROTO = proto_schema(
    """import "confluent/type/variant.proto";
    message Envelope {
        message Scaled { int32 scale = 1; bytes value = 2; }
        message Value { int32 id = 1; Scaled total = 2; Scaled tax = 3; }
        Value after = 1; string op = 2; confluent.type.Variant more = 3;
    }"""
)
SCHEMAS = Stored({1: avro_schema(ENVELOPE), 2: PROTO})
ROW = {"id": 7, "total": {"scale": 2, "value": TOTAL}, "tax": {"scale": 1, "value": TAX}}
IN_JSON = ROW | {"total": {"scale": 2, "value": b64encode(TOTAL).decode()}, "tax": 0.5}
FIXED = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "field": "tax"}
AFTER = {"type": "struct", "field": "after", "fields": [FIXED | {"parameters": {"scale": "1"}}]}
DOCUMENT = {"_id": {"$oid": "5f"}, "id": {"$numberLong": "7"}, "tax": 0.5}
JSON_EVENTS = {
    "a variable scale": ("after", {"after": IN_JSON, "op": "c"}),
    "a scale in the schema": (
        "payload.after",
        {
            "schema": {"type": "struct", "fields": [AFTER]},
            "payload": {"after": IN_JSON | {"tax": b64encode(TAX).decode()}, "op": "c"},
        },
    ),
    "a document": (
        "after",
        {"after": json.dumps(DOCUMENT | {"total": {"$numberDecimal": "-12.34"}}), "op": "c"},
    ),
}


def decoded(path, *values):
    return SampleDecoder(SPACE, Layout(features_at=path), SCHEMAS).decode(list(map(record, values)))


@pytest.mark.parametrize("form", [*JSON_EVENTS, "unwrapped", "avro", "protobuf"])
def test_decimals_and_documents_are_read(form):
    if form == "avro":
        path, value = "after", framed(1, avro(ENVELOPE, {"before": None, "after": ROW, "op": "c"}))
    elif form == "protobuf":
        body = proto_class(PROTO, "Envelope")(after=ROW, op="c").SerializeToString()
        path, value = "after", framed(2, b"\0" + body)
    else:
        path, value = JSON_EVENTS.get(form, (None, IN_JSON))
    samples, _, refused, _ = decoded(path, value, value)
    assert (refused, samples.ids) == ([], ["7", "7"])
    assert samples.values.tolist() == [[-12.34, 0.5]] * 2


@pytest.mark.parametrize("form", JSON_EVENTS)
def test_a_file_of_events_is_read_as_their_topic_is(form, tmp_path):
    path, event = JSON_EVENTS[form]
    (file := tmp_path / "events.jsonl").write_text(f"{json.dumps(event)}\n" * 3)
    rows = [
        (r.id, r.features["total"], r.features["tax"]) for r in read_records(file, features_at=path)
    ]
    assert rows == [("7", -12.34, 0.5)] * 3


def test_a_deletion_is_told_from_a_broken_event():
    deleted = framed(1, avro(ENVELOPE, {"before": ROW, "after": None, "op": "d"}))
    broken = [{"op": "c"}, {"after": IN_JSON | {"tax": {"scale": 1, "value": "?"}}}]
    refused = decoded("after", deleted, None, {"op": "t"}, *broken).refused
    assert ["deletion" in cause for _, cause in refused] == [True, True, True, False, False]
