"""One feature column: how its cells are read, and how its name is matched."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from numbers import Real
from typing import Literal
from unicodedata import normalize

import numpy as np

from confacq_stream._arrays import Mask, Values
from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed, shown
from confacq_stream.features import dates, labels

MAX_WIDTH = 10_000
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
TRUTH = {"true": 1.0, "false": 0.0}
_LEAST_EPOCH = 1e8  # 1973. A smaller number in a file's column of dates is no count of seconds.
_YEAR_10000 = 253_402_300_800
UNSEEN = -1.0  # the code of a category that the training rows lack
# Squared and summed over the widest space, differences of this size still fit in a float32.
FARTHEST = 1e15
LARGEST = float(np.finfo(np.float32).max)
# The numbers that stand in for words in a column of unknown kind, spread like a standardised one.
_STAND_INS = np.linspace(-math.sqrt(3), math.sqrt(3), 1024).astype(np.float32).astype(np.float64)


class RowError(InputError):
    """A fault in one row, kept apart from its place so that a file's reader can name the line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "boolean", "text", "date", "embedded", "probability"] = "number"
    categories: tuple[str, ...] = ()
    fill: float = 0.0  # stands in for a missing value; for text, a category's code
    centre: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False  # some training rows lack it
    missing: tuple[str, ...] = ()  # the user's own marks for a gap, in lower case
    label: str = ""  # the class that a probability is of
    gap_numbers: tuple[float, ...] = ()  # the user's marks for a gap that are numbers, as -999 is
    spellings: tuple[tuple[str, str], ...] = ()  # other ways in which training wrote a category
    unused: bool = False  # an id, a counter or a time: it is read, but adds nothing to a point
    spare: int = 0  # this many last categories are slots for words that first appear later
    is_open: bool = False  # it was empty in the first rows, so it takes numbers and words alike
    is_image: bool = False  # what is embedded is an image, and not a text
    cycles: tuple[dates.Cycle, ...] = ()  # those of a date that vary among the training rows
    order: dates.Order | None = None  # of a date such as 01/02/2024
    against: str = ""  # the other class, for a model's only score

    @property
    def width(self) -> int:
        """How many of a point's coordinates a plain column takes."""
        return len(self.categories) or 2 * len(self.cycles) or 1

    @property
    def is_spelled(self) -> bool:
        """Whether its values may have lost something of the cells' text."""
        return self.kind in ("text", "date") or self.is_open

    @property
    def is_sound(self) -> bool:
        if not math.isfinite(self.fill + self.centre + self.scale) or self.scale < 1e-300:
            return False
        if self.kind == "text":
            return self.fill in range(len(self.categories) - self.spare) and self.spare >= 0
        return not self.categories

    @cached_property
    def bounds(self) -> tuple[float, float]:
        reach = FARTHEST * self.scale
        return max(self.centre - reach, -LARGEST), min(self.centre + reach, LARGEST)

    @cached_property
    def _codes(self) -> dict[str, float]:
        exact = {category: float(code) for code, category in enumerate(self.categories)}
        exact |= {word: exact[category] for word, category in self.spellings if category in exact}
        return {folded(category): code for category, code in exact.items()} | exact

    def value(self, cell: object) -> float:
        """The one rule for a cell, from a file, a message or a frame. Missing is NaN."""
        # A format may declare NA or ? to be a category like any other.
        if is_missing(cell, self.missing) and cell not in self.categories:
            return math.nan
        if self.kind == "text":
            word = category(self.text(cell) or "")
            code = self._codes.get(word)
            code = self._codes.get(folded(word)) if code is None else code
            if code is None and self.spare:
                return float(len(self.categories) - self.spare + _bucket(word, self.spare))
            return UNSEEN if code is None else code
        if self.kind == "date":
            return self._seconds(cell)
        value = number(cell)
        if value is None and self.is_open:
            return float(_STAND_INS[_bucket(category(self.text(cell) or ""), len(_STAND_INS))])
        if self.kind == "boolean" and value not in (0, 1):
            value = TRUTH.get(category(cell))
        low, high = self.bounds
        if value is None:
            fault = "not true or false" if self.kind == "boolean" else "not a number"
        elif value < low or value > high:
            fault = "infinite" if math.isinf(value) else "too large"
        else:
            return value
        raise InputError(f"column {shown(self.name)}: {shown(cell)} is {fault}")

    def _seconds(self, cell: object) -> float:
        count = number(cell)
        try:
            if count is None or (isinstance(cell, str) and count < _LEAST_EPOCH):
                seconds = dates.clock_seconds(self.text(cell) or "", self.order)
            else:
                seconds = float(dates.in_seconds(np.array(count)))
        except dates.AmbiguousDate as doubt:
            raise InputError(f"column {shown(self.name)}: {doubt}") from None
        if seconds is None or not abs(seconds) < _YEAR_10000:
            raise InputError(f"column {shown(self.name)}: {shown(cell)} is not a date")
        return seconds

    def lost_words(self, values: Values) -> Mask:
        """Which values stand for a word that the first rows lacked, whose text is not kept."""
        if self.kind == "text":
            return np.asarray((values == UNSEEN) | (values >= len(self.categories) - self.spare))
        return np.isin(values, _STAND_INS) & self.is_open

    def text(self, cell: object) -> str | None:
        """A cell as it is embedded. A word such as NA is text like any other."""
        if isinstance(cell, list | tuple | dict | np.ndarray):
            raise InputError(f"column {shown(self.name)}: {shown(cell)} is not a single value")
        return None if labels.is_missing(cell) else labels.as_text(cell)


def _bucket(word: str, buckets: int) -> int:
    """As FeatureHasher has it, so that an exported pipeline can do the same."""
    if buckets == 1:
        return 0
    from sklearn.utils import murmurhash3_32  # slow to import, and seldom needed

    return abs(int(murmurhash3_32(word.lower().encode(errors="replace")))) % buckets


def check_width(width: int) -> None:
    if not width:
        raise InputError("there are no feature columns")
    if width > MAX_WIDTH:
        raise InputError(
            f"there are {width:,} features, and the limit is {MAX_WIDTH:,}; reduce them first, "
            "as TruncatedSVD does, or give raw text with `embed`"
        )


def is_missing(cell: object, marks: tuple[str, ...] = ()) -> bool:
    if isinstance(cell, str):
        text = cell.strip().lower()
        return text in MISSING or text in marks
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def number(cell: object) -> float | None:
    """The number in a cell, if it holds one. `true` is not a number."""
    if isinstance(cell, str):
        text = cell.strip().replace("−", "-")
        try:
            return None if "_" in text else float(text)
        except ValueError:
            # Python writes a missing number this way. In a text column it is a word like any other.
            return math.nan if text == "None" else None
    if isinstance(cell, bool) or not isinstance(cell, Real | Decimal):
        return None
    try:
        return float(cell)
    except OverflowError:
        return math.inf


def category(cell: object) -> str:
    text = normalize("NFC", labels.as_text(cell).strip())
    return text.lower() if text.lower() in TRUTH else text


def made_up_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]


def locate(wanted: Iterable[str], names: Sequence[object]) -> list[int | None]:
    """Where each wanted name is among `names`: as spelled, or else apart from case and spaces."""
    wanted = list(wanted)
    exact = {str(name): place for place, name in enumerate(names)}
    taken = set(wanted)
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        if str(name) not in taken:
            loose.setdefault(folded(name), []).append(place)
    places: list[int | None] = []
    for name in wanted:
        found = [exact[name]] if name in exact else loose.get(folded(name), [])
        if len(found) > 1:
            first, second = (shown(names[place]) for place in found[:2])
            raise InputError(f"both {first} and {second} could be column {shown(name)}; rename one")
        places.append(found[0] if found else None)
    return places


def require(wanted: Sequence[str], names: Sequence[object]) -> list[int]:
    """Like `locate`, but a name that is absent is an error, with a suggestion."""
    places = locate(wanted, names)
    absent = [name for name, place in zip(wanted, places, strict=True) if place is None]
    if not absent:
        return [place for place in places if place is not None]
    used = set(places)
    spare = {folded(name): name for place, name in enumerate(names) if place not in used}
    close = get_close_matches(folded(absent[0]), list(spare), n=1, cutoff=0.7)
    hint = f"did you mean {shown(spare[close[0]])}?" if close else f"it has {listed(names)}"
    others = f" (nor {listed(absent[1:])})" if absent[1:] else ""
    raise InputError(f"there is no column {shown(absent[0])}{others}; {hint}")
