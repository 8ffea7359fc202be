"""The daemon: one session with Kafka after another, through outages, until it is stopped."""

import logging
import threading
import zlib
from contextlib import AsyncExitStack

from confacq_stream.kafka.claim import Claim
from confacq_stream.kafka.connections import Outage, reconnecting
from confacq_stream.kafka.daemon.decider import Decider
from confacq_stream.kafka.daemon.metrics import Metrics
from confacq_stream.kafka.daemon.pacing import Room
from confacq_stream.kafka.daemon.session import Session
from confacq_stream.kafka.daemon.settings import DaemonSettings
from confacq_stream.kafka.daemon.threads import Threads
from confacq_stream.kafka.loops import until_stopped
from confacq_stream.kafka.settings import KafkaSettings

_DRAIN_SECONDS = 3.0

log = logging.getLogger(__name__)


async def run_sessions(
    decider: Decider,
    kafka: KafkaSettings,
    settings: DaemonSettings,
    metrics: Metrics,
    stop: threading.Event,
    room: Room | None = None,
) -> None:
    """Return after `stop` is set, with all that was decided committed."""
    state = decider.state
    state.engine.events.timed = metrics.timed
    group = settings.group or f"{kafka.prefix}.decider"
    if settings.dry_run:  # it must never take a real decider's place, nor another trial's
        group += f".dry-run-{zlib.crc32(bytes(state.folder.resolve())):08x}"
    claim = Claim(kafka, group, state.folder)

    async def session() -> None:
        async with AsyncExitStack() as clients:
            try:
                await Session(threads, claim, settings, room).run(clients, stop)
            except Outage as outage:  # health should not wait for the clients to close
                await threads.note_outage(outage)
                raise

    with Threads(decider, metrics) as threads:
        await threads.commit()
        working = reconnecting(session)
        await until_stopped(working, stop, lambda: 0 if metrics.outage else _DRAIN_SECONDS)
        await threads.commit(last=True)
    if unsent := state.ledger.unsent():
        log.warning("%d messages stay in the outbox, for the next start to send", unsent)
