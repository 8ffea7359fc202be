"""What every format is turned into: named columns, read a chunk at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._arrays import Indices
from confacq_stream.formats.tables.cells import cell_text
from confacq_stream.formats.tables.options import TableOptions

CHUNK_CELLS = 4_000_000
CHUNK_ROWS = 65_536

# Asked before each chunk: the columns to parse as numbers. Any may still come back as text.
Numeric = Callable[[], Collection[int]]


@dataclass(frozen=True)
class Wanted:
    """What the reader is looking for, which helps to tell a header from a title."""

    options: TableOptions
    features: Sequence[str] = ()  # the training file's, once they are known
    time: str | None = None
    beside: Sequence[str] = ()  # the training file's embedded and probability columns
    again: bool = False  # the file will be opened once more, even if it is a pipe
    stored: Sequence[str] = ()  # the columns of a state that is resumed
    labelled: bool = False  # it is given for its labels, as training rows are
    answers: bool = False  # it is a sheet that has come back, so no column is read as a feature

    @property
    def id(self) -> str:
        return self.options.id_at or self.options.id or "id"

    @property
    def roles(self) -> list[str]:
        """The names of the columns that are not plain features."""
        options = self.options
        named = [*options.labels, options.id or "id", *options.ignore, *options.kept, *self.beside]
        return [*named, *filter(None, [self.time, options.id_at])]


@dataclass(frozen=True)
class Chunk:
    frame: pl.DataFrame  # a column for each of the table's names, in their order
    lines: Indices  # where each row starts in the file, from 1
    broken: list[tuple[int, str]] = field(default_factory=list)  # lines that are no row, and why
    payload: Callable[[int], Any] = lambda _: None
    respelled: dict[int, pl.Series] = field(default_factory=dict)  # with 1,5 written as 1.5
    not_samples: dict[int, str] = field(default_factory=dict)  # rows such as totals, and why
    part: str = ""  # which file of a folder


@dataclass(frozen=True)
class Table:
    """An open table. `chunks` can be called once."""

    names: list[str]
    chunks: Callable[[Numeric], Iterator[Chunk]]
    named: bool = True  # False if the names are made up: x0, x1...
    handwritten: bool = False  # cells may have stray spaces, and numbers a local spelling
    categorical: Collection[str] = ()  # the file itself says so
    unit: str = "line"
    sparse: bool = False  # a column that the file does not mention is all zeros
    notes: Sequence[str] = ()  # what the file holds and the table leaves out
    folder: Path = Path()  # where the paths in its cells start from


def chunk_rows(width: int) -> int:
    return min(CHUNK_ROWS, CHUNK_CELLS // max(width, 1) + 1)


def numbered(frames: Iterable[pl.DataFrame]) -> Iterator[Chunk]:
    """Chunks of a format that has rows but no lines."""
    first = 1
    for frame in frames:
        yield Chunk(frame, np.arange(first, first + frame.height))
        first += frame.height


def frame_of(rows: Sequence[Sequence[Any]], width: int, numeric: Collection[int]) -> pl.DataFrame:
    """Rows of Python values, as numbers where those are expected and found, or else as text."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pl.DataFrame({str(at): _series(each, at in numeric) for at, each in enumerate(columns)})


def _series(cells: Sequence[Any], numeric: bool) -> pl.Series:
    if numeric and {float, int, type(None)}.issuperset(map(type, cells)):
        with suppress(OverflowError):
            return pl.Series(np.array(cells, np.float64), nan_to_null=True)
    return pl.Series([None if cell is None else cell_text(cell) for cell in cells], dtype=pl.String)
