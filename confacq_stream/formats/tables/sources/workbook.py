"""Excel workbooks. A formula counts as the value that was saved with it."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from confacq_stream._errors import InputError
from confacq_stream._text import listed, shown
from confacq_stream.features.columns import locate
from confacq_stream.features.labels import as_text
from confacq_stream.formats.tables.sources.table import Chunk, Table, Wanted, frame_of
from confacq_stream.formats.tables.sources.untidy.header import HEAD_LINES, Header, find_header
from confacq_stream.formats.tables.sources.untidy.numbers import beyond_doubt

Rows = dict[int, Sequence[Any]]  # those with content, by their number; an empty cell is ""

MAX_UNPACKED = 1_000_000_000  # bytes
_SMALL_GRID = 2_000_000  # cells
_ERROR_CELL = re.compile(rb"""\st=["']e["']""")
_COLUMN, _ROW = re.compile(rb' r="([A-Z]{1,3})[0-9]'), re.compile(rb' r="[A-Z]*([0-9]{1,7})')


def open_workbook(path: Path, request: Wanted) -> Table:
    sheets, hidden = _sheets(path, request.options.sheet)
    headers = {name: _header(rows, request) for name, rows in sheets.items()}
    merits = {name: (header.matches, name not in hidden) for name, header in headers.items()}
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"the table could be on any of {listed(best)}; choose with `sheet='NAME'`")
    header = headers[best[0]]
    below = {line: row for line, row in sheets[best[0]].items() if line > header.skipped}
    width = len(header.names)
    strays = [line for line, row in below.items() if _filled(row[width:])]
    notes = [f"cells to the right of the header are not read, as in row {at}" for at in strays[:1]]
    rows = {
        line: [None if cell == "" else cell for cell in row[:width]] + [None] * (width - len(row))
        for line, row in below.items()
        if _filled(row[:width])
    }
    as_written = locate([*request.roles, *request.options.text], header.names)
    for place in set(range(width)).difference(as_written):
        if any(isinstance(row[place], str) for row in rows.values()):
            for row in rows.values():
                row[place] = beyond_doubt(row[place])
    # A cell's own type says whether it is a number, so no text is lost by trying every column.
    chunk = Chunk(frame_of([*rows.values()], width, range(width)), np.array([*rows], np.int64))
    return Table(header.names, lambda _: iter([chunk]), header.named, True, unit="row", notes=notes)


def _header(rows: Rows, request: Wanted) -> Header:
    head = [list(map(as_text, rows.get(line, ()))) for line in range(1, HEAD_LINES + 1)]
    width = max(map(len, head))
    return find_header([cells + [""] * (width - len(cells)) for cells in head], request)


def _sheets(path: Path, wanted: str | None) -> tuple[dict[str, Rows], set[str]]:
    """The sheets that may hold the table, and the names of those that are hidden."""
    by_rows = is_zipfile(path) and _needs_reading_by_rows(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            shown_ = SheetVisibleEnum.Visible
            hidden = {sheet.name for sheet in book.sheets_metadata if sheet.visible != shown_}
            if wanted is not None and len(names) > 1:
                (place,) = locate([wanted], names)
                if place is None:
                    raise InputError(f"there is no sheet {shown(wanted)}; it has {listed(names)}")
                names = [names[place]]
            if by_rows:
                sheets = _by_rows(path, names)
            else:
                sheets = {
                    name: _rows(book.get_sheet_by_name(name).to_python(False)) for name in names
                }
    except CalamineError as error:
        raise InputError(f"it is not a workbook that can be opened: {error}") from None
    sheets = {name: rows for name, rows in sheets.items() if rows and min(rows) <= HEAD_LINES}
    if not sheets:
        raise InputError("it is empty")
    return sheets, hidden


def _needs_reading_by_rows(path: Path) -> bool:
    """Calamine is ten times as fast as openpyxl, but it makes a gap of an error such as #DIV/0!,
    and it fills the whole rectangle out to the farthest cell."""
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise InputError(f"it unpacks to over {MAX_UNPACKED // 10**9} GB; save it as CSV")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                letters = max(set(_COLUMN.findall(xml)), key=lambda s: (len(s), s), default=b"")
                width = sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))
                last = _ROW.match(xml, max(xml.rfind(b' r="', 0, xml.rfind(b"sheetData>")), 0))
                grid = width * int(last[1]) if last else 0
                if _ERROR_CELL.search(xml) or grid > max(_SMALL_GRID, len(xml)):
                    return True
    return False


def _by_rows(path: Path, names: list[str]) -> dict[str, Rows]:
    from openpyxl import load_workbook

    sheets = {}
    try:
        # It warns of every feature that it would lose if it were to save the file.
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            for sheet in (sheet for sheet in book.worksheets if sheet.title in names):
                sheet.reset_dimensions()
                rows = sheet.iter_rows(values_only=True)
                sheets[sheet.title] = _rows(list(map(_as_calamine, row)) for row in rows)
    except MemoryError:
        raise
    except Exception as error:  # it has no error of its own for a bad file
        raise InputError(f"it is not a workbook that can be opened: {error}") from None
    return sheets


def _as_calamine(cell: Any) -> Any:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date()
    return "" if cell is None else cell


def _rows(grid: Iterable[Sequence[Any]]) -> Rows:
    return {line: row for line, row in enumerate(grid, start=1) if row and _filled(row)}


def _filled(row: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)
