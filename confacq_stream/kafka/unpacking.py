"""From the bytes of a fetch to records, for confacq's own consumers.

aiokafka still checks each batch, and drops those of aborted transactions. Two things differ, and
as no option reaches so deep, they use its private parts.

- A batch's records are made in one step. One by one, they took most of the time of reading.
- A header's name need not be UTF-8, as in Java's client. Brokers store such a name, but the
  compiled parser raises at it on every fetch, which would end the partition for good. The rest of
  that fetch goes to the parser in Python, which is made to write U+FFFD for the bad bytes.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

from confacq_stream.formats.wire.messages import KafkaRecord


def own_unpacking() -> dict[str, Any]:
    """The options of a consumer that unpacks in this way. Others in the process do as before."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetch, _records_of
    return {"value_deserializer": _ours}


def _ours(value: bytes) -> bytes:
    """It marks a consumer, as nothing else of one is passed on to the unpacking."""
    return value


def _records_of(*arguments: Any) -> Any:
    return (_Records if _ours in arguments else PartitionRecords)(*arguments)


class _Fetch:
    """A partition's batches, with their bytes kept for a second reading."""

    def __init__(self, data: bytes) -> None:
        self.data, fast = data, MemoryRecords(data)
        self.has_next, self.next_batch = fast.has_next, fast.next_batch
        self.size_in_bytes = fast.size_in_bytes


class _Records(PartitionRecords):  # type: ignore[misc]
    _records: Any

    def __iter__(self) -> Any:
        return self._records_iterator

    def _unpack_records(self) -> Iterator[KafkaRecord]:
        for records in self._batches():
            for record in records:
                self.next_fetch_offset = record.offset + 1  # a reader may stop inside a batch
                yield record

    def _batches(self) -> Iterator[list[KafkaRecord]]:
        fetch = self._records
        try:
            self._records = _WholeBatches(fetch)
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            self._records = _WholeBatches(_LenientFetch(fetch.data, self.next_fetch_offset))
            yield from super()._unpack_records()

    def _consumer_record(self, place: tuple[str, int], whole: "_Whole") -> list[KafkaRecord]:
        (topic, partition), start = place, self.next_fetch_offset
        return [
            KafkaRecord(topic, partition, r.offset, r.timestamp, r.key, r.value, r.headers)
            for r in whole.batch
            if r.offset >= start
        ]


class _WholeBatches:
    def __init__(self, fetch: Any) -> None:
        self.has_next, self.next_batch = fetch.has_next, lambda: _Whole(fetch.next_batch())


def _of_batch(name: str) -> property:
    """`__getattr__` would triple the cost of a batch that holds one record."""
    return property(attrgetter(f"batch.{name}"))


class _Whole:
    """A batch that looks to aiokafka as if it held one record: itself."""

    base_offset, next_offset = _of_batch("base_offset"), _of_batch("next_offset")
    producer_id, validate_crc = _of_batch("producer_id"), _of_batch("validate_crc")
    is_control_batch = _of_batch("is_control_batch")
    is_transactional = _of_batch("is_transactional")

    def __init__(self, batch: Any) -> None:
        self.batch, self.offset = batch, batch.next_offset - 1

    def __iter__(self) -> Iterator["_Whole"]:
        return iter((self,))

    def __next__(self) -> Any:
        return next(self.batch)  # a transaction's marker is read in this way


class _LenientFetch(_MemoryRecordsPy):  # type: ignore[misc]
    def __init__(self, data: bytes, offset: int) -> None:
        super().__init__(data)
        while _LenientBatch(self._next_slice).next_offset <= offset:  # handed out already
            self._cache_next()

    def next_batch(self) -> Any:
        batch = _LenientBatch(self._next_slice)
        self._cache_next()
        return batch


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Any:
        super().__iter__()  # it decompresses
        self._buffer = _LenientBytes(self._buffer)
        return self


class _LenientBytes(bytearray):
    def __getitem__(self, place: Any) -> Any:
        part = super().__getitem__(place)
        return _LenientBytes(part) if isinstance(place, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
