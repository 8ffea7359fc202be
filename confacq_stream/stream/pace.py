"""Over how many more samples the budget has to last."""

import math

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._compiled import kernel
from confacq_stream.books.settings import Settings
from confacq_stream.records.snapshot import Part
from confacq_stream.stream import event_time
from confacq_stream.stream.clock import Jump

_BINS = 24  # a period's traffic is remembered in this many equal parts
_FLAT_SHARE = 0.03  # of the forecast, so that no hour is expected to be empty
_PRIOR_SHARE = 0.05  # of a usual period's samples: how firmly this period is expected to match
# With predictions on, this power of the horizon's elapsed share is the budget's planned share.
_EARLY, _EARLIEST = 0.6, 0.01  # before that share has elapsed, the rate would be unbounded
_LAST_NUMBER, _SEEN, _USUAL_BY_NOW, _USUAL_SO_FAR, _FORECAST = range(5)


class Horizon(Part):
    """A budget spread over a number of samples."""

    STORED = {"origin": "_origin", "planned_at_origin": "_spent_at_origin"}
    period_end: float | None = None

    def __init__(self, settings: Settings) -> None:
        assert settings.horizon is not None
        self._budget, self._horizon = settings.budget, settings.horizon
        self._origin = self._spent_at_origin = 0
        self._power = _EARLY if settings.predict else 1.0

    def renew(self, time: float) -> bool:
        return False

    def follow(self, jump: Jump) -> bool:
        return False

    def replan(self, seen: int, spent: int) -> None:
        """The budget has changed: what is unspent gets the whole horizon from here."""
        self._origin, self._spent_at_origin = seen, spent

    def rate(self) -> float:
        return min(1.0, max(1, self._budget - self._spent_at_origin) / self._horizon)

    def remaining(self, number: int) -> float:
        if self._power == 1:  # this is asked for each single sample, where an array would be slow
            return float(self._origin + self._horizon - number)
        return float(self.arrive(np.array([number]), None)[0])

    def arrive(self, numbers: Indices, times: Floats | None) -> Floats:
        """For each sample, how many more the budget would last for at the rate planned for it."""
        remaining: Floats = (self._origin + self._horizon - numbers).astype(np.float64)
        if self._power == 1:
            return remaining
        elapsed = (1 - remaining / self._horizon).clip(_EARLIEST, 1)
        slope = self._power * elapsed ** (self._power - 1)
        early: Floats = self._horizon * (1 - elapsed**self._power) / slope + 1
        return np.minimum(remaining, early)

    def planned(self, seen: int, time: float | None) -> float:
        samples = self._horizon * ((seen - self._origin) / self._horizon) ** self._power
        return float(min(self._budget, self._spent_at_origin + self.rate() * samples))


class Periods(Part):
    """A budget renewed each period of event time. Periods align to the start of 1970, UTC.

    The rest of a period is forecast from the same hours of earlier ones, scaled by how busy this
    one has been, so nights and regular bursts get their due. The first period is taken as steady.
    """

    STORED = {
        "period_end": "period_end",
        "first_time": "first_time",
        "usual": "usual",
        "counts": "counts",
        "tally": "tally",
        "before_jump": "_before_jump",
        "wary_until": "_wary_until",
        "whole": "_whole",
    }

    def __init__(self, settings: Settings) -> None:
        assert settings.per is not None
        self._budget, self._length = settings.budget, settings.per
        self.period_end: float | None = None
        self.first_time = 0.0
        self.usual, self.counts = np.zeros(_BINS), np.zeros(_BINS)
        self.tally = np.array([-1.0, 0, 0, 0, _most_expected(self._budget, 0)])
        # The period's end, `usual`, `counts` and `tally`, as they were before a jump in time.
        self._before_jump = np.empty(0)
        self._wary_until = 0  # the number of the sample at which the last jump is believed
        self._whole = True  # whether the open period was entered from an earlier one

    def renew(self, time: float) -> bool:
        """Open the period of this time, unless it is open. Says whether it did."""
        if self.period_end is None:
            self.first_time = time
        elif time < self.period_end:
            return False
        else:
            self._learn(self.period_end)
        self._open(time)
        return True

    def follow(self, jump: Jump) -> bool:
        """Heed a jump in time. Says whether that has opened a period."""
        self._wary_until = jump.number + event_time.PROVISIONAL
        if jump.kind == event_time.BEGAN_AGAIN or self.period_end is None:
            self.period_end, self._before_jump = None, np.empty(0)
            self.usual = np.zeros(_BINS)
            self._count_afresh()
            return self.renew(jump.time)
        if jump.kind == event_time.JUMPED or not len(self._before_jump):
            self._before_jump = np.concatenate(
                [[self.period_end], self.usual, self.counts, self.tally]
            )
        if jump.kind in (event_time.JUMPED, event_time.JUMPED_AGAIN):
            return self.renew(jump.time)
        if jump.kind == event_time.CAME_BACK:  # what the wrong times taught is forgotten
            end, self.usual, self.counts, self.tally = self._as_before_jump()
            self.period_end = end
        if jump.time < self.period_end - self._length:
            self._count_afresh()
            self._open(jump.time)
            self._whole = False
        self.renew(jump.time)
        return True

    def replan(self, seen: int, spent: int) -> None:
        """The forecast is of samples, so it holds whatever the budget."""

    def rate(self) -> float:
        return min(1.0, self._budget / float(self.tally[_FORECAST]))

    def arrive(self, numbers: Indices, times: Floats | None) -> Floats:
        """Learn from these samples, and say for each how many remain in its period."""
        assert times is not None
        assert self.period_end is not None
        span = self._phase(self.first_time), self.period_end - self._length, self._length
        seen = self.tally[_SEEN] + numbers - self.tally[_LAST_NUMBER]
        counts = self.usual, self.counts, self.tally
        remaining = _forecast(numbers, times, *span, self._budget, *counts)
        if numbers[0] < self._wary_until and len(self._before_jump):
            # A wrong time could show a period about to end, and its budget would go at once. So
            # a period that a jump has opened is taken to be as long as usual, for a while.
            end, usual, _, tally = self._as_before_jump()
            # The first period's own count is the best guess, unless the jump cut it very short.
            least = min(tally[_FORECAST], max(tally[_SEEN], event_time.PROVISIONAL)) / 3
            length = usual.sum() or max(self.usual.sum(), least)
            wary = (numbers < self._wary_until) & (end != self.period_end)
            remaining[wary] = np.maximum(remaining, length - seen + 1)[wary]
        return remaining

    def planned(self, seen: int, time: float | None) -> float:
        if time is None or self.period_end is None:
            return 0.0
        start = max(self.first_time, self.period_end - self._length)
        past = (start - self.first_time) / self._length
        part = (time - start) / (self.period_end - start) if time > start else 0.0
        return self._budget * (math.ceil(past - 1e-9) + part)

    def _phase(self, time: float) -> float:
        return time % self._length / self._length

    def _as_before_jump(self) -> tuple[float, Floats, Floats, Floats]:
        end, usual, counts, tally = np.split(self._before_jump.copy(), 1 + _BINS * np.arange(3))
        return float(end[0]), usual, counts, tally

    def _open(self, time: float) -> None:
        self.period_end = (time // self._length + 1) * self._length
        if self.period_end <= time:  # rounding, at the very edge of a period
            self.period_end = max(self.period_end + self._length, math.nextafter(time, math.inf))

    def _count_afresh(self) -> None:
        self.counts, self._whole = np.zeros(_BINS), True
        self.tally[_SEEN:] = 0, 0, 0, self.usual.sum() or self.tally[_FORECAST]

    def _learn(self, ended: float) -> None:
        if not self._whole:
            pass  # the clock went back into this period, so its counts are of a part of it
        elif self.usual.any():
            self.usual = (self.usual + self.counts) / 2
        else:
            # The bins before the first sample were not watched: give them the others' mean.
            watched = max((ended - self.first_time) / self._length, 1 / _BINS)
            unwatched = np.clip(_BINS * (1 - watched) - np.arange(_BINS), 0, 1)
            self.usual = self.counts + unwatched * self.counts.sum() / (watched * _BINS)
        self._count_afresh()


@kernel
def _most_expected(budget: int, number: int) -> float:
    """A first burst looks like endless traffic. This lets a few labels be bought from it."""
    return float(max(budget, 20)) * max(number, 100)


@kernel
def _forecast(
    numbers: Indices,
    times: Floats,
    first_phase: float,
    start: float,
    length: float,
    budget: int,
    usual: Floats,
    counts: Floats,
    tally: Floats,
) -> Floats:
    """For each sample, how many are still to come in its period, itself included."""
    before = np.empty(_BINS)
    total = 0.0
    for part in range(_BINS):
        before[part] = total
        total += usual[part]
    remaining = np.empty(len(numbers))
    for row in range(len(numbers)):
        phase = min(max((times[row] - start) / length, 0.0), 1 - 1e-12)
        part, arrived = int(phase * _BINS), numbers[row] - tally[_LAST_NUMBER]
        tally[_LAST_NUMBER] = numbers[row]
        tally[_SEEN] += arrived
        counts[part] += arrived
        if total > 0:
            if usual[part] > total / 2:
                # Samples come in one batch, or have only a date. Their times then say nothing of
                # how many have passed, so their count must.
                by_now = before[part] + min(counts[part], usual[part])
            else:
                by_now = before[part] + usual[part] * (phase * _BINS - part)
                by_now += _FLAT_SHARE * (total * phase - by_now)
            # A silence is an outage, not a sign that traffic will be thin once it ends.
            tally[_USUAL_SO_FAR] += min(by_now - tally[_USUAL_BY_NOW], max(50.0, total / _BINS))
            tally[_USUAL_BY_NOW] = by_now
            prior = _PRIOR_SHARE * total
            ahead = (total - by_now) * (tally[_SEEN] + prior) / (tally[_USUAL_SO_FAR] + prior)
        else:
            ahead = tally[_SEEN] * (1 - phase) / max(phase - first_phase, 1e-12)
        remaining[row] = min(1 + ahead, _most_expected(budget, numbers[row]))
        tally[_FORECAST] = tally[_SEEN] + remaining[row]
    return remaining
