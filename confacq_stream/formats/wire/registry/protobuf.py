"""Protobuf bodies into fields. A list of indexes before the body says which type it is."""

from base64 import b64encode
from collections.abc import Container
from functools import cache
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from confacq_stream.formats.change_events import decimal
from confacq_stream.formats.wire.messages import MAX_NESTING, TOO_DEEP
from confacq_stream.formats.wire.registry import Schema, SchemaReader
from confacq_stream.formats.wire.registry.proto_files import ProtoFiles

_MOST_FIELDS = 100_000  # an empty message takes two bytes, however many fields it has
_AS_IN_JSON = {f"google/protobuf/{name}.proto" for name in ("timestamp", "duration", "struct")}


def reader(schema: Schema, numbers: Container[str]) -> SchemaReader:
    files = ProtoFiles()
    outermost = files.add("confacq/message.proto", schema).message_type

    @cache
    def class_at(indexes: tuple[int, ...]) -> type[Message]:
        types, names = outermost, []
        for index in indexes:
            if not 0 <= index < len(types):
                raise ValueError("the schema has no message type at its indexes")
            names.append(types[index].name)
            types = types[index].nested_type
        found = files.pool.FindFileByName("confacq/message.proto").message_types_by_name[names[0]]
        for name in names[1:]:
            found = found.nested_types_by_name[name]
        return GetMessageClass(found)  # type: ignore[no-any-return]

    def read(body: bytes) -> Any:
        indexes, start = _indexes(body)
        return _Unpacker().message(class_at(indexes).FromString(body[start:]), depth=1)

    return SchemaReader(read)


def _indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """A count and that many indexes, as zigzag varints, and where they end. None means [0]."""
    numbers: list[int] = []
    number = shift = 0
    for place, byte in enumerate(body[: 2 * MAX_NESTING]):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append((number >> 1) ^ -(number & 1))
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]) or (0,), place + 1
    raise ValueError("its message indexes are damaged")


@cache
def _fields(kind: Descriptor) -> list[tuple[str, FieldDescriptor | None]]:
    """Each field's name, with its descriptor unless its value can be taken as it is."""

    def is_simple(field: FieldDescriptor) -> bool:
        special = field.is_repeated or field.has_presence or field.enum_type
        return not special and field.type != FieldDescriptor.TYPE_BYTES

    return [(field.name, None if is_simple(field) else field) for field in kind.fields]


class _Unpacker:
    """Protobuf's own JSON form leaves zeros out, and writes long integers as text."""

    def __init__(self) -> None:
        self._room = _MOST_FIELDS

    def message(self, message: Any, depth: int) -> Any:
        kind: Descriptor = message.DESCRIPTOR
        if kind.file.name == "google/protobuf/wrappers.proto":
            return self._value(kind.fields[0], message.value, depth)
        if kind.file.name in _AS_IN_JSON:
            return json_format.MessageToDict(message)
        if kind.full_name == "confluent.type.Decimal":
            return decimal(message.value, message.scale)
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        self._spend(len(kind.fields))
        return {
            name: self._field(message, field, depth + 1) if field else getattr(message, name)
            for name, field in _fields(kind)
        }

    def _field(self, message: Any, field: FieldDescriptor, depth: int) -> Any:
        value = getattr(message, field.name)
        if not field.is_repeated:
            absent = field.has_presence and not message.HasField(field.name)
            return (
                None if absent and not field.has_default_value else self._value(field, value, depth)
            )
        self._spend(len(value))
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            return {str(key): self._value(entry, value[key], depth) for key in sorted(value)}
        return [self._value(field, item, depth) for item in value]

    def _spend(self, fields: int) -> None:
        self._room -= fields
        if self._room < 0:
            raise ValueError(f"it has too many fields: the limit is {_MOST_FIELDS:,}")

    def _value(self, field: FieldDescriptor, value: Any, depth: int) -> Any:
        if field.message_type:
            return self.message(value, depth)
        if field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            return known.name if known else value
        return b64encode(value).decode() if isinstance(value, bytes) else value
