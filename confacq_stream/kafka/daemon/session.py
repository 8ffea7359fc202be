"""One set of clients, from taking the group until an outage or the stop.

Fetching, deciding and checkpoints are three loops, and none waits for another unless it is ahead.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from itertools import starmap
from typing import Any, NamedTuple

from confacq_stream.formats.wire.decoding import Decoded
from confacq_stream.formats.wire.predictions import prediction_messages
from confacq_stream.kafka.claim import Claim, Found
from confacq_stream.kafka.connections import (
    Outage,
    administrator,
    consumer,
    find_partitions,
    producer,
    reconnecting,
)
from confacq_stream.kafka.daemon import offsets
from confacq_stream.kafka.daemon.decider import Read
from confacq_stream.kafka.daemon.outbox import Unsent, next_page
from confacq_stream.kafka.daemon.pacing import Room, samples_allowed
from confacq_stream.kafka.daemon.predicting import StandIn, stand_in
from confacq_stream.kafka.daemon.requests import Requests
from confacq_stream.kafka.daemon.settings import DaemonSettings
from confacq_stream.kafka.daemon.threads import Threads
from confacq_stream.kafka.loops import Every, together
from confacq_stream.kafka.reader import BATCH_RECORDS, Fetched, Reader, holdings
from confacq_stream.kafka.sending import send
from confacq_stream.kafka.settings import Partition, named

# In seconds. A commit with something to send does not wait for its turn.
COMMIT_EVERY = 1.0
PROBE_EVERY = 2.0
PRUNE_EVERY = 300.0
_PATIENCE = 0.05  # with a batch, before the stand-in predicts for those behind it
_MOST_UNCOMMITTED = 1000  # messages; beyond it, deciding waits for sending


class ReadAhead(NamedTuple):
    reads: list[Read]
    held: offsets.Holdings | None  # as probed after the fetch, every few seconds


class Session:
    def __init__(
        self, threads: Threads, claim: Claim, settings: DaemonSettings, room: Room | None
    ) -> None:
        self._threads, self._decider, self._metrics = threads, threads.decider, threads.metrics
        self._progress, self._ledger = self._decider.progress, self._decider.state.ledger
        self._claim, self._kafka, self._settings = claim, claim.kafka, settings
        self._room = room
        self._batches: asyncio.Queue[ReadAhead] = asyncio.Queue(1)
        self._stand_in: StandIn | None = None
        self._checkpoint_due, self._checkpoint_turn = asyncio.Event(), asyncio.Lock()
        self._pruned: dict[Partition, int] = {}
        self._prune_turn = Every(PRUNE_EVERY)

    async def run(self, clients: AsyncExitStack, stop: threading.Event) -> None:
        kafka, topics, workers = self._kafka, self._kafka.topics, self._settings.workers
        inputs = {topics.candidates if workers else topics.samples, topics.labels}
        outputs = set() if self._settings.dry_run else {topics.requests, topics.dead}
        if self._decider.on_predictions:
            outputs |= {topics.predictions, topics.classifier} if workers else {topics.predictions}
        theirs = {topics.samples, topics.model} if workers else set()
        admin = await clients.enter_async_context(administrator(kafka))
        partitions = await find_partitions(admin, kafka, inputs | outputs | theirs)
        self._inputs = [p for p in partitions if p.topic in inputs]
        self._watched = [p for p in partitions if p.topic in {*inputs, topics.samples}]
        self._writer = await clients.enter_async_context(producer(kafka))
        self._source = await clients.enter_async_context(consumer(kafka))
        found = await clients.enter_async_context(self._claim.held(admin, self._inputs))
        asked = [p for p in partitions if p.topic == topics.requests]
        self._requests = Requests(self._threads, self._claim, asked)
        await together(self._claim.keep(), self._work(found, stop))
        await self._claim.renew(release=True)

    async def _work(self, found: Found, stop: threading.Event) -> None:
        await self._act(self._decider.intake.publish)  # and what the last session could not send
        # An older release's requests name no group. They are ours unless the topic may be shared.
        unshared = self._settings.group is None and self._kafka.requests_topic is None
        behind = await self._threads.engine(offsets.ahead, self._progress, found.offsets)
        await self._requests.adopt(self._writer, found.reserved, unshared or bool(behind))
        await self._act(self._align, found, await self._probe())
        await self._checkpoint()
        await self._claim.renew()  # every partition now has an offset, so a gap means a loss
        reader = Reader(self._source, {p: self._progress.positions[p] for p in self._inputs})
        loops = (self._fetching(reader), self._deciding(stop), self._checkpointing())
        await together(*loops, self._requests.watch())

    async def _act(self, job: Callable[..., None], *arguments: Any) -> None:
        """Run a job on the engine, and let no commit cover it until Kafka has its predictions."""
        async with self._threads.between_commits:
            await self._threads.engine(job, *arguments)
            if messages := self._progress.before_commit:
                await send(self._writer, messages)
                messages.clear()

    async def _checkpoint(self) -> None:
        """A crash at any step can repeat a message, but can neither lose nor invent one."""
        threads, claim, ledger = self._threads, self._claim, self._ledger

        def first_page() -> Unsent | None:
            claim.offsets = ledger.offsets()
            return next_page(ledger, self._kafka.topics, claim.group)

        async with self._checkpoint_turn:
            page = await threads.commit(then=first_page)
            while page:
                await claim.clear(page.ids)
                stored: list[int] = []
                try:
                    await send(self._writer, page.messages, self._kafka.topics.dead, stored.append)
                finally:
                    page = await threads.ledger(self._turn_page, page, stored)
            claim.reserved = []

    def _turn_page(self, page: Unsent, stored: list[int]) -> Unsent | None:
        self._ledger.sent([page.numbers[place] for place in stored])
        return next_page(self._ledger, self._kafka.topics, self._claim.group)

    async def _checkpointing(self) -> None:
        while await self._checkpoint_due.wait():
            self._checkpoint_due.clear()
            await self._checkpoint()

    async def _fetching(self, reader: Reader) -> None:
        probe_turn, meanwhile = Every(PROBE_EVERY), list[Read]()
        while True:
            most = self._most_records()
            fetched = [] if meanwhile else await self._fetch(reader, most)
            # Checked before the records are used, as the topic may have been made anew meanwhile.
            held = self._unchanged(await self._probe()) if probe_turn.due() else None
            reads = meanwhile or await self._decoded(fetched)
            count, meanwhile = sum(len(read.records) for read in reads), []
            if self._stand_in and count < most:
                meanwhile = await self._decide_in_time(reader, ReadAhead(reads, held))
                continue
            await self._batches.put(ReadAhead(reads, held))
            if count < BATCH_RECORDS:
                await self._batches.join()  # with no backlog, samples fetched ahead only grow old

    def _most_records(self) -> int:
        most = min(BATCH_RECORDS, self._decider.intake.decoder.most_at_once)
        if self._room is None:
            return most
        return min(most, samples_allowed(self._decider.state.engine, self._room()))

    async def _fetch(self, reader: Reader, most: int) -> list[Fetched]:
        return await reader.fetch(most, self._kafka.topics.labels if self._room else "")

    async def _decide_in_time(self, reader: Reader, batch: ReadAhead) -> list[Read]:
        """Hand over a batch, and if it is slow, predict for what comes. Gives those reads."""
        # A label may start a refit, which the predictions of this batch must not wait for.
        if labels := [read for read in batch.reads if read.decoded is None]:
            samples = [read for read in batch.reads if read.decoded is not None]
            await self._batches.put(ReadAhead(samples, None))
            batch = batch._replace(reads=labels)
        await self._batches.put(batch)
        decided, reads = asyncio.ensure_future(self._batches.join()), list[Read]()
        try:
            await asyncio.wait([decided], timeout=_PATIENCE)
            most = self._most_records()
            while most > 0 and not decided.done():
                for read in await self._decoded(await self._fetch(reader, most)):
                    reads.append(await self._predicted(read))
                    most -= len(read.records)
            await decided
        finally:
            decided.cancel()
        return reads

    async def _predicted(self, read: Read) -> Read:
        if not (self._stand_in and isinstance(read.decoded, Decoded) and read.decoded.records):
            return read
        found = await asyncio.to_thread(self._stand_in, read.decoded.samples)
        await send(self._writer, prediction_messages(self._kafka.topics.predictions, found))
        return read._replace(is_predicted=True)

    async def _decoded(self, fetched: list[Fetched]) -> list[Read]:
        """A schema registry that is down holds the records up, and loses none."""

        async def attempt() -> list[Read]:
            try:
                return await asyncio.to_thread(list, starmap(self._decider.decode, fetched))
            except Outage as outage:
                await self._threads.note_outage(outage)
                raise

        if sum(len(each.records) for each in fetched) <= self._decider.intake.decoder.most_quick:
            # A third thread that wants the GIL would cost a sixth of the rate.
            return list(starmap(self._decider.decode, fetched))
        return await reconnecting(attempt)

    async def _deciding(self, stop: threading.Event) -> None:
        commit_turn = Every(COMMIT_EVERY)
        while not stop.is_set():
            batch = await self._batches.get()
            if batch.reads or batch.held:
                await self._act(self._decide, batch)
            self._batches.task_done()
            waiting = self._progress.checkpoint
            if len(waiting.messages) > _MOST_UNCOMMITTED:
                await self._checkpoint()
            elif waiting.messages or (self._progress.changed() and commit_turn.due()):
                self._checkpoint_due.set()
                await asyncio.sleep(0)  # so that its commit goes before the next batch
            if batch.held and self._prune_turn.due():
                await self._threads.ledger(self._prune, batch.held)
        await self._checkpoint()

    async def _probe(self) -> offsets.Holdings:
        return await holdings(self._claim.member.client, self._watched, self._kafka.probe_timeout)

    def _unchanged(self, held: offsets.Holdings) -> offsets.Holdings:
        for partition, each in held.items():
            if offsets.rewound(self._progress, partition, each):
                raise Outage(f"{named(partition)} is no longer the one that was being read")
        return held

    def _align(self, found: Found, held: offsets.Holdings) -> None:
        latest = self._settings.skips_backlog(self._decider.state.engine.settings)
        offsets.check_group(self._progress, self._claim.group, found.offsets, held)
        offsets.align(self._progress, held, latest, self._settings.workers)
        self._decider.intake.publish()

    def _decide(self, batch: ReadAhead) -> None:
        if batch.held and not self._metrics.connected:
            topics = dict.fromkeys(topic for topic, _ in batch.held)
            self._progress.notice("connected", f"reading {' and '.join(topics)}")
        for read in batch.reads:
            self._decider.take_read(read, time.time())
            offsets.note_first_read(self._progress, read.partition, read.records)
        if batch.held:
            self._measure(batch.held)
        engine = self._decider.state.engine
        stands_in = self._decider.on_predictions and not self._settings.workers
        self._stand_in = stand_in(engine) if stands_in and engine.classifier.ready else None

    def _measure(self, held: offsets.Holdings) -> None:
        lag = {topic: 0 for topic, _ in held}
        for partition, each in held.items():
            lag[partition[0]] += max(0, each.end - self._progress.positions[partition])
        self._progress.set_facts(lag=sum(lag.values()), outage=None, group=self._claim.group)
        offsets.note_first_records(self._progress, held)
        self._metrics.heard(lag)
        if not lag[self._kafka.topics.labels]:  # or a lost request may have its answer waiting
            self._requests.send_lost_again()

    def _prune(self, held: offsets.Holdings) -> None:
        starts: dict[Partition, int] = {p: held[p].start for p in self._inputs}
        with self._ledger.transaction():
            for (topic, partition), start in starts.items() - self._pruned.items():
                self._ledger.prune_journal(topic, partition, start)
        self._pruned = starts  # pruning reads the whole journal, and retention seldom moves
