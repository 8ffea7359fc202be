"""A handwritten table's chunks made plain: spaces, numbers, and rows that are no samples."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.columns import RowError
from confacq_stream.formats.tables.cells import Causes
from confacq_stream.formats.tables.sources.table import Chunk, Table
from confacq_stream.formats.tables.sources.untidy.numbers import Spelling

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average):?", re.I)
REPEATED_HEADER = "it repeats the header"
_FOOT_ROWS = 5


def tidied(
    table: Table, numeric: list[int], mark: Spelling, keep_text: bool, prose: Collection[int]
) -> Iterator[Chunk]:
    """`keep_text` forgoes parsing numbers as the file is read, which would make 7 of 007.

    A sentence in one of the `prose` columns is no remark, even if the rest of its row is empty.
    """
    for chunk in table.chunks(lambda: () if keep_text or mark.points_may_group else set(numeric)):
        columns = [it.str.strip_chars() if it.dtype == pl.String else it for it in chunk.frame]
        frame = pl.DataFrame(columns)
        try:
            plain = zip(numeric, mark.plain([columns[place] for place in numeric]), strict=True)
        except RowError as error:
            raise InputError(f"{table.unit} {chunk.lines[error.row]}: {error.cause}") from None
        respelled = {place: cells for place, cells in plain if cells is not columns[place]}
        not_samples = _not_samples(table.names, columns, prose)
        yield replace(chunk, frame=frame, respelled=respelled, not_samples=not_samples)


def _not_samples(names: Sequence[str], columns: list[pl.Series], prose: Collection[int]) -> Causes:
    """Find totals, remarks and repeated headers. A first cell that recurs is taken as data."""
    named = [(name, cells) for name, cells in zip(names, columns, strict=True) if name]
    if len(named) < 2 or named[0][1].dtype != pl.String:
        return {}
    (title, first), *others = named
    causes = {
        row: REPEATED_HEADER
        for row in (first == title).arg_true()
        if all(cells[row] == name for name, cells in others)
    }
    for row in () if names.index(title) in prose else range(len(first))[-_FOOT_ROWS:]:
        text = first[row]
        if text is None or (first == text).sum() > 1:
            continue
        if _TOTAL.fullmatch(text):
            causes[row] = f"{shown(text)} seems to start a row of totals, not a sample"
        elif " " in text and all(cells[row] in (None, "") for _, cells in others):
            causes[row] = f"{shown(text)} seems to be a remark, not a sample"
    return causes
