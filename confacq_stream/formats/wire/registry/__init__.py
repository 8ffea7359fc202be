"""Messages whose schema is in a registry. Each kind of schema is one entry in `READERS`."""

from collections.abc import Callable, Container
from importlib import import_module
from typing import Any, NamedTuple, cast

from confacq_stream._errors import PeerError
from confacq_stream._text import shown

# By the registry's name for the kind, the module whose `reader` takes such a schema.
READERS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}


class SchemaReader(NamedTuple):
    """Bodies into what JSON would hold. For a bad one, each raises whatever its library does."""

    one: Callable[[bytes], Any]
    many: Callable[[list[bytes]], list[Any]] | None = None  # if that is faster


class Schema(NamedTuple):
    kind: str
    text: str
    references: tuple[tuple[str, "Schema"], ...] = ()  # each under the name that it is used by


def reader_for(schema: Schema, numbers: Container[str] = ()) -> SchemaReader:
    """A time in one of the fields named in `numbers` stays the number that it is stored as."""
    if schema.kind not in READERS:
        raise PeerError(f"schemas of the kind {shown(schema.kind)} are not supported")
    module = import_module(f"{__name__}.{READERS[schema.kind]}")
    return cast(SchemaReader, module.reader(schema, numbers))
