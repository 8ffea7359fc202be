"""The engine and the ledger each work in a thread, so that the loop goes on talking to Kafka."""

import asyncio
import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

from confacq_stream.kafka.connections import Outage
from confacq_stream.kafka.daemon.decider import Decider
from confacq_stream.kafka.daemon.metrics import Metrics
from confacq_stream.kafka.loops import Every
from confacq_stream.store.ledger.writing import Prepared

_REPORT_EVERY = 60.0  # seconds
# A thread gives up the GIL at each statement or kernel, and by default waits 5 ms to get it back.
_SWITCH_SECONDS = 0.0005
_ROUTINE = ("columns_back", "connected", "drift", "exhausted", "period", "refit", "reweighed")

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Threads:
    """Jobs run in the order given, and run to their end even if nobody waits for them any more."""

    def __init__(self, decider: Decider, metrics: Metrics) -> None:
        self.decider, self.metrics, self._ledger = decider, metrics, decider.state.ledger
        self._engine_thread = ThreadPoolExecutor(1, "engine")
        self._ledger_thread = ThreadPoolExecutor(1, "ledger")
        self._failure: Exception | None = None
        self._report_turn = Every(_REPORT_EVERY)
        self.between_commits = asyncio.Lock()  # held from deciding until its predictions are sent

    def __enter__(self) -> Self:
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._engine_thread.shutdown()
        self._ledger_thread.shutdown()
        sys.setswitchinterval(self._switch_interval)

    async def engine(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await _outcome(self._engine_thread.submit(self._unless_failed, job, *arguments))

    async def ledger(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await _outcome(self._ledger_thread.submit(self._unless_failed, job, *arguments))

    async def commit(self, last: bool = False, then: Callable[[], Any] = lambda: None) -> Any:
        """Make all that has been decided durable. The engine goes on while the disk is at work.

        `then` runs next in the ledger's thread, which saves a wait for the GIL. If an outage has
        left predictions unsent, nothing is committed, so that a restart would make them again.
        """

        def hand_over() -> Future[Any]:
            self.decider.intake.publish()
            if not self.decider.progress.before_commit:
                prepared = self.decider.progress.prepare(history=last)
                self._ledger_thread.submit(self._unless_failed, self._write, prepared, last)
            return self._ledger_thread.submit(self._unless_failed, then)

        async with self.between_commits:
            written = await self.engine(hand_over)
        return await _outcome(written)

    async def note_outage(self, outage: Outage) -> None:
        def note() -> None:
            self.decider.progress.notice("outage", str(outage))
            self.decider.progress.set_facts(outage=str(outage))

        first = self.metrics.outage is None
        self.metrics.lost(str(outage))
        if first:
            await self.engine(note)
            await self.commit()
            if self.decider.progress.before_commit:  # `status` must tell of it all the same
                await self.ledger(self._ledger.write, Prepared([], [], [], {"outage": str(outage)}))

    def _write(self, prepared: Prepared, last: bool) -> None:
        for event in self.decider.state.write(prepared):
            level = logging.INFO if event.kind in _ROUTINE else logging.WARNING
            log.log(level, "%s", event.message, extra={"event": event.kind})
        self.metrics.committed(self._ledger)
        if self._report_turn.due() or last:
            log.info("%s", self.metrics.summary(), extra={"event": "progress"})

    def _unless_failed(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """A job that fails may leave the engine half changed, so nothing more may be committed."""
        if self._failure:
            raise self._failure
        try:
            return job(*arguments)
        except Exception as failure:
            self._failure = failure
            raise


async def _outcome(job: Future[Result]) -> Result:
    return await asyncio.shield(asyncio.wrap_future(job))
