"""Avro through fastavro, by a copy of the writer's schema that is safe on any body."""

import json
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable, Container
from functools import partial
from io import BytesIO
from random import SystemRandom
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.read import LOGICAL_READERS

from confacq_stream.formats.change_events import decimal
from confacq_stream.formats.wire.messages import MAX_NESTING, TOO_DEEP
from confacq_stream.formats.wire.registry import Schema, SchemaReader

_MARK = "(mark)"  # no field can have this name
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TIMES = [name for name in LOGICAL_READERS if name.startswith(("int-", "long-"))]


def reader(schema: Schema, numbers: Container[str]) -> SchemaReader:
    named: dict[str, Any] = {}
    written = _parsed(schema, named, set())
    safe = _Rewriter(named, numbers).rewritten(written, depth=1)[0]
    read = partial(_whole, parse_schema(safe))
    if not isinstance(safe, dict) or "fields" not in safe:
        return SchemaReader(read)
    marked = safe | {"fields": [*safe["fields"], {"name": _MARK, "type": "double"}]}
    return SchemaReader(read, partial(_many, parse_schema({"type": "array", "items": marked})))


def _whole(schema: Any, body: bytes) -> Any:
    stream = BytesIO(body)
    value = schemaless_reader(stream, schema)
    if stream.read(1):
        raise ValueError("bytes are left over after its last field")
    return value


def _many(array: Any, bodies: list[bytes]) -> list[Any]:
    """Decode many bodies as one Avro array, which saves a third of the time.

    A damaged body could shift the rest, so each ends in a random mark that must be found in place.
    """
    mark, count = SystemRandom().random(), BytesIO()
    schemaless_writer(count, "long", len(bodies))
    joined = struct.pack("<d", mark).join([*bodies, b"\0"])
    records: list[Any] = _whole(array, count.getvalue() + joined)
    if [record.pop(_MARK) for record in records] != [mark] * len(bodies):
        raise ValueError("a body is damaged")
    return records


def _parsed(schema: Schema, named: dict[str, Any], done: set[str]) -> Any:
    for _, referred in schema.references:
        if referred.text not in done:  # two references may share a third
            done.add(referred.text)
            _parsed(referred, named, done)
    return parse_schema(json.loads(schema.text, object_hook=_without_default), named)


def _without_default(part: dict[str, Any]) -> dict[str, Any]:
    """Reading needs none, and fastavro refuses some that registries accept."""
    return {key: value for key, value in part.items() if key != "default"}


class _Rewriter:
    """Makes fastavro give what JSON can hold, and bounds what it does not.

    It recurses in C, so a long chain of records would crash the process: each level of a
    recursive type becomes a type of its own, and the last one refuses. And it would build any
    number of items that take no bytes, for a count of a few bytes: such items refuse too.
    """

    def __init__(self, named: dict[str, Any], numbers: Container[str]) -> None:
        self._named, self._numbers = named, numbers
        self._takes_bytes: dict[str, bool] = {}  # of the named types written so far

    def rewritten(self, schema: Any, depth: int, field: str = "") -> tuple[Any, bool]:
        """The schema, and whether a value of it takes any bytes."""
        if isinstance(schema, list):
            return [self.rewritten(branch, depth, field)[0] for branch in schema], True
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        kind = schema["type"]
        if kind in ("record", "error", "array", "map") and depth > MAX_NESTING:
            return _refusing(TOO_DEEP), True
        if kind == "array":
            items, takes_bytes = self.rewritten(schema["items"], depth + 1)
            empty = _refusing("a list has items that hold nothing")
            return {"type": kind, "items": items if takes_bytes else empty}, True
        if kind == "map":
            return {"type": kind, "values": self.rewritten(schema["values"], depth + 1)[0]}, True
        if kind in ("record", "error", "enum", "fixed"):
            return self._named_type(schema, depth)
        if kind == "bytes":
            return _binary(schema), True
        logical = schema.get("logicalType")
        if f"{kind}-{logical}" in _TIMES and field not in self._numbers:
            return {"type": kind, "logicalType": f"confacq-{logical}"}, True
        return kind, kind != "null"

    def _named_type(self, schema: dict[str, Any], depth: int) -> tuple[Any, bool]:
        # A name with a dot means the same wherever it is used.
        kind, name = schema["type"], f"level{depth}.{schema['name']}"
        if name in self._takes_bytes:
            return name, self._takes_bytes[name]
        copy: dict[str, Any] = {"type": kind, "name": name}
        if kind == "enum":
            copy["symbols"], takes_bytes = schema["symbols"], True
        elif kind == "fixed":
            copy |= _binary(schema) | {"size": schema["size"]}
            takes_bytes = schema["size"] > 0
        else:
            fields = {
                field["name"]: self.rewritten(field["type"], depth + 1, field["name"])
                for field in schema["fields"]
            }
            copy["fields"] = [{"name": field, "type": each[0]} for field, each in fields.items()]
            takes_bytes = any(each[1] for each in fields.values())
            if schema["name"] == _VARIABLE_DECIMAL:  # here, so that it keeps to the fast path
                copy["logicalType"] = "confacq-scaled"
        self._takes_bytes[name] = takes_bytes
        return copy, takes_bytes


def _binary(schema: dict[str, Any]) -> dict[str, Any]:
    logical, scale = schema.get("logicalType"), schema.get("scale", 0)
    known = logical == "decimal" or (logical == "uuid" and schema.get("size") == 16)
    ours = f"confacq-{logical if known else 'base64'}"
    return {"type": schema["type"], "logicalType": ours, "scale": scale}


def _refusing(cause: str) -> dict[str, str]:
    return {"type": "null", "logicalType": "confacq-refused", "cause": cause}


def _refuse(_: None, schema: dict[str, str], *__: object) -> None:
    raise ValueError(schema["cause"])


def _in_iso_form(read: Callable[..., Any]) -> Callable[..., Any]:
    def as_text(number: int, *schemas: object) -> Any:
        try:
            return read(number, *schemas).isoformat()
        except (OverflowError, ValueError):  # databases write "for ever" as a year past 9999
            return number

    return as_text


_OURS: dict[str, Any] = {
    **{name.replace("-", "-confacq-", 1): _in_iso_form(LOGICAL_READERS[name]) for name in _TIMES},
    "record-confacq-scaled": lambda parts, *_: decimal(b64decode(parts["value"]), parts["scale"]),
    "null-confacq-refused": _refuse,
    "fixed-confacq-uuid": lambda data, *_: str(UUID(bytes=data)),
}
for _kind in ("bytes", "fixed"):
    _OURS[f"{_kind}-confacq-base64"] = lambda data, *_: b64encode(data).decode()
    _OURS[f"{_kind}-confacq-decimal"] = lambda data, schema, *_: decimal(data, schema["scale"])
LOGICAL_READERS.update(_OURS)
