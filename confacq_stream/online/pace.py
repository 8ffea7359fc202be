"""Over how many more samples the budget has to last."""

import math

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._compiled import kernel
from confacq_stream.online.settings import Settings

# Traffic is remembered over a whole period and over a twentieth of one. The lower rate is used:
# the first does not mistake a burst for the norm, and the second notices a lull.
_MEMORIES = (1.0, 0.05)


class Horizon:
    """A budget spread over a number of samples."""

    SAVED = ("origin", "planned_at_origin")

    def __init__(self, settings: Settings) -> None:
        assert settings.horizon is not None
        self._budget, self._horizon = settings.budget, settings.horizon
        self.origin = self.planned_at_origin = 0  # moved by a top-up
        self.period_end: float | None = None

    def rate(self, number: int) -> float:
        return min(1.0, (self._budget - self.planned_at_origin) / self._horizon)

    def remaining(self, numbers: Indices, times: Floats | None) -> Floats:
        return float(self.origin + self._horizon) - numbers

    def planned(self, seen: int, time: float | None) -> float:
        return min(self._budget, self.planned_at_origin + self.rate(seen) * (seen - self.origin))


class Periods:
    """A budget renewed each period of event time. Periods align to the start of 1970, UTC."""

    SAVED = ("period_end", "first_time", "traffic")

    def __init__(self, settings: Settings) -> None:
        assert settings.per is not None
        self._budget, self._length = settings.budget, settings.per
        self.period_end: float | None = None
        self.first_time = 0.0
        # The last time and number, samples a second, and a decayed count for each memory.
        self.traffic = np.array([0.0, -1.0, math.inf, 0.0, 0.0])

    def open_period(self, time: float) -> None:
        if self.period_end is None:
            self.first_time = self.traffic[0] = time
        self.period_end = (time // self._length + 1) * self._length

    def rate(self, number: int) -> float:
        expected = min(self.traffic[2] * self._length, _most_expected(self._budget, number))
        return min(1.0, self._budget / max(1.0, float(expected)))

    def remaining(self, numbers: Indices, times: Floats | None) -> Floats:
        """Call once for each sample, in order: the estimate of traffic moves on."""
        assert times is not None
        assert self.period_end is not None
        span = (self.first_time, self.period_end, self._length)
        return _expected(numbers, times, *span, self._budget, self.traffic)

    def planned(self, seen: int, time: float | None) -> float:
        if time is None or self.period_end is None:
            return 0.0
        start = max(self.first_time, self.period_end - self._length)
        past = (start - self.first_time) / self._length
        return self._budget * (math.ceil(past - 1e-9) + (time - start) / (self.period_end - start))


@kernel
def _most_expected(budget: int, number: int) -> float:
    """A first burst looks like endless traffic. This lets a few labels be bought from it."""
    return float(max(budget, 20)) * max(number, 100)


@kernel
def _expected(
    numbers: Indices,
    times: Floats,
    first_time: float,
    period_end: float,
    length: float,
    budget: int,
    traffic: Floats,
) -> Floats:
    expected = np.empty(len(numbers))
    for row in range(len(numbers)):
        time, per_second = times[row], math.inf
        for place in range(len(_MEMORIES)):
            memory = _MEMORIES[place] * length
            count = traffic[3 + place] * math.exp((traffic[0] - time) / memory)
            traffic[3 + place] = count + numbers[row] - traffic[1]
            watched = -memory * math.expm1((first_time - time) / memory)
            if watched > 0:
                per_second = min(per_second, traffic[3 + place] / watched)
        traffic[0], traffic[1], traffic[2] = time, numbers[row], per_second
        ahead = 1 + per_second * max(period_end - time, 1e-9)
        expected[row] = min(ahead, _most_expected(budget, numbers[row]))
    return expected
