"""What the loops of the daemon and the workers share."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaError


class Every:
    """Due at once, and then again after each so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._next = seconds, 0.0

    def due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + self._seconds
        return True


def ignore_abandoned_calls(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Calls abandoned in an outage fail later. The outage was reported, so they need not be."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


async def until_stopped(
    work: Coroutine[Any, Any, None], stop: threading.Event, grace: Callable[[], float]
) -> None:
    """Once `stop` is set, the work has `grace()` seconds to end before it is cancelled."""
    asyncio.get_running_loop().set_exception_handler(ignore_abandoned_calls)
    working = asyncio.create_task(work)
    try:
        while not (working.done() or stop.is_set()):
            await asyncio.wait([working], timeout=0.1)
        await asyncio.wait([working], timeout=grace())
    finally:
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run the jobs until one of them ends, cancel the rest, and raise what that one raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
