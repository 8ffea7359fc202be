"""Reading what topics already hold, in any order, without joining a group."""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from operator import attrgetter
from typing import Any

from aiokafka import TopicPartition

from confacq_stream._errors import InputError
from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.kafka.connections import bounded, consumer, ensure_topics
from confacq_stream.kafka.reader import POLL_MS
from confacq_stream.kafka.settings import KafkaSettings, Partition, named


class Archive:
    """Topics as they stood when opened, read by plain iterators."""

    def __init__(
        self, client: Any, wait: Callable[[Any], Any], held: Mapping[Partition, range]
    ) -> None:
        self.held, self._client, self._wait = held, client, wait
        self._ahead = {partition: deque[KafkaRecord]() for partition in held}
        self._fetched_to = dict.fromkeys(held, -1)
        self._read_to = dict.fromkeys(held, -1)

    def require(self, partition: Partition, start: int, stop: int) -> None:
        held = self.held.get(partition, range(0))
        if start < held.start or stop > held.stop:
            offsets = f"the offsets {start} to {stop - 1}, which the run read"
            raise InputError(f"{named(partition)} no longer holds all of {offsets}")

    def read(self, partition: Partition, start: int, stop: int) -> Iterator[KafkaRecord]:
        ahead = self._ahead[partition]
        if self._read_to[partition] != start:
            ahead.clear()
            self._client.seek(TopicPartition(*partition), start)
            self._fetched_to[partition] = start
        self._read_to[partition] = stop
        while True:
            while ahead and ahead[0].offset < stop:
                yield ahead.popleft()
            if self._fetched_to[partition] >= stop:
                return
            self._wait(bounded(self._fetch(TopicPartition(*partition))))

    def merged(self, topic: str) -> Iterator[KafkaRecord]:
        parts = [self.read(p, o.start, o.stop) for p, o in self.held.items() if p[0] == topic]
        return heapq.merge(*parts, key=attrgetter("timestamp"))

    async def _fetch(self, partition: TopicPartition) -> None:
        """Wait for the position, not for records: the next offset may be a transaction's marker."""
        before = self._fetched_to[partition]
        self._client.resume(partition)
        while self._fetched_to[partition] == before:
            records = await self._client.getmany(partition, timeout_ms=POLL_MS)
            self._ahead[partition].extend(records.get(partition, ()))
            self._fetched_to[partition] = await self._client.position(partition)
        self._client.pause(partition)


@contextmanager
def open_archive(kafka: KafkaSettings, names: set[str], optional: str = "") -> Iterator[Archive]:
    clients = AsyncExitStack()

    async def connect() -> Archive:
        partitions = await ensure_topics(kafka, names, create=False)
        if optional:
            with suppress(InputError):
                partitions += await ensure_topics(kafka, [optional], create=False)
        client = await clients.enter_async_context(consumer(kafka))
        starts = await bounded(client.beginning_offsets(partitions))
        ends = await bounded(client.end_offsets(partitions))
        client.assign(partitions)
        for partition in partitions:
            client.seek(partition, starts[partition])
        client.pause(*partitions)
        return Archive(client, loop.run, {p: range(starts[p], ends[p]) for p in partitions})

    with asyncio.Runner() as loop:
        try:
            yield loop.run(connect())
        finally:
            loop.run(clients.aclose())
