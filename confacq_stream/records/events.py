"""What the engine's parts tell whoever drives them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

# Wraps a slow step, by name, so that a driver can time what the engine itself may not.
Timer = Callable[[str], AbstractContextManager[object]]

EventKind = Literal[
    "drift",
    "shift",
    "refit",
    "reweighed",
    "refit_failed",
    "expired",
    "exhausted",
    "window_full",
    "label_refused",
    "new_class",
    "accuracy_fell",
    "period",
    "wrong_time",
]


@dataclass(frozen=True, slots=True)
class Event:
    """Something an operator should hear of."""

    kind: EventKind
    sample: int
    message: str


class Events:
    def __init__(self) -> None:
        self.timed: Timer = nullcontext
        self._sample = 0
        self._untaken: list[Event] = []

    def reach(self, sample: int) -> None:
        self._sample = sample

    def tell(self, kind: EventKind, message: str) -> None:
        self._untaken.append(Event(kind, self._sample, message))

    def take(self) -> list[Event]:
        events, self._untaken = self._untaken, []
        return events
