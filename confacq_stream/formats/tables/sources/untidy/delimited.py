"""CSV and its kin.

Polars parses the cells, but it pads a short row and gives up on a long one. So lines are counted
and checked here first, and the few irregular ones are mended or set aside by the `csv` module.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, tee
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._arrays import Indices, Mask
from confacq_stream.formats.tables.sources.table import Chunk, Numeric, Table, Wanted
from confacq_stream.formats.tables.sources.text import MAX_LINE
from confacq_stream.formats.tables.sources.untidy.header import HEAD_LINES, Header, find_header

# In order of preference: a comma may also be a decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
# Past this many lines, an open quote is a mistake rather than a cell with line breaks.
MAX_ROW_LINES = 1000


def open_delimited(first: str, rest: Iterator[str], request: Wanted) -> Table:
    head = first.split("\n", HEAD_LINES)[:HEAD_LINES]
    given = request.options.separator
    headers = {mark: _header(head, mark, request) for mark in ([given] if given else SEPARATORS)}
    if not (given or request.options.embed) and all(
        len(header.names) == 1 for header in headers.values()
    ):
        spaced = _header(head, " ", request)
        if spaced.matches > headers[","].matches or spaced.support > 1:
            headers[" "] = spaced
    merits = {mark: (it.matches, len(it.names) > 1, it.support) for mark, it in headers.items()}
    separator = max(merits, key=merits.__getitem__)
    header = headers[separator]
    blocks: Iterable[str] = chain([first.split("\n", header.skipped)[-1]], rest)
    blocks = map(_single_spaced, blocks) if separator == " " else blocks
    lines = DataLines(blocks, header.skipped + 1, Dialect(len(header.names), separator))
    return Table(header.names, lines.chunks, header.named, handwritten=True)


def _header(head: list[str], separator: str, request: Wanted) -> Header:
    lines = [f"{_single_spaced(line) if separator == ' ' else line}\n" for line in head]
    layout = Dialect(0, separator)
    rows: list[list[str]] = []  # a row stands at its first line
    ends = {}
    while (line := len(rows)) < len(lines):
        try:
            cells, taken = layout.mend(lines[line : line + MAX_ROW_LINES])
        except csv.Error:
            cells, taken = [head[line][:100]], 1
        rows += [cells] + [[]] * (taken - 1)
        ends[line + 1] = line + taken
    if not any(cell.strip() for cells in rows for cell in cells):
        rows = [[line] for line in head]
    header = find_header(rows, request)
    return replace(header, skipped=ends[header.skipped]) if header.named else header


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


@dataclass(frozen=True)
class Dialect:
    width: int  # 0 until the header is found
    separator: str

    @cached_property
    def blanks(self) -> bytes:
        return f'{self.separator}" \t\n'.encode()

    def reader(self, lines: Iterable[str], strict: bool) -> Any:
        spaces = self.separator != " "
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=spaces, strict=strict)

    def regular(self, data: bytes, starts: Indices) -> Mask:
        """The lines that are one row of the right width, plainly quoted, and not blank."""
        characters = np.frombuffer(data, np.uint8)
        widths = np.add.reduceat(characters == ord(self.separator), starts[:-1], dtype=np.int32) + 1
        # A blank row has nothing but separators, spaces and quotes, so it starts with one of them.
        blanks = self.blanks
        maybe_blank = np.isin(characters[starts[:-1]], list(blanks))
        if b'"' not in data and not maybe_blank.any():
            return np.asarray(widths == self.width)
        lines = pl.Series([data[:-1].decode()]).str.split("\n").explode()
        regular = lines.str.strip_chars(blanks.decode()) != ""
        if b'"' in data:
            mark, quoted = rf"\x{ord(self.separator):02x}", '"[^"]*"'
            cell = f'(?:(?:{quoted})+|[^"{mark}]*)'
            regular &= lines.str.contains(f"^{cell}(?:{mark}{cell})*$")
            bare = lines.str.replace_all(quoted, "")
            widths = bare.str.count_matches(self.separator, literal=True).to_numpy() + 1
        return np.asarray(regular.to_numpy() & (widths == self.width))

    def mend(self, lines: Iterable[str]) -> tuple[list[str], int]:
        """The cells of the row that starts these lines, and how many lines it takes.

        If they do not make one row together, the first line stands alone, so that a stray quote
        costs its neighbours nothing.
        """
        lines, again = tee(lines)
        first = next(lines)
        reader = self.reader(chain([first], lines), strict=True)
        try:
            cells = self._fitted(next(reader, []))
            if reader.line_num > 1 and self._are_rows(list(islice(again, reader.line_num))):
                return self._split(first), 1
            if self.width in (0, len(cells)) or reader.line_num == 1:
                return cells, reader.line_num
        except csv.Error:
            pass
        # Spaces after a closing quote are harmless, but a quote that never closes is not.
        cells = next(self.reader([first], strict=False))
        if not cells[-1].endswith("\n"):
            return self._fitted(cells), 1
        if self.separator == "\t" and self._are_rows([first]):
            return self._split(first), 1
        raise csv.Error("a quote is never closed")

    def plain(self, cells: list[str]) -> bytes:
        quoted = ('"' + cell.strip().replace('"', '""') + '"' for cell in cells)
        return f"{self.separator.join(quoted)}\n".encode()

    def parse(self, data: bytes, numeric: Collection[int]) -> pl.DataFrame:
        schema = {str(at): pl.Float64 if at in numeric else pl.String for at in range(self.width)}
        if not data:
            return pl.DataFrame(schema=schema)
        try:
            return pl.read_csv(
                b"\n" + data,  # or a first cell that starts like a zip file is taken for one
                skip_lines=1,
                has_header=False,
                schema=schema,
                separator=self.separator,
            )
        except pl.exceptions.ComputeError:
            if not numeric:
                raise
            return self.parse(data, ())

    def _split(self, line: str) -> list[str]:
        return line.removesuffix("\n").split(self.separator)

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether each line is a row by itself, if quotes are taken as text.

        Tab-separated files are often written with no quoting, and real text seldom holds tabs.
        It does hold commas, so there the lines must also start alike, as numbered ids do.
        """
        rows = [self._split(line) for line in lines if line.strip()]
        if self.width < 2 or any(len(row) != self.width for row in rows):
            return False
        starts = {re.sub(r"\d+", "0", row[0]) for row in rows}
        return self.separator == "\t" or (len(rows) > 1 == len(starts) and "0" in starts.pop())

    def _fitted(self, cells: list[str]) -> list[str]:
        """Without the empty cells that trailing separators add."""
        spare = self.width and not any(map(str.strip, cells[self.width :]))
        return cells[: self.width] if spare else cells


class DataLines:
    """The lines of a file that hold its rows, from line `first` on."""

    def __init__(self, blocks: Iterable[str], first: int, layout: Dialect) -> None:
        self._blocks, self._line, self._layout, self._held = blocks, first, layout, b""

    def chunks(self, numeric: Numeric) -> Iterator[Chunk]:
        for block in filter(None, self._blocks):
            line, chunk = self._line, self._chunk(self._held + block.encode(), numeric(), False)
            yield from [chunk] * (self._line > line)
        if self._held:
            yield self._chunk(self._held, numeric(), last=True)

    def _chunk(self, data: bytes, numeric: Collection[int], last: bool) -> Chunk:
        layout = self._layout
        starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
        kept = layout.regular(data, starts)
        end = len(kept)
        regular_rows, broken, done = [], [], 0
        for line in np.flatnonzero(~kept).tolist():
            if line < done:
                continue
            stop, text = min(line + MAX_ROW_LINES, end), data[starts[line] : starts[line + 1]]
            quoted = b'"' in text
            if quoted and stop == end and not last and len(data) - starts[line] < MAX_LINE:
                end = line  # the row may go on in the next block
                break
            regular_rows.append(data[starts[done] : starts[line]])
            done = line + 1
            if not quoted and not text.strip(layout.blanks):
                continue
            try:
                following = (data[starts[at] : starts[at + 1]].decode() for at in range(line, stop))
                cells, taken = layout.mend(following)
            except csv.Error as error:
                broken.append((self._line + line, str(error)))
                continue
            done = line + taken
            kept[line:done] = False
            if not any(map(str.strip, cells)):
                continue
            if len(cells) == layout.width:
                kept[line] = True
                regular_rows.append(layout.plain(cells))
            else:
                cause = f"expected {layout.width:,} cells but found {len(cells):,}"
                broken.append((self._line + line, cause))
        regular_rows.append(data[starts[done] : starts[end]])
        lines = self._line + np.flatnonzero(kept[:end])
        self._line += end
        self._held = data[starts[end] :]
        return Chunk(layout.parse(b"".join(regular_rows), numeric), lines, broken)
