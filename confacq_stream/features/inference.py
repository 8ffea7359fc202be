"""What the training rows say of each column: its kind, its scale, and whether it is a feature."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream._text import keyword, shown, some
from confacq_stream.features import dates
from confacq_stream.features.columns import (
    LARGEST,
    TRUTH,
    Column,
    RowError,
    category,
    is_missing,
    number,
)
from confacq_stream.features.counters import ENOUGH_TO_JUDGE, bookkeeping_role, is_named_as_id
from confacq_stream.features.frames import NamedCells, each
from confacq_stream.features.labels import as_text
from confacq_stream.features.pictures.cells import looks_like_picture
from confacq_stream.features.spellings import described, respellings

MAX_CATEGORIES = 256
RARE = "(rare)"  # the last of them, which all but the commonest share
# With no training rows, a pipe or a topic takes its columns from this many samples.
FIRST_ROWS = 1000
# Among those, what is seen in a smaller share of the rows is taken for a sender's mistake.
STRAY_SHARE = 0.02
_SPARE_CATEGORIES = 16  # two late categories then share a coordinate one time in 16

# A number with a currency, a unit or grouped digits: not readable, but no category either.
_DRESSED_NUMBER = re.compile(
    r"[-+(<>~]?[$€£¥]? ?-?\d[\d.,'’\s]*"
    r"(e[-+]?\d+|[-%$€£¥)]|\s\S{1,4}|[kcm]?m|[km]?g|m?s|lbs?|°[CF]?|(?<=[.,]\d)\d*[a-z]{1,3})?"
)
_TIMESTAMP = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3})[-/. ]\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d?-[a-z]{3}-\d\d)"
    r"([T ,].*)?"
    r"|\d\d?:\d\d:\d\d.*",
    re.I,
)
_LIST = re.compile(r"\[\s*([-+.\de]+[,\s]+){2}.*\]", re.S)


class NotAFeature(InputError):
    """The user must say what this column is for."""


@dataclass(frozen=True)
class Hints:
    """What is known of the columns besides their cells."""

    features: Collection[str] = ()  # features, even if they look like ids or times
    stored: Sequence[Column] = ()  # of a state that is resumed, which keeps what it decided
    date_order: dates.Order | None = None
    stream: bool = False  # these are a stream's first rows, and others may bring new categories
    reads_starts: bool = False  # the state is of a release that embedded only a text's start


def read_cells(column: Column, cells: NDArray[Any]) -> Floats:
    """A column's values. Arrays of plain numbers pass unchecked."""
    if column.kind in ("number", "probability") and cells.dtype.kind in "fiu":
        return cells.astype(np.float64)
    text_value = cache(column.value)

    def value(cell: object) -> float:
        return text_value(cell) if isinstance(cell, str) else column.value(cell)

    return np.array(each(value, cells.tolist()), np.float64)


def fit_columns(
    columns: Sequence[NamedCells],
    standardise: bool,
    text: Collection[str],
    missing: Iterable[str],
    embed: Collection[str],
    image: Collection[str],
    ids: bool,
    hints: Hints,
) -> tuple[list[Column], list[str]]:
    """The columns and the notes on them. `ids` says that the caller has a setting for an id."""
    marks = tuple(mark.strip().lower() for mark in missing)
    fitted, refusals, notes, roles = [], {}, _Notes(), {}
    stored = {column.name: column for column in hints.stored}
    for name, cells, categorical, declared in columns:
        if name not in {*image, *text, *stored, *hints.features} and _holds_pictures(cells):
            refusals[name] = (
                f"column {shown(name)} holds images or their paths: use them "
                f"({keyword('image', [name])}) or leave it out ({keyword('ignore', [name])})"
            )
            continue
        if name in embed or name in image:
            # A stream's first rows are not kept, so nothing else tells that it may be empty.
            gaps = hints.stream and any(isinstance(c, str | None) and not c for c in cells)
            fitted.append(Column(name, "embedded", has_gaps=gaps, is_image=name in image))
            continue
        blank = Column(name, "text" if categorical or name in text else "number", missing=marks)
        blank = replace(blank, order=hints.date_order)
        if declared:
            blank = replace(blank, categories=tuple({cell for cell in cells if cell is not None}))
        before = stored.get(name)
        try:
            column, values = _fit_column(blank, cells, standardise, ids, before)
        except NotAFeature as refusal:
            refusals[name] = str(refusal)
            continue
        notes.add(column, values)
        if before:
            column = replace(column, is_open=column.is_open and before.is_open)
        may_go = name not in hints.features and (before is None or before.unused)
        if may_go and column.kind == "number" and (role := bookkeeping_role(name, values)):
            roles[name] = role
        else:
            _check_reach(column, values)
        has_room = before.spare == _SPARE_CATEGORIES if before else hints.stream
        column = column if column.kind == "date" else replace(column, order=None)
        fitted.append(_with_room(column) if has_room and column.kind == "text" else column)
    if refusals:
        at_once = f". To leave them all out, add {keyword('ignore', list(refusals))}"
        raise InputError("; ".join(list(refusals.values())[:10]) + at_once * (len(refusals) > 1))
    if len(roles) == len(fitted):  # keep them all, or no feature would be left
        roles = {}
    # The largest scale makes sure that no row is refused for a value in an unused column.
    fitted = [replace(c, unused=True, scale=LARGEST) if c.name in roles else c for c in fitted]
    left_out = [
        f"column {shown(name)} looks like {role}, so it is left out, except from a model of your "
        f"own; {keyword('feature', [name])} uses it"
        for name, role in roles.items()
    ]
    return fitted, notes.lines() + left_out[:10]


def _holds_pictures(cells: NDArray[Any]) -> bool:
    """A few names that come again and again, as of icons, are categories."""
    first = [cell for cell in cells[:200] if cell is not None] if cells.dtype.kind in "OUS" else []
    found = {
        cell if isinstance(cell, str) else id(cell) for cell in filter(looks_like_picture, first)
    }
    return 2 * len(found) > len(first)


def _with_room(column: Column) -> Column:
    spare = (f"(late {number})" for number in range(_SPARE_CATEGORIES))
    named = column.categories[: len(column.categories) - column.spare]
    return replace(column, categories=(*named, *spare), spare=_SPARE_CATEGORIES)


def _check_reach(column: Column, values: Floats) -> None:
    """Refuse values too far out. A huge cell moves the centre, so blame it and not the rest."""
    low, high = column.bounds
    if ((values < low) | (values > high)).any():
        row = int(np.nanargmax(np.abs(values)))
        cause = f"{values[row]:g} is too large unless it is scaled ({keyword('scale', 'standard')})"
        raise RowError(row, f"column {shown(column.name)}: {cause}")


def _fit_column(
    column: Column, cells: NDArray[Any], standardise: bool, ids: bool, stored: Column | None
) -> tuple[Column, Floats]:
    """A column fitted to its training cells, and their values. The cells decide its kind,
    unless it comes as `text`."""
    if column.kind == "text" or cells.dtype.kind not in "fiu":
        column = _classify(column, cells, ids, stored)
    marks: list[float] = []
    if column.kind == "number":
        marks = [mark for mark in map(number, column.missing) if mark is not None and mark == mark]
        words = tuple(mark for mark in column.missing if number(mark) not in marks)
        column = replace(column, missing=words)
    # The scale is not known yet, so read the cells without a limit on their size.
    unbounded = replace(column, scale=LARGEST)
    values = read_cells(unbounded, cells)
    for row in np.flatnonzero(np.abs(values) > LARGEST)[:1]:
        try:
            unbounded.value(values[row])
        except InputError as error:
            raise RowError(int(row), str(error)) from None
    if marks:
        column = replace(column, gap_numbers=_gap_numbers(marks, values))
        values = np.where(np.isin(values, column.gap_numbers), np.nan, values)
    gaps = np.isnan(values)
    known = values[~gaps]
    column = replace(column, has_gaps=bool(gaps.any()))
    if not len(known):
        return replace(column, is_open=True), values
    if column.kind == "date":
        cycles = dates.varying_cycles(known)
        return replace(
            column, fill=float(np.median(known)), cycles=cycles, unused=not cycles
        ), values
    if column.kind == "number":
        fill = float(np.median(known))
    else:
        fill = float(np.bincount(known.astype(np.int64))[: -column.spare or None].argmax())
    if column.kind == "text":
        return replace(column, fill=fill), values
    filled = np.where(gaps, fill, values)
    centre, spread = float(filled.mean()), float(filled.std())
    # A constant column's spread is rounding noise, which scaling would blow up.
    varies = spread > max(1e-14 * abs(centre), 1 / LARGEST)
    scale = spread if standardise and varies else 1.0
    return replace(column, fill=fill, centre=centre, scale=scale), values


def _gap_numbers(marks: list[float], values: Floats) -> tuple[float, ...]:
    """The marks that mean a gap here. One with real values on both sides is a real value too."""
    real = values[~np.isin(values, marks)]
    return tuple(mark for mark in marks if not ((real < mark).any() and (real > mark).any()))


def _classify(column: Column, cells: NDArray[Any], ids: bool, stored: Column | None) -> Column:
    is_text = column.kind == "text"
    counts: Counter[str] = Counter()
    for cell, count in Counter(as_text(cell) for cell in cells if cell is not None).items():
        if not is_missing(cell, column.missing) or cell in column.categories:
            counts[category(cell)] += count
    if not counts or (not is_text and all(number(word) is not None for word in counts)):
        return replace(column, kind="number")
    if not is_text:
        if counts.keys() <= {*TRUTH, "0", "1"}:
            return replace(column, kind="boolean")
        if _mostly(_TIMESTAMP.fullmatch, counts):
            return _as_dates(column, counts, ids, stored)
        _check_categorical(column, cells, counts, ids)
        respelled = respellings(counts, set(stored.categories if stored else ()) & counts.keys())
        column = replace(column, spellings=tuple(respelled.items()))
        counts = Counter({word: count for word, count in counts.items() if word not in respelled})
    if len(counts) > MAX_CATEGORIES:
        common = sorted(counts, key=lambda word: (-counts[word], word))[: MAX_CATEGORIES - 1]
        return replace(column, kind="text", categories=(*sorted(common), RARE), spare=1)
    return replace(column, kind="text", categories=tuple(sorted(counts)))


def _mostly(test: Callable[[str], object], counts: Counter[str]) -> bool:
    """True of half the cells, or else of most of the distinct ones."""
    passed = [count for word, count in counts.items() if test(word)]
    return 2 * sum(passed) >= counts.total() or 2 * len(passed) > len(counts)


def _as_dates(column: Column, counts: Counter[str], is_file: bool, stored: Column | None) -> Column:
    name, before = column.name, stored.order if stored else None
    order = column.order or dates.order_of(counts) or before
    try:
        if _mostly(lambda word: dates.clock_seconds(word, order) is not None, counts):
            return replace(column, kind="date", order=order)
    except dates.AmbiguousDate as doubt:
        in_python = "its dates may have the day or the month first; parse them, as pandas can"
        raise NotAFeature(f"column {shown(name)}: {doubt if is_file else in_python}") from None
    raise NotAFeature(
        f"column {shown(name)} looks like dates, but in no form that is known: leave it out "
        f"({keyword('ignore', [name])}) or take it as categories ({keyword('text', [name])})"
    )


def _check_categorical(
    column: Column, cells: NDArray[Any], counts: Counter[str], ids: bool
) -> None:
    name, mostly = column.name, partial(_mostly, counts=counts)
    ignore = f"leave it out ({keyword('ignore', [name])})"
    encode = f"or take it as categories ({keyword('text', [name])})"
    if mostly(_LIST.fullmatch):
        raise NotAFeature(
            f"column {shown(name)} holds lists as text, or of unequal lengths: "
            f"give each number a column, or {ignore}"
        )
    # "None" reads as a missing number, but must not make a column of words look numeric.
    if mostly(lambda word: word != "None" and _is_numeric(word)):
        row = next(
            row
            for row, cell in enumerate(cells)
            if not is_missing(cell, column.missing) and number(cell) is None
        )
        raise RowError(
            row,
            f"column {shown(name)} seems to hold numbers, but {shown(cells[row])} is not one: "
            f"correct it, declare such cells missing "
            f"({keyword('missing', ['TEXT'])}), {ignore} {encode}",
        )
    enough, distinct = counts.total() >= ENOUGH_TO_JUDGE, len(counts) / counts.total()
    if distinct > 0.5 and mostly(lambda word: word.count(" ") >= (2 if enough else 4)):
        raise NotAFeature(
            f"column {shown(name)} looks like free text: embed it ({keyword('embed', [name])}), "
            f"keep it for people to read ({keyword('keep', [name])}) or {ignore}"
        )
    if distinct > 0.9 and (enough or is_named_as_id(name)):
        as_id = f"use it as one ({keyword('id', name)}), " * ids
        raise NotAFeature(f"column {shown(name)} looks like an id: {as_id}{ignore} {encode}")


def _is_numeric(word: str) -> bool:
    return number(word) is not None or bool(_DRESSED_NUMBER.fullmatch(word[:80]))


def _is_free_text(column: Column, rows: int) -> bool:
    words = column.categories
    return 2 * len(words) > rows and 2 * sum(word.count(" ") >= 2 for word in words) > len(words)


class _Notes:
    """What was encoded and filled, and what looks wrong."""

    def __init__(self) -> None:
        self._encoded: list[str] = []
        self._dates: list[str] = []
        self._filled: list[str] = []
        self._empty: list[str] = []
        self._doubts: list[str] = []

    def add(self, column: Column, values: Floats) -> None:
        name, gaps = shown(column.name), int(np.isnan(values).sum())
        if column.kind == "text":
            self._encoded.append(f"{name} ({len(column.categories)})")
        if column.spare:
            self._doubts.append(
                f"column {name} has over {MAX_CATEGORIES} categories, so the rarer ones count as "
                f"one; if it is free text, embed it ({keyword('embed', [column.name])})"
            )
        if column.kind == "date":
            self._dates.append(f"{name} ({', '.join(column.cycles) or 'nothing, as none varies'})")
        if column.spellings:
            spellings = described(dict(column.spellings))
            self._doubts.append(f"column {name} has spellings of one category: {spellings}")
        if gaps == len(values):
            self._empty.append(name)
        elif gaps:
            self._filled.append(f"{name} ({gaps:,})")
        if _is_free_text(column, len(values)):
            self._doubts.append(
                f"column {name} looks like free text, and as categories few rows are alike: "
                f"embed it ({keyword('embed', [column.name])})"
            )

    def lines(self) -> list[str]:
        sections = {
            "text columns encoded (categories)": self._encoded,
            "dates encoded (by)": self._dates,
            "missing training values filled with the median or the commonest text (cells)": (
                self._filled
            ),
            "columns with no value yet": self._empty,
        }
        lines = [f"{title}: {some(names)}" for title, names in sections.items() if names]
        return lines + self._doubts[:10]
