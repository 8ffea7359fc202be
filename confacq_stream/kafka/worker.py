"""A screen worker: score the samples topic with the decider's regressor, and forward the best.

It stores nothing. If it repeats samples after a crash or a rebalance, the decider sees by their
offsets that it has had them.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.abc import ConsumerRebalanceListener

from confacq_stream._errors import InputError
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import KafkaRecord, dead_letter
from confacq_stream.formats.wire.predictions import prediction_messages
from confacq_stream.formats.wire.regressor_file import Exported
from confacq_stream.formats.wire.workers import (
    MAX_BATCH_RECORDS,
    CandidateBatch,
    WorkerConfig,
    screen_records,
)
from confacq_stream.kafka.connections import (
    bounded,
    consumer,
    ensure_topics,
    producer,
    reconnecting,
)
from confacq_stream.kafka.loops import Every, until_stopped
from confacq_stream.kafka.orders import Inbox, Orders
from confacq_stream.kafka.registry.client import Registry
from confacq_stream.kafka.sending import send
from confacq_stream.kafka.settings import KafkaSettings

_POLL_MS = 50
_TEXTS_AT_ONCE = 256  # about a second's embedding, so that a new regressor or a stop is prompt
_COMMIT_SECONDS = 1.0
_DRAIN_SECONDS = 2.0
# The least that brokers allow by default: a killed worker's partitions wait this long.
_SESSION_MS = 6000
# Each batch costs the decider time, so the broker gathers records until one of these is reached.
FETCH_BYTES = 2**19
FETCH_WAIT_MS = 100

log = logging.getLogger(__name__)


class Tools(NamedTuple):
    """What a worker is given by its own flags. It learns the rest from the decider."""

    registry: Registry | None = None  # never taken from a topic, as credentials are sent to it
    reading: TableOptions = TableOptions()  # if embedders or images have other folders here
    must_predict: bool = False  # otherwise it predicts if the decider does

    def decoder(self, exported: Exported, config: WorkerConfig) -> SampleDecoder:
        if config.framed and self.registry is None:
            raise InputError("the decider reads samples through a registry: give `schema_registry`")
        space = exported.embedding_with(self.reading).space
        root = self.reading.image_root
        layout = config.layout.model_copy(update={"image_root": root} if root else {})
        return SampleDecoder(space, layout, self.registry if config.framed else None)


async def run_worker(
    kafka: KafkaSettings, group: str, stop: threading.Event, tools: Tools | None = None
) -> Counter[str]:
    """Work through any outage until `stop` is set. Returns counts of what this worker did."""
    counts = Counter(seen=0, forwarded=0, rejected=0)
    working = reconnecting(lambda: _session(kafka, group, counts, stop, tools or Tools()))
    await until_stopped(working, stop, lambda: _DRAIN_SECONDS)
    return counts


async def _session(
    kafka: KafkaSettings, group: str, counts: Counter[str], stop: threading.Event, tools: Tools
) -> None:
    topics = kafka.topics
    found = await ensure_topics(kafka, (topics.model, topics.candidates, topics.dead))
    async with consumer(kafka, auto_offset_reset="earliest") as models, producer(kafka) as writer:
        partitions = [partition for partition in found if partition.topic == topics.model]
        models.assign(partitions)
        for partition, end in (await bounded(models.end_offsets(partitions))).items():
            models.seek(partition, max(0, end - 1))
        log.info("waiting for a regressor on %s, from confacq run --workers", topics.model)
        inbox = Inbox(kafka, models, tools.must_predict)
        while not (first := await inbox.latest(4 * _POLL_MS)):
            if stop.is_set():
                return
        # Kernels compile on first use, which must not hold up the group's heartbeats.
        space, screen = tools.decoder(first.exported, first.config).space, first.exported.screen
        screen.forward(space.points(np.zeros((1, space.value_width))), np.zeros(1, np.int64), 0)
        if first.predicts:
            first.predicts([""], np.zeros((1, space.value_width)))
        for embedder in space.embedders.values():  # nor must an embedder's download
            embedder.loaded()
        options = {"session_timeout_ms": _SESSION_MS, "heartbeat_interval_ms": _SESSION_MS // 12}
        options |= {"fetch_min_bytes": FETCH_BYTES, "fetch_max_wait_ms": FETCH_WAIT_MS}
        async with consumer(kafka, group_id=group, **options) as reader:
            await _Worker(kafka, reader, writer, counts, tools, first).work(inbox, stop)


class _Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        kafka: KafkaSettings,
        reader: AIOKafkaConsumer,
        writer: AIOKafkaProducer,
        counts: Counter[str],
        tools: Tools,
        orders: Orders,
    ) -> None:
        exported, config, _ = orders
        self._topics, self._counts, self._tools = kafka.topics, counts, tools
        self._reader, self._writer = reader, writer
        self._next: dict[TopicPartition, int] = {}  # where each partition's next batch starts
        self._unplaced: set[TopicPartition] = set()
        self._config, self._rewound = config, False
        self._exported, self._decoder = exported, tools.decoder(exported, config)
        self._obey(orders)

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._next, self._unplaced = {}, set()

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._unplaced = set(assigned)
        self._reader.pause(*assigned)
        for partition in assigned:
            self._reader.seek(partition, self._covered(partition))
        numbers = sorted(partition.partition for partition in assigned)
        log.info("screening partitions %s of %s", numbers, self._topics.samples)

    async def work(self, inbox: Inbox, stop: threading.Event) -> None:
        self._reader.subscribe([self._topics.samples], listener=self)
        commit_turn = Every(_COMMIT_SECONDS)
        while not stop.is_set():
            held_up = bool(self._next) and not self._steer()
            if latest := await inbox.latest(_POLL_MS * held_up):
                self._obey(latest)
            await bounded(self._place())
            if self._steer() or not self._next:
                most = _TEXTS_AT_ONCE if self._exported.space.embedded else MAX_BATCH_RECORDS
                most = min(most, self._config.lead // 2 + 1, self._decoder.most_at_once)
                fetched = await bounded(self._reader.getmany(timeout_ms=_POLL_MS, max_records=most))
                for partition, records in fetched.items():
                    await self._screen(partition, records)
            if commit_turn.due():
                await bounded(self._commit())
        await bounded(self._commit())

    def _obey(self, orders: Orders) -> None:
        exported, config, self._predicts = orders
        if config.topic != self._topics.samples:
            raise InputError(f"the decider wants {config.topic!r} forwarded: give `samples_topic`")
        if config.epoch != self._config.epoch:
            self._unplaced |= set(self._next)
            self._next, self._rewound = {}, True
        before = (self._config.layout, self._config.framed, self._exported.space.to_plain())
        if before != (config.layout, config.framed, exported.space.to_plain()):
            self._decoder = self._tools.decoder(exported, config)
        self._exported, self._config = exported, config

    def _covered(self, partition: TopicPartition) -> int:
        return self._config.covered.get(partition.partition, 0)

    async def _place(self) -> None:
        """Choose where to start in partitions that are new to us, or that must be read again."""
        unplaced = self._unplaced
        if not unplaced:
            return
        beginnings = await self._reader.beginning_offsets(list(unplaced))
        starts = {}
        for partition, beginning in beginnings.items():
            # The group's offset saves work and repeated dead letters, but it may be stale.
            committed = None if self._rewound else await self._reader.committed(partition)
            start = max(self._covered(partition), committed or 0)
            starts[partition] = max(start, beginning)
            # Even an empty batch lets the decider notice a gap, and send the workers back.
            (topic, number), stop, screen = partition, starts[partition], self._exported.screen
            opening = CandidateBatch.of(topic, number, start, stop, screen, lost=beginning > start)
            await send(self._writer, [opening.message(self._topics.candidates)])
        if unplaced is self._unplaced and unplaced <= self._reader.assignment():
            for partition, start in starts.items():
                self._reader.seek(partition, start)
            self._next, self._unplaced, self._rewound = starts, set(), False

    def _steer(self) -> bool:
        """Pause the partitions that are too far ahead of the decider. Says whether any is not."""
        going = False
        for partition in self._reader.assignment() & self._next.keys():
            ahead = self._next[partition] - self._covered(partition)
            if ahead < 0:
                self._next[partition] = self._covered(partition)
                self._reader.seek(partition, self._next[partition])
            if ahead < self._config.lead:
                self._reader.resume(partition)
                going = True
            else:
                self._reader.pause(partition)
        return going

    async def _screen(self, partition: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        positions = self._next  # a rebalance while we send replaces it
        if partition not in positions:
            return
        start, topic = positions[partition], self._topics.candidates
        batches = screen_records(
            records, start, self._exported, self._decoder, topic, self._predicts
        )
        # Off the loop, so that heartbeats go on while texts are embedded or a registry is awaited.
        for batch, message, refused, predictions in await asyncio.to_thread(list, batches):
            # The batch goes last: once the decider has counted it, it is never read again.
            letters = [dead_letter(self._topics.dead, *refusal) for refusal in refused]
            letters += prediction_messages(self._topics.predictions, predictions)
            for messages in (letters, [message]):
                await send(self._writer, messages, self._topics.dead)
            positions[partition] = batch.stop
            self._counts["seen"] += sum(stop - first for first, stop in batch.samples)
            self._counts["forwarded"] += len(batch.forwarded)
            self._counts["rejected"] += len(refused)

    async def _commit(self) -> None:
        with suppress(errors.CommitFailedError, errors.IllegalStateError):  # during a rebalance
            if self._next:
                await self._reader.commit(dict(self._next))
