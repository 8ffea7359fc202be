"""Which rows of a pool or a log set its columns and their scale, at a cold start."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from confacq_stream._arrays import Indices, Mask
from confacq_stream.features.columns import is_missing, number
from confacq_stream.features.inference import MAX_CATEGORIES, STRAY_SHARE
from confacq_stream.formats.tables.cells import as_numbers, as_texts

_ROWS_HELD, _CELLS_HELD = 50_000, 4_000_000  # past either, rows are thinned to bound the memory
_WILD = 1000  # a number this many times the usual range away would spoil the column's scale


def telling_rows(columns: Sequence[pl.Series], good: Indices, rows_before: int) -> Indices:
    """Thin a chunk's `good` rows, more so later in the file, but keep one of each category."""
    step = 1 + rows_before // min(_ROWS_HELD, _CELLS_HELD // len(columns))
    if step == 1:
        return good
    kept = np.zeros(len(good), np.bool_)
    kept[::step] = True
    may_be_new = (cells for cells in columns if cells.has_nulls() or not cells.dtype.is_numeric())
    for cells in (column[good] for column in may_be_new):
        if cells.dtype.is_numeric():
            kept[cells.is_not_null().arg_max() or 0] = True
        elif not cells.dtype.is_nested():
            kept[cells.arg_unique()[: MAX_CATEGORIES + 1].to_numpy()] = True
    return good[kept]


def stray_rows(parts: Sequence[pl.Series], marks: Sequence[str]) -> Mask:
    """The few cells in a column of numbers that are words, or so far out as to spoil its scale."""
    if any(part.dtype.is_nested() for part in parts):
        return np.zeros(sum(map(len, parts)), np.bool_)
    values = pl.concat(map(as_numbers, parts)).to_numpy()
    strays: Mask = np.isinf(values)
    known = values[np.isfinite(values)]
    if not len(known):
        return strays
    low, high = np.quantile(known, [0.005, 0.995])
    if reach := _WILD * (high - low):
        strays |= (values < low - reach) | (values > high + reach)
    if any(not part.dtype.is_numeric() for part in parts):
        texts, gaps = pl.concat(map(as_texts, parts)), tuple(mark.lower() for mark in marks)
        unread = texts.filter(np.isnan(values)).unique()
        words = [cell for cell in unread if not is_missing(cell, gaps) and number(cell) is None]
        are_words = texts.is_in(words).fill_null(False).to_numpy()
        if are_words.sum() <= STRAY_SHARE * len(known):
            strays |= are_words
    return strays
