"""Sending so that each message is stored once, or refused by itself and with the cause."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import cast

from aiokafka import AIOKafkaProducer, errors

from confacq_stream._errors import InputError
from confacq_stream.formats.wire.messages import MAX_BYTES, Message, truncated
from confacq_stream.kafka.connections import Outage, bounded, sorted_error

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
# How a topic refuses a batch. To aiokafka, Kafka's INVALID_RECORD is an unknown error.
_REFUSALS = (
    *_TOO_LARGE,
    errors.UnknownError,
    errors.CorruptRecordException,
    errors.InvalidTimestampError,
    errors.PolicyViolationError,
)
_RECORD_BYTES = 64  # at most what a batch adds to a sample's key and value
_TRIES = 4  # timeouts to wait for; the broker drops what an idempotent producer repeats

log = logging.getLogger(__name__)


async def send(
    client: AIOKafkaProducer,
    messages: Sequence[Message],
    dead: str = "",
    on_stored: Callable[[int], object] = lambda place: None,
) -> None:
    """Return once Kafka has stored every message. One for the topic `dead` may be cut or keyed.

    `on_stored` hears of each message that Kafka has, even if another then fails. The producer must
    not be idempotent: it then gives up by itself, and no deadline cuts a throttled sender short.
    """
    faults = await _deliver(client, messages)
    for place, fault in enumerate(faults):
        if fault is None:
            on_stored(place)
    changed = 0
    for place, fault in enumerate(faults):
        if isinstance(fault, _REFUSALS):  # perhaps for a neighbour in its batch
            changed += await _send_alone(client, messages[place], dead)
            on_stored(place)
        elif fault is not None:
            raise sorted_error(fault) from fault
    if changed:
        log.warning("the topic %s took %d letter(s) only when cut short or keyed", dead, changed)


async def _deliver(client: AIOKafkaProducer, messages: Sequence[Message]) -> list[Exception | None]:
    """What became of each message: None if it is stored."""
    deliveries: list[asyncio.Future[object]] = []
    while len(deliveries) < len(messages):
        topic, key, value, headers = messages[len(deliveries)]
        try:
            deliveries.append(await client.send(topic, value, key, headers=list(headers)))
        except errors.KafkaError as error:
            failed = asyncio.get_running_loop().create_future()
            failed.set_result(error)
            # In an outage, each of the rest would wait as long.
            rest = 1 if isinstance(error, _REFUSALS) else len(messages) - len(deliveries)
            deliveries += [failed] * rest
    outcomes = await asyncio.gather(*deliveries, return_exceptions=True)
    return [outcome if isinstance(outcome, Exception) else None for outcome in outcomes]


async def _send_alone(client: AIOKafkaProducer, message: Message, dead: str) -> bool:
    """Returns whether the message had to be changed."""
    form = message
    while (fault := (await _deliver(client, [form]))[0]) is not None:
        if not isinstance(fault, _REFUSALS):
            raise sorted_error(fault) from fault
        mended = _mended(form, fault) if form.topic == dead else form
        if mended == form:
            remedy = (
                "raise the topic's max.message.bytes"
                if isinstance(fault, _TOO_LARGE)
                else f"mend the topic's settings or the schema that it enforces ({fault})"
            )
            raise InputError(
                f"the topic {form.topic} refuses a message of {len(form.value or b''):,} bytes, "
                f"which is sent once you {remedy}"
            )
        form = mended
    return form is not message


def _mended(letter: Message, fault: Exception) -> Message:
    if isinstance(fault, _TOO_LARGE):
        return truncated(letter)
    if letter.key is None:  # a compacted topic needs a key, and a unique one keeps the letter
        return letter._replace(key=b"/".join(value for _, value in letter.headers[-3:]))
    return letter


class BatchRefused(Outage):
    """An idempotent producer cannot go on after a refusal, but a new one can at once."""


class Batches:
    """Samples dealt out to a topic's partitions in whole batches, far faster than singly.

    A sample leaves its queue once it is stored, so another try repeats only what was in flight.
    """

    def __init__(self, topic: str, timeout: float) -> None:
        self._topic, self._timeout = topic, timeout
        self._queues: dict[int, deque[Message]] = {}
        self._turn = 0
        self._most_bytes = MAX_BYTES
        self.stored = 0

    def deal(self, messages: Sequence[Message], partitions: int) -> None:
        self._queues = {
            (self._turn + hand) % partitions: deque(messages[hand::partitions])
            for hand in range(min(partitions, len(messages)))
        }
        self._turn += len(messages)

    async def send(self, client: AIOKafkaProducer) -> None:
        emptying = (self._empty(client, *each) for each in self._queues.items())
        for outcome in await asyncio.gather(*emptying, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _empty(self, client: AIOKafkaProducer, partition: int, queue: deque[Message]) -> None:
        async def deliver() -> Exception | None:
            try:
                await (await client.send_batch(batch, self._topic, partition=partition))
            except _REFUSALS as refusal:
                return cast(Exception, refusal)
            return None

        while queue:
            batch, size = client.create_batch(), 0
            for _, key, value, headers in queue:
                grown = size + len(key or b"") + len(value or b"") + _RECORD_BYTES
                if size and grown > self._most_bytes:
                    break
                if not batch.append(timestamp=None, key=key, value=value, headers=[*headers]):
                    break
                size = grown
            count = batch.record_count()
            refusal = await bounded(deliver(), _TRIES * self._timeout)
            if refusal is None:
                self.stored += count
                for _ in range(count):
                    queue.popleft()
                continue
            if not isinstance(refusal, _TOO_LARGE):
                raise InputError(f"the topic {self._topic} refuses the samples: {refusal}")
            if count > 1:
                self._most_bytes = min(self._most_bytes, size // 2)
            else:
                leave_out(queue.popleft(), f"the max.message.bytes of {self._topic}")
            raise BatchRefused


def leave_out(message: Message, limit: str) -> None:
    id = (message.key or b"")[:80].decode(errors="replace")
    log.warning("left out %r: it has %d bytes, over %s", id, len(message.value or b""), limit)
