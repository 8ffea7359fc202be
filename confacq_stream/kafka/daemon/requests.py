"""The requests topic beside the ledger: what the ledger lacks, and what the topic has lost."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from operator import attrgetter

from aiokafka import AIOKafkaProducer

from confacq_stream._errors import InputError
from confacq_stream.formats.wire.messages import KafkaRecord, Message, Request
from confacq_stream.kafka.claim import Claim
from confacq_stream.kafka.connections import Denied, ensure_topics
from confacq_stream.kafka.daemon.outbox import GROUP, signed, unsent_requests
from confacq_stream.kafka.daemon.threads import Threads
from confacq_stream.kafka.reader import Held, holdings, read_all
from confacq_stream.kafka.sending import send
from confacq_stream.kafka.settings import Partition

WATCH_EVERY = 2.0  # seconds


class Requests:
    """Compares the topic with the ledger. A dry run has no `partitions`, and compares nothing."""

    def __init__(self, threads: Threads, claim: Claim, partitions: Sequence[Partition]) -> None:
        self._decider, self._ledger = threads.decider, threads.decider.state.ledger
        self._threads, self._claim, self._kafka = threads, claim, claim.kafka
        self._partitions = partitions
        self._held: dict[Partition, Held] = {}  # when the topic was last read
        self._lost: set[str] = set()

    async def adopt(self, writer: AIOKafkaProducer, reserved: list[str], unsigned: bool) -> None:
        """Count as spent what another state, or a later copy of this one, has asked for.

        `reserved` is what it was about to ask for. `unsigned` takes in requests with no group.
        """
        if not self._partitions:
            return
        await self._threads.commit()
        known = set((await self._threads.ledger(self._ledger.purchase_columns, "id"))["id"])
        ids, unknown = await self._read(known, unsigned)
        if self._partitions and (missing := sorted(set(reserved) - known - ids)):
            await send(writer, [self._stand_in(id) for id in missing])
            ids, unknown = await self._read(known, unsigned)
        unsent = await self._threads.ledger(unsent_requests, self._ledger, self._kafka.topics)
        if unknown:
            await self._threads.engine(self._take, unknown, len(unsent.keys() - ids))
        await self._threads.ledger(self._ledger.sent, [unsent[id] for id in unsent.keys() & ids])

    async def watch(self) -> None:
        """Read the topic again whenever its start has moved, or it is empty."""
        while True:
            await asyncio.sleep(WATCH_EVERY)
            if not self._partitions:
                continue
            held = await self._holdings()
            moved = any(
                held[p].start != old.start or held[p].first != old.first
                for p, old in self._held.items()
            )
            empty = all(each.start == each.end for each in held.values())
            if (moved or empty) and (awaited := await self._threads.ledger(self._awaited)):
                await self._read(awaited, unsigned=False)

    def send_lost_again(self) -> None:
        """Call this in the engine's thread."""
        lost, self._lost = self._lost, set()
        if count := self._decider.ask_again(lost):
            self._decider.progress.notice(
                "requests_lost",
                f"{count:,} open request(s) had gone from {self._kafka.topics.requests}, and are "
                "sent again; with retention.ms=-1 the topic would keep them",
            )

    async def _read(
        self, known: Collection[str], unsigned: bool
    ) -> tuple[set[str], list[KafkaRecord]]:
        """The ids of the group's requests, and those that are not `known`. Notes what is lost."""
        awaited = await self._threads.ledger(self._awaited)  # read first: all are on the topic
        self._partitions = await ensure_topics(self._kafka, [self._kafka.topics.requests])
        self._held = await self._holdings()
        ids, unknown = set(), []
        try:
            async for record in read_all(self._kafka, self._partitions):
                if (id := (record.key or b"").decode(errors="replace")) in known:
                    ids.add(id)
                elif id := self._id_if_ours(record, unsigned):
                    if id not in ids and id not in known:
                        unknown.append(record)
                    ids.add(id)
        except Denied as denial:
            self._partitions = []
            await self._threads.engine(self._warn_unread, denial)
            return set(), []
        self._lost = awaited - ids
        return ids, sorted(unknown, key=attrgetter("timestamp"))

    def _id_if_ours(self, record: KafkaRecord, unsigned: bool) -> str:
        group = dict(record.headers).get(GROUP)
        if group == self._claim.group.encode() or (group is None and unsigned):
            with suppress(ValueError):  # labellers pass over it too
                return Request.model_validate_json(record.value or b"").id
        return ""

    async def _holdings(self) -> dict[Partition, Held]:
        client = self._claim.member.client
        return await holdings(client, self._partitions, self._kafka.probe_timeout)

    def _awaited(self) -> set[str]:
        """The ids whose requests have been sent, and not yet answered."""
        bought = self._ledger.purchase_columns("id", "state")
        pending = {id for id, state in zip(*bought.values(), strict=True) if state == "pending"}
        return pending - unsent_requests(self._ledger, self._kafka.topics).keys()

    def _take(self, records: list[KafkaRecord], unsent: int) -> None:
        decider = self._decider
        for record in records:
            partition = (record.topic, record.partition)
            decider.progress.move(partition, record.offset)
            decider.take(partition, [record], record.offset + 1, now=0)
        found = f"{self._kafka.topics.requests} holds {len(records):,} request(s) not in this state"
        if unsent and not decider.state.engine.status()["left"]:
            raise InputError(
                f"{found}, and with them the budget has no room for the {unsent:,} that it has yet "
                "to send: carry on with the state that sent them, or raise `budget`"
            )
        decider.progress.warn("adopted", f"{found}, which now count as spent")

    def _warn_unread(self, denial: Denied) -> None:
        message = (
            f"{denial}. Without the right to read the requests topic, neither lost requests nor "
            "those of a state that was lost or restored can be found"
        )
        if message not in self._decider.progress.fact("warnings", []):
            self._decider.progress.warn("requests_unread", message)

    def _stand_in(self, id: str) -> Message:
        """The request for an id that another state has paid for, and stopped short of sending."""
        blank = {"features": None, "payload": None, "predicted": "", "gain": 0, "probability": 1}
        value = Request.model_validate({"id": id, "reason": "score", **blank}).model_dump_json()
        omitted = [("omitted", b"payload,features")]
        request = Message(self._kafka.topics.requests, id.encode(), value.encode(), omitted)
        return signed(request, self._claim.group)
