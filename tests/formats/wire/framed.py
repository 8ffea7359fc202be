"""Framed messages and their schemas, with no registry."""

import json
from functools import cache
from io import BytesIO

import fastavro
from google.protobuf.message_factory import GetMessageClass

from confacq_stream.formats.wire.registry import Schema
from confacq_stream.formats.wire.registry.proto_files import ProtoFiles


class Stored(dict):
    def fetch(self, wanted, subjects):
        return {id: self.get(id, f"unknown schema id {id}") for id in wanted}


def framed(id, body):
    return b"\0" + id.to_bytes(4) + body


def avro_record(name="Row", /, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field, "type": kind} for field, kind in fields.items()],
    }


def avro_schema(schema, **references):
    referred = tuple((name, avro_schema(each)) for name, each in references.items())
    return Schema("AVRO", json.dumps(schema), referred)


def avro(schema, value):
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def proto_schema(text, references=()):
    return Schema("PROTOBUF", f'syntax = "proto3"; {text}', references)


@cache
def proto_class(schema, name):
    files = ProtoFiles()
    files.add("row.proto", schema)
    return GetMessageClass(files.pool.FindMessageTypeByName(name))
