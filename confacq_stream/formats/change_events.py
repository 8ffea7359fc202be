"""Debezium's change events, as it writes them by default: deletions, decimals and documents."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from confacq_stream.formats.shapes import FLAT, at

DELETION = "it is a deletion"  # a cause for which a message is counted, and is no dead letter
_NO_ROW = ("d", "t", "m")  # the operations delete, truncate and message
_OURS = ("features", "payload")
_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MONGO_NUMBERS = {
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": float,
}


def is_deletion(event: dict[str, Any], features_at: str | None) -> bool:
    if features_at is None or at(event, features_at) is not None:
        return False
    return at(at(event, features_at.rpartition(".")[0] or FLAT), "op") in _NO_ROW


def plain_event(event: dict[str, Any], features_at: str | None) -> dict[str, Any]:
    """With decimals as numbers, and with a row that came as JSON text parsed, as MongoDB's does."""
    if not features_at or features_at == FLAT:  # the envelope may have been taken off upstream
        nested = [name for name, cell in event.items() if type(cell) is dict]
        return event | {n: _plain(event[n], None) for n in nested if n not in _OURS}
    schema = {"fields": [event["schema"] | {"field": "payload"}]} if _has_schema(event) else None
    plain: dict[str, Any] = _with_row(event, features_at.split("."), schema)
    return plain


def decimal(unscaled: bytes, scale: int) -> float:
    """Avro, Protobuf and Connect all store a big-endian integer and a number of decimal places."""
    if len(unscaled) > 64 or abs(scale) > 150:
        raise ValueError("a decimal has too many digits")
    whole = int.from_bytes(unscaled, signed=True)
    return float(whole / 10**scale) if scale > 0 else int(whole * 10**-scale)


def _has_schema(event: dict[str, Any]) -> bool:
    return isinstance(event.get("schema"), dict) and "payload" in event


def _with_row(value: Any, path: list[str], schema: Any) -> Any:
    if not path:
        with suppress(ValueError):
            value = from_json(value) if isinstance(value, str) and value[:1] == "{" else value
        return _plain(value, schema)
    if not isinstance(value, dict) or path[0] not in value:
        return value
    return value | {path[0]: _with_row(value[path[0]], path[1:], _fields(schema).get(path[0]))}


def _fields(schema: Any) -> dict[Any, Any]:
    """The schemas of a struct's fields by name, as Kafka Connect writes them beside JSON."""
    with suppress(TypeError, KeyError):
        return {field["field"]: field for field in schema["fields"]} if schema else {}
    return {}


def _plain(value: Any, schema: Any) -> Any:
    """What does not fit its type stays as it is, for its column to refuse."""
    with suppress(ValueError, TypeError, KeyError):
        if isinstance(value, dict):
            if value.keys() == {"scale", "value"} and type(value["scale"]) is int:
                return decimal(b64decode(value["value"], validate=True), value["scale"])
            if len(value) == 1 and (key := next(iter(value))).startswith("$"):
                return _MONGO_NUMBERS.get(key, lambda cell: _plain(cell, None))(value[key])
            fields = _fields(schema)
            return {name: _plain(cell, fields.get(name)) for name, cell in value.items()}
        if schema and isinstance(value, str) and schema["name"] == _CONNECT_DECIMAL:
            return decimal(b64decode(value, validate=True), int(schema["parameters"]["scale"]))
    return value
