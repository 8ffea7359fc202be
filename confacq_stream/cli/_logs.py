"""The log of a long-running command: one line a record, as text or JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from confacq_stream.cli._output import cell


class _Lines(logging.Formatter):
    def __init__(self, form: Literal["text", "json"]) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), super().format(record)
        if self._form == "text":
            return f"{time} {level:<7} {cell(message)}"
        event = getattr(record, "event", None)
        return json.dumps({"time": time, "level": level, "event": event, "message": message})


@contextmanager
def service_log(form: Literal["text", "json"]) -> Iterator[None]:
    """Stamp each line on stderr with its time and level, and show routine events too."""
    ours = logging.getLogger("confacq_stream")
    level, formatters = ours.level, {each: each.formatter for each in logging.root.handlers}
    ours.setLevel(logging.INFO)
    for handler in formatters:
        handler.setFormatter(_Lines(form))
    try:
        yield
    finally:
        ours.setLevel(level)
        for handler, formatter in formatters.items():
            handler.setFormatter(formatter)
