"""Keeping a second state out of a group, where it would spend a second budget on the same ids.

A decider signs the offsets that it commits to its group. One that finds another's signature watches
it for a while, and takes over only if it has stopped changing. It does so by joining the group
under the one static name, after which the brokers refuse the other's commits.

Nothing is sent before a commit has succeeded, and that commit names the requests about to go. So
whoever takes over knows all that the other can still send, however long that one stood still.
"""

import asyncio
import json
import logging
import secrets
import socket
import time
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor as RoundRobin

from confacq_stream._errors import InputError
from confacq_stream.kafka.connections import Outage, bounded, consumer
from confacq_stream.kafka.settings import KafkaSettings, Partition

RENEW_EVERY = 2.0  # seconds
WATCH_SECONDS = 3 * RENEW_EVERY
RESERVED_BYTES = 4000  # by default, brokers keep 4,096 characters beside an offset
_LOOK_EVERY = 0.2
_LONGEST_REFIT_MS = 24 * 3_600_000

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """What was last committed to a group."""

    offsets: dict[Partition, int]  # -1 where it has none
    signatures: set[str]
    reserved: list[str]  # ids whose requests may be on their way


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """One unbroken stay in the group. Its client fetches nothing, so no quota slows it."""

    def __init__(self, client: AIOKafkaConsumer, partitions: Sequence[TopicPartition]) -> None:
        self.client, self._partitions = client, set(partitions)
        self._sizes = Counter(topic for topic, _ in partitions)
        self._joined = self._ended = False

    async def join(self) -> None:
        # An assignment made before a new partition was known lacks it. The next one has it.
        for _ in range(2):
            self._joined = False
            self.client.subscribe(set(self._sizes), listener=self)
            while not self._joined:
                await self.client.getmany(timeout_ms=5)  # raises what the group has to say
            if not self._ended:
                return

    async def commit(self, offsets: Mapping[Partition, tuple[int, str]]) -> None:
        self._check()
        await self.client.getmany()
        await self.client.commit(dict(offsets))
        self._check()

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._joined, self._ended = True, assigned != self._partitions
        self.client.pause(*assigned)
        for partition in assigned:
            self.client.seek(partition, 0)

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        if self._joined:  # aiokafka would rejoin without checking who had the group meanwhile
            self._ended = True
            self.client.unsubscribe()

    def _check(self) -> None:
        # A member that took over an assignment is not told by its group of new partitions.
        for topic, size in self._sizes.items():
            if len(self.client.partitions_for_topic(topic) or ()) > size:
                raise Outage(f"the topic {topic} has new partitions")
        if self._ended:
            raise Outage("lost the place in the consumer group")


def _assignors(partitions: Sequence[TopicPartition]) -> tuple[type, type]:
    """Kafka hands a static member its old assignment, unless it prefers another assignor.

    So the first assignor is named after the partitions, which forces a new assignment when they
    change. The second is the one that all members share.
    """
    name = f"confacq-{zlib.crc32(repr(sorted(partitions)).encode()):08x}"
    return type("Assignor", (RoundRobin,), {"name": name}), RoundRobin


class Claim:
    def __init__(self, kafka: KafkaSettings, group: str, folder: Path) -> None:
        self.kafka, self.group = kafka, group
        # The lock keeps a folder to one process. A copy of the folder is another state.
        self._state = f"{zlib.crc32(socket.gethostname().encode() + bytes(folder.resolve())):08x}"
        self._process = f"{self._state} {secrets.token_hex(4)}"
        self._has_signed = False
        self._turn = asyncio.Lock()
        self.offsets: Mapping[Partition, int] = {}  # to tell the group, for lag monitors
        self.reserved: list[str] = []

    @asynccontextmanager
    async def held(self, admin: Any, partitions: list[TopicPartition]) -> AsyncIterator[Found]:
        """Take the group, and yield what it was last told. An `InputError` if it is another's."""
        self._partitions = partitions
        before = await self._wait_until_free(admin)
        session_ms = int(1000 * self.kafka.session_timeout)
        options = {
            "group_id": self.group,
            "group_instance_id": "decider",  # a restart need not wait for a dead process's session
            "session_timeout_ms": session_ms,
            "heartbeat_interval_ms": min(3000, session_ms // 4),
            "max_poll_interval_ms": _LONGEST_REFIT_MS,
            "partition_assignment_strategy": _assignors(partitions),
        }
        async with consumer(self.kafka, **options) as client:
            self.member = Membership(client, partitions)
            await bounded(self.member.join(), self.kafka.request_timeout)
            found = await self._look(admin, before)
            self.offsets, self.reserved = found.offsets, found.reserved
            await self.renew()
            yield found

    async def renew(self, release: bool = False) -> None:
        """Raises `Outage` unless the group is still ours, and has been since it was taken."""
        async with self._turn:
            signature = "" if release else f"{self._process} {time.time_ns()}"
            told = {p: (self.offsets[p], signature) for p in self._partitions}
            if self.reserved and not release:
                first = TopicPartition(self.kafka.topics.labels, 0)  # every decider reads it
                told[first] = (self.offsets[first], f"{signature}\n{json.dumps(self.reserved)}")
            await bounded(self.member.commit(told), self.kafka.probe_timeout)
            self._has_signed = True

    async def clear(self, ids: list[str]) -> None:
        """Tell the group that these ids' requests are about to go. Raises if it is not ours."""
        self.reserved, began = ids, time.monotonic()
        await self.renew()
        if time.monotonic() - began > RENEW_EVERY:  # after a pause, that answer may be out of date
            await self.renew()

    async def keep(self) -> None:
        """Renew until cancelled, also while the engine is busy."""
        while True:
            await asyncio.sleep(RENEW_EVERY)
            await self.renew()

    async def _wait_until_free(self, admin: Any) -> Found:
        found = before = await self._look(admin)
        deadline = time.monotonic() + WATCH_SECONDS
        if self._elsewhere(found):
            log.info("the group %s was in use elsewhere; seeing if it still is", self.group)
        while self._elsewhere(found) and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY)
            found = await self._look(admin, before)
        return found

    def _elsewhere(self, found: Found) -> bool:
        return any(not signature.startswith(self._state) for signature in found.signatures)

    async def _look(self, admin: Any, before: Found | None = None) -> Found:
        """Raises `InputError` if another process has signed since we did, or since `before`."""
        told = await bounded(self._told(admin), self.kafka.probe_timeout)
        notes = [place.metadata.partition("\n") for place in told.values() if place.metadata]
        signatures = {signature for signature, _, _ in notes}
        others = {each for each in signatures if not each.startswith(self._process)}
        if (others and self._has_signed) or (before and others - before.signatures):
            raise InputError(
                f"another decider, with another state, is at work in the group {self.group}, and "
                "two would spend two budgets: stop it, or give another `group` if that is what "
                "you want"
            )
        reserved = [id for _, _, ids in notes if ids for id in json.loads(ids)]
        return Found({p: place.offset for p, place in told.items()}, signatures, reserved)

    async def _told(self, admin: Any) -> Any:
        while True:
            # A new cluster has no coordinator yet, and one that is loading answers with nothing.
            with suppress(errors.GroupCoordinatorNotAvailableError):
                told = await admin.list_consumer_group_offsets(self.group, None, self._partitions)
                if told:
                    return told
            await asyncio.sleep(_LOOK_EVERY)
