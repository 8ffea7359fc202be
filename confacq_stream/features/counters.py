"""Telling ids, counters and epoch times from measurements, among columns of numbers.

A model that learns from such a column learns the order of its training rows, which no later row
shares. Leaving out a real feature costs accuracy too, so each test asks for strong signs.
"""

import re

import numpy as np

from confacq_stream._arrays import Floats

ENOUGH_TO_JUDGE = 20  # with fewer rows, an ordinary column may well never repeat
# If chance would give this many repeats and there is none, the numbers were handed out as ids.
# A column of measurements does that once in e^14.
_EXPECTED_REPEATS = 14
_EPOCH_SECONDS = 6e8, 2.5e9  # 1989 to 2049

_ID = re.compile(r"(.* )?(id|uid)|(row )?(index|idx)|row|unnamed \d+")
# These also end the names of measurements, such as air_quality_index and reynolds_number.
_PERHAPS_ID = re.compile(
    r"(.* )?(no|nr|key|idx|serial)"
    r"|(.* )?(account|case|customer|invoice|line|order|record|row|serial|ticket) (number|num|index)"
)
_TIME = re.compile(
    r"(.* )?(time|timestamp|date|datetime|ts|at|epoch|unix|created|updated|modified|when)( .*)?"
)


def is_named_as_id(name: str) -> bool:
    return bool(_ID.fullmatch(_words(name)) or _PERHAPS_ID.fullmatch(_words(name)))


def bookkeeping_role(name: str, values: Floats) -> str | None:
    """What a column is, if it measures nothing."""
    known = values[~np.isnan(values)]
    if len(known) < 2:
        return None
    if _is_epoch_time(_words(name), known):
        return "a time"
    return "an id or a counter" if _is_id(_words(name), known) else None


def _is_epoch_time(name: str, values: Floats) -> bool:
    low, high = _EPOCH_SECONDS
    units = (1, 1e3, 1e6, 1e9)
    if not any(low * unit < values.min() and values.max() < high * unit for unit in units):
        return False
    steps = np.diff(values)
    in_order = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.95
    return bool(_TIME.fullmatch(name) or (np.count_nonzero(steps) >= ENOUGH_TO_JUDGE and in_order))


def _is_id(name: str, values: Floats) -> bool:
    if (values % 1).any():
        return False
    rows, distinct = len(values), len(np.unique(values))
    enough = rows >= ENOUGH_TO_JUDGE
    if distinct > 0.9 * rows and (_ID.fullmatch(name) or (enough and _PERHAPS_ID.fullmatch(name))):
        return True
    if not enough or distinct < rows:
        return False
    span = float(np.ptp(values)) + 1
    return span == rows or rows * (rows - 1) / 2 / span > _EXPECTED_REPEATS


def _words(name: str) -> str:
    """A name as lower-case words, be it written ticket_no, Ticket No. or ticketNo."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
