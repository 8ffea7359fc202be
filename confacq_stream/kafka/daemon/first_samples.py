"""Waiting for enough samples to tell the columns, when a new state is given no file."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from confacq_stream.features.inference import FIRST_ROWS
from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.kafka.connections import consumer, ensure_topics, reconnecting
from confacq_stream.kafka.loops import Every, until_stopped
from confacq_stream.kafka.reader import Reader, holdings
from confacq_stream.kafka.settings import KafkaSettings, Partition
from confacq_stream.store.ledger.records import Given

# Fewer than FIRST_ROWS will do once the topic has been quiet, or slow, for so many seconds.
_QUIET_SECONDS, _SLOW_SECONDS = 2.0, 30.0

log = logging.getLogger(__name__)


class FirstSamples(NamedTuple):
    given: Given
    starts: dict[Partition, int]  # where the stream stood when the wait began


async def first_samples(
    kafka: KafkaSettings,
    latest: bool,
    fit: Callable[[Sequence[KafkaRecord]], Given | None],
    stop: threading.Event,
) -> FirstSamples | None:
    """Read ahead without committing, so the samples are still decided on later. None if stopped."""
    starts: dict[Partition, int] = {}
    found: list[Given] = []
    topic = kafka.topics.samples

    async def look() -> None:
        partitions = await ensure_topics(kafka, [topic])
        async with consumer(kafka) as client:
            held = await holdings(client, partitions, kafka.probe_timeout)
            if not starts:
                starts.update({p: each.end if latest else each.start for p, each in held.items()})
                # Only now, so that no sample sent on seeing this is passed over as backlog.
                log.info("waiting for samples on %s, to take the columns from", topic)
            share = FIRST_ROWS // len(held) + 1
            recent = {
                p: max(h.start, min(h.end, starts.get(p, 0)) - share) for p, h in held.items()
            }
            found.append(await _gather(Reader(client, recent), fit))

    await until_stopped(reconnecting(look), stop, lambda: 0)
    return FirstSamples(found[0], starts) if found else None


async def _gather(reader: Reader, fit: Callable[[Sequence[KafkaRecord]], Given | None]) -> Given:
    records: deque[KafkaRecord] = deque(maxlen=FIRST_ROWS)
    waiting: deque[KafkaRecord] = deque()
    untried, warning_turn = 0, Every(_SLOW_SECONDS)
    first_at = last_at = time.monotonic()
    while True:
        if not waiting:
            fetched = (record for each in await reader.fetch() for record in each.records)
            waiting += sorted(fetched, key=lambda record: (record.timestamp, record.partition))
        now = time.monotonic()
        while waiting and untried < FIRST_ROWS:
            first_at, last_at = first_at if untried else now, now
            records.append(waiting.popleft())
            untried += 1
        waited = now - last_at > _QUIET_SECONDS or now - first_at > _SLOW_SECONDS
        if untried == FIRST_ROWS or (untried and waited):
            if given := await asyncio.to_thread(fit, list(records)):
                return given
            untried = 0
            if warning_turn.due():
                log.warning(
                    "too few of the last %d messages are samples to tell the columns, so it waits "
                    "for more; with `train` or `eval`, each refusal would be given its cause",
                    len(records),
                )
