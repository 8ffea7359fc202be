"""How far the stream has come, in samples and in event time."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask
from confacq_stream.books.settings import Settings
from confacq_stream.records.block import Samples
from confacq_stream.records.events import Events
from confacq_stream.records.snapshot import Part
from confacq_stream.stream import event_time

_DAY = 86_400.0  # stands in for the period where the budget has none
_MOST_FOLLOWED = 4096  # samples at a time, so that many jumps in a large batch stay cheap


class Jump(NamedTuple):
    """The clock has moved other than steadily, forward or back."""

    kind: int  # one of the moves in `event_time`
    number: int  # of the sample at which it did
    time: float
    # Where the stream was last on a true clock. Purchases since then may bear wrong times.
    last_true_number: int
    last_true_time: float


class Span(NamedTuple):
    """Samples of a batch that may be bought, and whose event time never falls."""

    places: range | Indices  # in the batch
    numbers: Indices  # in the stream
    times: Floats | None
    jump: Jump | None = None  # just before them


class Clock(Part):
    STORED = {"seen": "seen", "time": "time", "barred": "barred", "watch": "_watch"}

    def __init__(self, settings: Settings, events: Events) -> None:
        self._events = events
        self._period, self._times_out = settings.per, settings.pending_timeout is not None
        self.seen = self.barred = 0
        self.time: float | None = None
        self._watch = np.zeros(event_time.CELLS)

    @property
    def wrong_times(self) -> int:
        return int(self._watch[event_time.WRONG])

    def spans(self, samples: Samples) -> Iterator[Span]:
        """The batch, cut wherever the clock jumps. Decide on each before taking the next."""
        if samples.forwarded is None:
            numbers = np.arange(self.seen, self.seen + len(samples.values))
        else:
            numbers = self.seen + samples.forwarded.positions.astype(np.int64)
        if samples.times is None or not len(numbers):
            yield _span(range(len(numbers)), numbers, None, samples.barred)
        else:
            yield from self._timed(np.array(samples.times, np.float64), numbers, samples.barred)
        self.seen += samples.forwarded.total if samples.forwarded else len(samples.values)
        self.barred += 0 if samples.barred is None else int(samples.barred.sum())
        self._events.reach(self.seen)

    def pass_over(self, count: int) -> None:
        self.seen, self.barred = self.seen + count, self.barred + count
        self._events.reach(self.seen)

    def reach(self, time: float | None) -> None:
        self.time = self.time if time is None else time

    def warnings(self) -> list[str]:
        if not self.wrong_times:
            return []
        return [
            f"{self.wrong_times:,} samples had a wrong time, far from the rest of the stream's; "
            f"the last was {moment(self._watch[event_time.LAST_WRONG])}"
        ]

    def _timed(self, claimed: Floats, numbers: Indices, barred: Mask | None) -> Iterator[Span]:
        period, watch, times = self._period or _DAY, self._watch, np.empty(len(claimed))
        barred = None if barred is None else barred.copy()
        now, start = np.nan if self.time is None else self.time, 0
        while start < len(claimed):
            found, held, move, wrong = event_time.follow(
                claimed[start : start + _MOST_FOLLOWED], numbers[start:], now, period, watch
            )
            stop, now = start + len(found), float(found[-1])
            times[start:stop] = found
            if self._period is None and not self._times_out:  # no decision depends on time
                watch[event_time.WRONG], wrong = 0, np.nan
            elif held.any():
                # It is not yet known which period would pay for these, or when they would time out.
                held &= self._times_out | (claimed[start:stop] // period != found // period)
                barred = np.zeros(len(claimed), np.bool_) if barred is None else barred
                barred[start:stop] |= held
            if move != event_time.STEADY or wrong == wrong:
                yield _span(range(start, stop - 1), numbers, times, barred)
                start, number = stop - 1, int(numbers[stop - 1])
                self._events.reach(number)
                if wrong == wrong:
                    cause = f"the time {moment(wrong)} is wrong, as later samples show"
                    self._events.tell("wrong_time", cause)
            span = _span(range(start, stop), numbers, times, barred)
            yield span._replace(jump=self._jump(move, int(numbers[start]), now))
            start = stop
        self.time = now

    def _jump(self, move: int, number: int, time: float) -> Jump | None:
        if move == event_time.STEADY:
            return None
        left_at, left_time = self._watch[[event_time.LEFT_AT, event_time.LEFT_TIME]].tolist()
        if move == event_time.BEGAN_AGAIN:
            left_at, left_time = 0, time
        if move not in (event_time.JUMPED, event_time.JUMPED_AGAIN):
            self._watch[event_time.LEFT_AT] = 0
        return Jump(move, number, time, int(left_at), left_time)


def _span(rows: range, numbers: Indices, times: Floats | None, barred: Mask | None) -> Span:
    part = slice(rows.start, rows.stop)
    if barred is None:
        return Span(rows, numbers[part], None if times is None else times[part])
    places = rows.start + np.flatnonzero(~barred[part])
    return Span(places, numbers[places], None if times is None else times[places])


def moment(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (OverflowError, OSError, ValueError):  # outside the calendar
        return f"time {seconds:g}"
