"""Confluent's framing: a zero and a schema's id, or a one and its GUID, and then the body.

Newer producers may put that start in a header instead.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol
from uuid import UUID

from confacq_stream._errors import PeerError
from confacq_stream.formats.wire.codecs import says_float32
from confacq_stream.formats.wire.messages import MAX_KEY_BYTES, Headers, KafkaRecord, checked_size
from confacq_stream.formats.wire.registry import Schema, SchemaReader, reader_for

VALUE_HEADER, KEY_HEADER = "__value_schema_id", "__key_schema_id"
_LENGTHS = {b"\0": 5, b"\1": 17}  # of the start, by its first byte

SchemaId = int | UUID


class Schemas(Protocol):
    def fetch(
        self, wanted: Counter[SchemaId], subjects: Mapping[SchemaId, str]
    ) -> Mapping[SchemaId, Schema | str]:
        """For each id, with how many messages name it, the schema or why there is none.

        `subjects` are those under which serializers register them by default.
        """


class Framed:
    """The codec for framed messages. With no registry, it refuses them and says what is needed."""

    def __init__(
        self, schemas: Schemas | None, numbers: Container[str] = (), keys: bool = False
    ) -> None:
        self._schemas, self._numbers, self._keys = schemas, numbers, keys
        # By a message's start: its reader, or the reason why its schema cannot be used.
        self._readers: dict[bytes, SchemaReader | str] = {}
        self._absent: dict[bytes, str] = {}  # for this batch only: it may yet be registered

    def prepare(self, records: Sequence[KafkaRecord]) -> None:
        """Fetch what these records need, so that nothing fails half-way through them."""
        if self._schemas is None:
            return
        known = {(each.value or b"")[:5] for each in records} <= self._readers.keys()
        if known and not self._keys and not _in_header(records):
            return
        framed = [each for each in records if not says_float32(each.headers)]
        starts = Counter(_split(each.value, each.headers, VALUE_HEADER)[0] for each in framed)
        of_values = set(starts)
        if self._keys:
            starts.update(_split(each.key, each.headers, KEY_HEADER)[0] for each in framed)
        new = {_id(start): start for start in starts.keys() - self._readers if _is_whole(start)}
        wanted = Counter({id: starts[start] for id, start in new.items()})
        parts = {id: "value" if start in of_values else "key" for id, start in new.items()}
        subjects = {id: f"{records[0].topic}-{part}" for id, part in parts.items()}
        fetched = self._schemas.fetch(wanted, subjects)
        self._absent = {new[id]: each for id, each in fetched.items() if isinstance(each, str)}
        for id, schema in fetched.items():
            if isinstance(schema, Schema):
                self._readers[new[id]] = self._reader(id, schema)

    def claims(self, record: KafkaRecord) -> bool:
        return bool(_split(record.value, record.headers, VALUE_HEADER)[0])

    def read(self, record: KafkaRecord) -> dict[str, Any]:
        fields = self._read(*_split(checked_size(record.value), record.headers, VALUE_HEADER))
        if not isinstance(fields, dict):
            raise PeerError("the message's schema is not that of a record")
        return fields

    def read_all(self, records: Sequence[KafkaRecord], values: list[bytes]) -> list[Any]:
        """`read` for many records, faster if they share a schema. Its errors name no cause."""
        start = values[0][:5]
        read = self._readers.get(start, "")
        same = all(map(bytes.startswith, values, repeat(start))) and not _in_header(records)
        if isinstance(read, str) or not same:
            return list(map(self.read, records))
        try:
            bodies = [value[5:] for value in values]
            return read.many(bodies) if read.many else list(map(read.one, bodies))
        except Exception as error:
            raise ValueError from error

    def key(self, record: KafkaRecord) -> Any:
        """What a framed key holds, or None if the key is not framed."""
        start, body = _split(record.key, record.headers, KEY_HEADER)
        return self._read(start, body) if start else None

    def _reader(self, id: SchemaId, schema: Schema) -> SchemaReader | str:
        try:
            return reader_for(schema, self._numbers)
        except (OSError, MemoryError):  # the machine's fault, for which no sample should pay
            raise
        except Exception as error:
            return f"schema {id} cannot be used: {_brief(error)}"

    def _read(self, start: bytes, body: bytes) -> Any:
        if not _is_whole(start):
            raise PeerError("the message starts like a schema registry's framing, but is cut short")
        if self._schemas is None:
            raise PeerError(
                f"the message is framed for a schema registry, with the schema id {_id(start)}: "
                "give --schema-registry"
            )
        read = self._readers.get(start) or self._absent.get(start) or "its schema was not fetched"
        if isinstance(read, str):
            raise PeerError(read)
        try:
            return read.one(body)
        except Exception as error:  # the libraries raise a dozen kinds for a damaged body
            raise PeerError(f"the body does not fit schema {_id(start)}: {_brief(error)}") from None


def _in_header(records: Sequence[KafkaRecord]) -> bool:
    return VALUE_HEADER in [name for record in records for name, _ in record.headers]


def _split(data: bytes | None, headers: Headers, header: str) -> tuple[bytes, bytes]:
    """The start, empty if there is none, and the body. Protobuf's indexes belong to the body."""
    data = data or b""
    if headers and (apart := dict(headers).get(header) or b"")[:1] in _LENGTHS:
        data = apart[:MAX_KEY_BYTES] + data
    length = _LENGTHS.get(data[:1], 0)
    return data[:length], data[length:]


def _is_whole(start: bytes) -> bool:
    return _LENGTHS.get(start[:1]) == len(start)


def _id(start: bytes) -> SchemaId:
    return UUID(bytes=start[1:]) if start[0] else int.from_bytes(start[1:])


def _brief(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "it is cut short"
    return " ".join(str(error)[:200].split()) or type(error).__name__
