"""Reading partitions from offsets that are kept outside Kafka."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.kafka.connections import bounded, consumer
from confacq_stream.kafka.settings import KafkaSettings, Partition

BATCH_RECORDS = 20_000
POLL_MS = 100


class Fetched(NamedTuple):
    partition: Partition
    records: Sequence[KafkaRecord]
    stop: int  # the offset to read next, past any transaction markers and aborted records


class Held(NamedTuple):
    """What a partition holds. `end` stops short of a transaction that is still open."""

    start: int
    end: int
    first: tuple[int, int] | None  # the offset and timestamp of its first record


async def holdings(
    client: AIOKafkaConsumer, partitions: Sequence[Partition], seconds: float
) -> dict[Partition, Held]:
    async def ask() -> dict[Partition, Held]:
        asked = [TopicPartition(*partition) for partition in partitions]
        starts = await client.beginning_offsets(asked)
        firsts = await client.offsets_for_times(dict.fromkeys(asked, 0))
        ends = await client.end_offsets(asked)
        return {p: Held(starts[p], ends[p], firsts[p] and tuple(firsts[p])) for p in asked}

    return await bounded(ask(), seconds)


class Reader:
    """Hands out each record once, from the given offsets on."""

    def __init__(self, client: AIOKafkaConsumer, offsets: Mapping[Partition, int]) -> None:
        self._client = client
        self.offsets = {TopicPartition(*partition): at for partition, at in offsets.items()}
        client.assign(list(self.offsets))
        for partition, offset in self.offsets.items():
            client.seek(partition, offset)

    async def fetch(self, most: int = BATCH_RECORDS, apart_from: str = "") -> list[Fetched]:
        """What has come, oldest first: `most` records, and those of the topic `apart_from`."""
        free = [partition for partition in self.offsets if partition.topic == apart_from]
        rest = [partition for partition in self.offsets if partition.topic != apart_from]
        get = self._client.getmany
        records: dict[Partition, Sequence[KafkaRecord]] = {}
        if free:
            records |= await bounded(get(*free, timeout_ms=0 if most else POLL_MS))
        if most:
            wait = 0 if records else POLL_MS
            records |= await bounded(get(*rest, timeout_ms=wait, max_records=most))
        fetched = []
        for partition, start in self.offsets.items():
            stop = self.offsets[partition] = await self._client.position(partition)
            if stop > start:
                fetched.append(Fetched(partition, records.get(partition, []), stop))
        return sorted(fetched, key=lambda each: each.records[0].timestamp if each.records else 0)


async def read_all(
    kafka: KafkaSettings, partitions: Sequence[Partition], last: int = 2**63
) -> AsyncIterator[KafkaRecord]:
    """Every record that the partitions now hold, or only those of each one's `last` offsets."""
    async with consumer(kafka) as client:
        held = await holdings(client, partitions, kafka.probe_timeout)
        reader = Reader(client, {p: max(each.start, each.end - last) for p, each in held.items()})

        async def more() -> list[Fetched]:
            while not (fetched := await reader.fetch()):
                pass
            return fetched

        while any(reader.offsets[partition] < each.end for partition, each in held.items()):
            for fetched in await bounded(more(), kafka.request_timeout):
                for record in fetched.records:
                    yield record
