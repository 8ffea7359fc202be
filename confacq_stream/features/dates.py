"""Dates and times as people write them, and as features: where they fall in a day, week or year."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream._text import keyword, shown

Order = Literal["day-first", "month-first"]
Cycle = Literal["weekday", "month", "hour"]

# Seconds reach this in the year 5138, milliseconds in 1973, and so on down to nanoseconds.
_NEXT_UNITS = (1e11, 1e14, 1e17)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_STEPS: dict[Cycle, int] = {"weekday": 7, "month": 12, "hour": 24}
_DATE = re.compile(r"(\d{1,4})([-/. ])(\d\d?|[a-z]{3})\2(\d{1,4})(?:(?:T|,? )(.+))?", re.I)
_TIME = re.compile(r"(\d\d?)(:[\d:.,]+) ?([ap]m)? ?(.*)", re.I)
EITHER_ORDER = r"^(\d\d?)[-/](\d\d?)[-/]"


class AmbiguousDate(InputError):
    def __init__(self, text: str) -> None:
        super().__init__(
            f"{shown(text)} may have its day or its month first: say which with "
            f"{keyword('date_order', 'day-first')} or {keyword('date_order', 'month-first')}"
        )


def order_of(texts: Iterable[str]) -> Order | None:
    """Which of day and month comes first, if some of these dates show it."""
    found = filter(None, (re.match(EITHER_ORDER, text) for text in texts))
    lead = sum((int(each[1]) > 12) - (int(each[2]) > 12) for each in found)
    return "day-first" if lead > 0 else "month-first" if lead < 0 else None


def moment_in(text: str, order: Order | None) -> datetime | None:
    """`order` is for 01/02/2024. With dots, as in 01.02.2024, the day is first everywhere."""
    text = text.strip().removesuffix(" UTC")
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    if not (found := _DATE.fullmatch(text)):
        return None
    day, mark, month, year, time = found.groups()
    if len(day) == 4:
        day, year = year, day
    elif month.isdigit() and mark != ".":
        if (order := order or order_of([text])) is None and int(day) != int(month):
            raise AmbiguousDate(text)
        day, month = (month, day) if order == "month-first" else (day, month)
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month.lower()) + 1
        year = f"{datetime.strptime(year, '%y').year}" if len(year) == 2 else year
        return datetime.fromisoformat(f"{year}-{number:02}-{day:0>2}T{_iso_time(time or '0:00')}")
    except ValueError:
        return None


def clock_seconds(text: str, order: Order | None) -> float | None:
    """Seconds since 1970 by the clock on the wall, since the local hour is the one that matters."""
    is_time_alone = _TIME.fullmatch(text.strip())
    moment = moment_in(f"1970-01-01 {text.strip()}" if is_time_alone else text, order)
    return moment.replace(tzinfo=UTC).timestamp() if moment else None


def in_seconds(counts: Floats) -> Floats:
    """From seconds, milliseconds, microseconds or nanoseconds since 1970."""
    return counts / 1000.0 ** np.digitize(np.abs(counts), _NEXT_UNITS)


def as_iso(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def varying_cycles(seconds: Floats) -> tuple[Cycle, ...]:
    return tuple(cycle for cycle in _STEPS if np.ptp(_steps(seconds, cycle)))


def on_circles(seconds: Floats, cycles: Sequence[Cycle]) -> Floats:
    """Two coordinates a cycle, so that Sunday is beside Monday and December beside January.

    Two points on a unit circle are typically as far apart as two standardised numbers.
    """
    angles = [2 * np.pi * _steps(seconds, cycle) / _STEPS[cycle] for cycle in cycles]
    return np.column_stack([wave(angle) for angle in angles for wave in (np.cos, np.sin)])


def _steps(seconds: Floats, cycle: Cycle) -> Floats:
    unit = {"weekday": "D", "month": "M", "hour": "h"}[cycle]
    whole = np.floor(seconds).astype("datetime64[s]").astype(f"datetime64[{unit}]")
    return np.asarray(whole.astype(np.int64) % _STEPS[cycle], np.float64)


def _iso_time(text: str) -> str:
    if not (found := _TIME.fullmatch(text)):
        return text
    hour, rest, half, zone = found.groups()
    number = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"{number:02}{rest}{zone}"
