"""Lets aiokafka read past a header whose name is not UTF-8, as Java's client does.

Brokers store such a name, but aiokafka's compiled parser raises at it on every fetch, which would
end the partition for good. The rest of that fetch then goes to its parser in Python, which is made
to write U+FFFD for the bad bytes. No option reaches so deep, so this uses private parts, and holds
for every consumer in the process. Records that aiokafka can read take the same path as before.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy


def read_past_bad_header_names() -> None:
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetch, _Records


class _Fetch:
    """A partition's batches, with their bytes kept for a second reading."""

    def __init__(self, data: bytes) -> None:
        self.data, fast = data, MemoryRecords(data)
        self.has_next, self.next_batch = fast.has_next, fast.next_batch
        self.size_in_bytes = fast.size_in_bytes


class _Records(fetcher.PartitionRecords):  # type: ignore[misc]
    _records: Any

    def _unpack_records(self) -> Iterator[Any]:
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            self._records = _LenientFetch(self._records.data, self.next_fetch_offset)
            yield from super()._unpack_records()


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
