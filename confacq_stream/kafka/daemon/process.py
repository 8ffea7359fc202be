"""How a long-running process stops."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_SECONDS = 8.0

log = logging.getLogger(__name__)


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """An event set by SIGTERM or Ctrl-C. The process ends soon after, finished or not."""
    stop = threading.Event()

    def give_up() -> None:
        log.warning("stopping without waiting any longer; the next start resumes from the ledger")
        os._exit(0)

    deadline = threading.Timer(EXIT_SECONDS, give_up)
    deadline.daemon = True

    def on_signal(*_: object) -> None:
        if not stop.is_set():
            stop.set()
            deadline.start()

    before = {kind: signal.signal(kind, on_signal) for kind in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        deadline.cancel()
        for kind, handler in before.items():
            signal.signal(kind, handler)
