"""Whole columns of a chunk, read as values, times and text.

Polars does the plain cases. Whatever it cannot read goes to the rule for a single cell, once for
each distinct cell, so a file and a message cannot disagree.
"""

import json
import math
from collections.abc import Callable
from datetime import UTC
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features import dates
from confacq_stream.features.columns import Column, is_missing, number
from confacq_stream.features.labels import as_text

Causes = dict[int, str]  # what is wrong with a row, by its position
_YEAR_10000 = 253_402_300_800
_FIRST_DATE, _LAST_DATE = 19_820_101, 20_640_101  # as seconds, these would be ten days in 1970
_PLAIN_TIME = r"^(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?)(?:Z|\+00:00)?$"


def cell_text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        if len(cell) == 16 and not text.isprintable():  # Polars gives a UUID as its bytes
            return str(UUID(bytes=cell))
        try:
            return cell.decode()
        except UnicodeDecodeError:
            return cell.hex()
    return as_text(cell)


def as_texts(cells: pl.Series) -> pl.Series:
    """The column as `cell_text` spells it."""
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null) or cells.dtype.is_integer():
        return cells.cast(pl.String)
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    texts = [None if cell is None else cell_text(cell) for cell in cells.to_list()]
    return pl.Series(cells.name, texts, pl.String)


def as_numbers(cells: pl.Series) -> pl.Series:
    """The cells that are plainly numbers, and null for the rest."""
    if cells.dtype == pl.Float64:
        return cells
    plain = cells.dtype.is_float() or cells.dtype.is_integer()
    return (cells if plain else as_texts(cells)).cast(pl.Float64, strict=False)


def read_column(column: Column, cells: pl.Series, causes: Causes) -> pl.Series:
    if column.kind in ("number", "probability"):
        values = as_numbers(cells)
        if values.null_count() == cells.null_count():
            return values
    else:
        values = pl.Series(cells.name, dtype=pl.Float64).extend_constant(None, len(cells))
    return _complete(values, as_texts(cells), column.value, causes)


def date_order(cells: pl.Series) -> dates.Order | None:
    if cells.dtype != pl.String:
        return None
    return dates.order_of(cells.str.extract(dates.EITHER_ORDER, 0).drop_nulls().unique())


def read_times(cells: pl.Series, causes: Causes, order: dates.Order | None = None) -> Floats:
    """Seconds since 1970 UTC. A time with no zone is UTC."""
    if cells.dtype in (pl.Datetime, pl.Date):
        seconds = cells.dt.epoch("us").to_numpy() / 1e6
    else:
        numbers = as_numbers(cells)
        counts = numbers.to_numpy(writable=True)
        seconds = dates.in_seconds(counts)
        if (dated := (counts >= _FIRST_DATE) & (counts < _LAST_DATE)).sum() == numbers.count() > 0:
            days = numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
            if days.count() == dated.sum():
                seconds = days.dt.epoch("s").cast(pl.Float64).to_numpy()
        if numbers.has_nulls():
            texts = as_texts(cells)
            plain = texts.str.extract(_PLAIN_TIME).str.replace(" ", "T", literal=True)
            moments = plain.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
            known = pl.Series(seconds, nan_to_null=True).fill_null(moments.dt.epoch("us") / 1e6)
            seconds = _complete(known, texts, partial(_seconds, order), causes).to_numpy()
    for row in np.flatnonzero(~(np.abs(seconds) < _YEAR_10000)).tolist():
        causes.setdefault(row, "it has no time" if math.isnan(seconds[row]) else "impossible time")
    return np.array(seconds, np.float64)


def as_written(cells: pl.Series, is_text: bool) -> list[Any]:
    """A column for a JSON message, when no training file says what it holds.

    Numbers go as numbers, unless that would change how they read as text, as it would for 007.
    """
    numbers = as_numbers(cells)
    if cells.dtype in (pl.Boolean, pl.Enum):  # an Enum's words are declared, so none marks a gap
        return cells.to_list()
    if cells.dtype == pl.String:
        is_text = is_text or bool(cells.str.contains(r"^[-+]?0[0-9]|^[-+]?[0-9]{16,}$").any())
    if not is_text and numbers.null_count() == cells.null_count() and numbers.is_finite().all():
        whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
        return (numbers.cast(pl.Int64) if whole else numbers).to_list()
    texts = [None if is_missing(cell) else cell for cell in as_texts(cells).to_list()]
    if is_text or 2 * numbers.count() < sum(text is not None for text in texts):
        return texts
    return [n if (n := number(text)) is not None and math.isfinite(n) else text for text in texts]


def _seconds(order: dates.Order | None, text: str) -> float:
    if is_missing(text):
        return math.nan
    if (moment := dates.moment_in(text, order)) is None:
        raise InputError(
            f"{shown(text)} is not a time: write ISO dates such as 2024-01-31T09:30:00Z, "
            "or seconds or milliseconds since 1970"
        )
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _complete(
    values: pl.Series, texts: pl.Series, rule: Callable[[str], float], causes: Causes
) -> pl.Series:
    """`values`, with the rule's reading of the text wherever one is null."""
    rows = (values.is_null() & texts.is_not_null()).arg_true()
    if not len(rows):
        return values
    unread = texts.gather(rows)
    distinct = unread.unique().to_list()
    readings, faults = [], {}
    for text in distinct:
        try:
            readings.append(rule(text))
        except InputError as error:
            readings.append(math.nan)
            faults[text] = str(error)
    if faults:
        for row in rows.filter(unread.is_in(list(faults))).to_list():
            causes.setdefault(row, faults[texts[row]])
    read = unread.replace_strict(distinct, readings, return_dtype=pl.Float64)
    return values.clone().scatter(rows, read)
