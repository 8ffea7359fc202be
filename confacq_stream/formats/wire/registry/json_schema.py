"""JSON needs no schema to be read, and its producer has checked it against this one."""

from collections.abc import Container

from confacq_stream.formats.wire.messages import read_json
from confacq_stream.formats.wire.registry import Schema, SchemaReader


def reader(schema: Schema, numbers: Container[str]) -> SchemaReader:
    return SchemaReader(read_json)
