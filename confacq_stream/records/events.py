"""What the engine's parts tell whoever drives them."""

from contextlib import nullcontext

from confacq_stream.records.purchase import Event, EventKind, Timer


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
