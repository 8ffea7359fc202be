"""Which of the samples' times to believe. Event time is the latest one that the stream bears out.

A time far beyond the usual gap between samples moves nothing until three samples in a row have
one, as they do after a real silence. Even then the jump is provisional: if the stream comes back
to about where it was, so does the clock. Times from before the stream began never move it, or a
backfill of old samples would be given a new budget for each of its days.
"""

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask
from confacq_stream._compiled import inlined_kernel, kernel

PROVISIONAL = 128  # samples for which a jump is in doubt: a little over the runs that are tested
_USUAL_GAPS = 10  # random arrivals leave a longer gap once in 20,000 samples
_MEMORY = 32  # samples that the usual gap is a mean of
_FIRST_SAMPLES = 8  # until then, the usual gap is mostly a guess
# As shares of a period: a gap that is never doubted, and the first guess at one that is.
_LEAST_DOUBTED, _FIRST_DOUBTED = 1 / 1440, 1 / 32
_TELL_EVERY = 1000  # samples, so that a broken producer cannot flood the log

# How the clock moved at a sample. A jump that follows another closely has the same way back.
STEADY, JUMPED, JUMPED_AGAIN, CAME_BACK, WENT_BACK, BEGAN_AGAIN = range(6)

# The watch is an array, so that it can be compiled and stored. These are its cells.
(
    _AGREED,  # samples that have borne the clock out, up to _MEMORY
    _USUAL,  # the mean gap between them
    _AHEAD,  # times in a row that were far ahead
    _BEHIND,  # times in a row that were over a period behind
    _LATE,  # the last time that was behind
    WRONG,  # how many times have proved wrong
    LAST_WRONG,
    _TOLD,  # the number of the last sample that was reported
    _HELD,  # the first of the times that were far ahead
    _HELD_NEXT,
    _LATE_BEFORE,  # the time before _LATE
    _RETURNING,  # times in a row that were well behind
    _OUTVOTED,  # times over a period behind, less the later ones that were not
    _FIRST_TIME,
    _JUMPED_AT,  # the number of the sample at the latest jump
    _BACK_AT,  # the number of the sample at which the clock last went back
    _BACK_FROM,  # the time that it went back from
    LEFT_AT,  # the number of the sample at the jump that can be undone, or 0
    LEFT_TIME,  # the clock before that jump
    _LEFT_USUAL,  # the usual gap before that jump
    CELLS,
) = range(21)


@kernel
def follow(
    claimed: Floats, numbers: Indices, now: float, period: float, watch: Floats
) -> tuple[Floats, Mask, int, float]:
    """Event time at each sample, and which of them are ahead of it.

    It stops after a sample at which the clock jumped, or which has a wrong time to report. The
    last two results are that sample's move and that time, which is otherwise NaN.
    """
    times, held = np.empty(len(claimed)), np.zeros(len(claimed), np.bool_)
    for row, time in enumerate(claimed):
        number = numbers[row]
        if watch[_AGREED] == 0:  # a new stream, or a state from before times were watched
            watch[_USUAL], watch[_TOLD] = period * _FIRST_DOUBTED / _USUAL_GAPS, -_TELL_EVERY
            watch[_AGREED], now = (0, time) if now != now else (2, now)
            watch[_FIRST_TIME] = now
        if time - now > _reach(watch[_USUAL], period):
            now, move, wrong = _ahead(time, number, now, period, watch)
            held[row] = time > now
        else:
            now, move, wrong = _not_ahead(time, number, now, period, watch)
        times[row], told = now, np.nan
        watch[WRONG] += wrong
        if wrong and (move == BEGAN_AGAIN or number - watch[_TOLD] >= _TELL_EVERY):
            told, watch[_TOLD] = watch[LAST_WRONG], number
        if move != STEADY or told == told:
            return times[: row + 1], held[: row + 1], move, told
    return times, held, STEADY, np.nan


@inlined_kernel
def _reach(usual_gap: float, period: float) -> float:
    return max(period * _LEAST_DOUBTED, _USUAL_GAPS * usual_gap)


@inlined_kernel
def _in_order(first: float, second: float, third: float) -> tuple[float, float, float]:
    low, high = min(first, second), max(first, second)
    return min(low, third), min(max(low, third), high), max(high, third)


@kernel
def _ahead(
    time: float, number: int, now: float, period: float, watch: Floats
) -> tuple[float, int, int]:
    """The clock after a time that is far ahead, its move, and how many times proved wrong."""
    watch[_RETURNING], ahead = 0, int(watch[_AHEAD])
    if ahead < 2:
        watch[_HELD + ahead], watch[_AHEAD] = time, ahead + 1
        return now, STEADY, 0
    # The middle one of the three is right even if another is wrong.
    low, middle, high = _in_order(watch[_HELD], watch[_HELD_NEXT], time)
    usual, watch[_USUAL] = watch[_USUAL], max(watch[_USUAL], min(middle - low, high - middle))
    move, wrong, reach = JUMPED_AGAIN, 0, _reach(watch[_USUAL], period)
    if watch[_AGREED] < _FIRST_SAMPLES and low - now <= reach:
        move = STEADY  # samples simply come less often than was first guessed
    elif watch[_AGREED] == 1:  # nothing ever bore the first time out
        move, wrong, watch[LAST_WRONG], watch[_FIRST_TIME] = BEGAN_AGAIN, 1, now, low
    elif not watch[LEFT_AT] or number - watch[LEFT_AT] > PROVISIONAL:
        move, watch[LEFT_AT], watch[LEFT_TIME], watch[_LEFT_USUAL] = JUMPED, number, now, usual
    now = high if high - middle <= reach else middle
    watch[_AGREED], watch[_AHEAD], watch[_JUMPED_AT] = max(watch[_AGREED], 2), 0, number
    if time > now:
        watch[_HELD], watch[_AHEAD] = time, 1
    elif high > now:
        wrong, watch[LAST_WRONG] = wrong + 1, high
    return now, move, wrong


@inlined_kernel
def _not_ahead(
    time: float, number: int, now: float, period: float, watch: Floats
) -> tuple[float, int, int]:
    """Like `_ahead`, for a time that is near the clock or behind it."""
    # Wrong times have their own gaps, so a return is judged by the gaps from before the jump.
    usual = min(watch[_USUAL], watch[_LEFT_USUAL]) if watch[LEFT_AT] else watch[_USUAL]
    reach = _reach(usual, period)
    far_behind = now - time > max(reach, period)
    watch[_OUTVOTED] = max(0, watch[_OUTVOTED] + (1 if far_behind else -1))
    if now - time <= max(reach, period * _FIRST_DOUBTED):
        watch[_RETURNING] = 0
    else:
        low, middle, high = _in_order(watch[_LATE_BEFORE], watch[_LATE], time)
        watch[_LATE_BEFORE], watch[_LATE] = watch[_LATE], time
        watch[_RETURNING] += 1
        if watch[_RETURNING] >= 3 and high - low <= 2 * reach:
            move, wrong = _way_back(middle + reach, number, now, period, watch)
            if move != STEADY:
                watch[LAST_WRONG] = watch[_BACK_FROM] = now
                watch[_USUAL], watch[_BACK_AT] = usual, number
                watch[_FIRST_TIME] = min(watch[_FIRST_TIME], low)
                watch[_AGREED] = max(watch[_AGREED], 2)
                watch[_AHEAD] = watch[_BEHIND] = watch[_RETURNING] = watch[_OUTVOTED] = 0
                return high, move, wrong
    if far_behind:
        watch[_BEHIND] += 1
        return now, STEADY, 0
    wrong = int(watch[_AHEAD])
    if wrong:
        watch[LAST_WRONG] = watch[_HELD]
    if 0 < watch[_BEHIND] < 3:  # more are a backlog, and no mistake
        wrong, watch[LAST_WRONG] = wrong + int(watch[_BEHIND]), watch[_LATE]
    if watch[_AGREED]:
        watch[_USUAL] += (max(time - now, 0.0) - watch[_USUAL]) / (watch[_AGREED] + 1)
    watch[_AGREED], watch[_AHEAD], watch[_BEHIND] = min(watch[_AGREED] + 1, _MEMORY), 0, 0
    return max(now, time), STEADY, wrong


@kernel
def _way_back(
    time: float, number: int, now: float, period: float, watch: Floats
) -> tuple[int, int]:
    """Whether three times that agree on about this one move the clock, and the times so refuted."""
    away = number - watch[_JUMPED_AT] - watch[_RETURNING] + 3
    if watch[LEFT_AT] and away <= PROVISIONAL and time >= watch[LEFT_TIME]:
        # Where two clocks take turns, the one with more samples holds. Otherwise a few late
        # samples would call the clock back again and again.
        take_turns = watch[_BACK_AT] > 0 and abs(now - watch[_BACK_FROM]) < period
        home = watch[LEFT_AT] - watch[_BACK_AT] + watch[_RETURNING]
        if not take_turns or home > away:
            return CAME_BACK, int(away)
    before = number + 1 - watch[_OUTVOTED]  # samples that came before those that are behind
    if time < watch[_FIRST_TIME]:
        if before <= PROVISIONAL and watch[_OUTVOTED] > before:
            return BEGAN_AGAIN, int(before)
    elif watch[_OUTVOTED] > PROVISIONAL:
        return WENT_BACK, 0
    return STEADY, 0
