"""Excel workbooks. A formula counts as the value that was saved with it."""

import re
from collections.abc import Sequence
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import IO, Any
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
_SMALL_GRID, _LARGEST_GRID = 2_000_000, 50_000_000  # cells; calamine takes 32 bytes for each
_SHEET_FILE = re.compile(r"xl/worksheets/[^/]+\.xml")
_ERROR_TYPE = re.compile(rb"""\st=["']e["']""")
_ADDRESS = re.compile(rb' r="([A-Z]{0,3})([0-9]{1,7})"')  # a row's has no letters
_COLUMN = re.compile(rb' r="([A-Z]{1,3})[0-9]')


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
    file, lines = _prepared(path)
    try:
        with file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            visible = SheetVisibleEnum.Visible
            hidden = {sheet.name for sheet in book.sheets_metadata if sheet.visible != visible}
            if wanted is not None and len(names) > 1:
                (place,) = locate([wanted], names)
                if place is None:
                    raise InputError(f"there is no sheet {shown(wanted)}; it has {listed(names)}")
                names = [names[place]]
            sheets: dict[str, Rows] = {}
            for name in names:
                rows = zip(lines, book.get_sheet_by_name(name).to_python(False), strict=False)
                sheets[name] = {line: row for line, row in rows if _filled(row)}
    except CalamineError as error:
        raise InputError(f"it is not a workbook that can be opened: {error}") from None
    sheets = {name: rows for name, rows in sheets.items() if rows and min(rows) <= HEAD_LINES}
    if not sheets:
        raise InputError("it is empty")
    return sheets, hidden


def _prepared(path: Path) -> tuple[IO[bytes], Sequence[int]]:
    """The workbook for calamine to read, and the number that the user sees for each of its rows.

    Calamine reads an error such as #DIV/0! as an empty cell, and fills the whole rectangle out to
    the farthest cell. Where either matters, it gets a copy in which errors are text and the unused
    rows and columns are closed up.
    """
    lines: Sequence[int] = range(1, 2**31)
    if not is_zipfile(path):
        return path.open("rb"), lines
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise InputError(f"it unpacks to over {MAX_UNPACKED // 10**9} GB; save it as CSV")
        sheets = {it: archive.read(it) for it in archive.namelist() if _SHEET_FILE.fullmatch(it)}
        if any(_is_mostly_empty(xml, _SMALL_GRID) for xml in sheets.values()):
            sheets, lines = _closed_up(sheets)
            if any(_is_mostly_empty(xml, _LARGEST_GRID) for xml in sheets.values()):
                raise InputError("its cells are scattered too widely to read; save it as CSV")
        elif not any(map(_ERROR_TYPE.search, sheets.values())):
            return path.open("rb"), lines
        with ZipFile(content := BytesIO(), "w") as copy:
            for name in dict.fromkeys(archive.namelist()):
                xml = sheets.get(name)
                copy.writestr(
                    name, _ERROR_TYPE.sub(b' t="str"', xml) if xml else archive.read(name)
                )
    content.seek(0)
    return content, lines


def _is_mostly_empty(xml: bytes, cells: int) -> bool:
    """Whether the rectangle around a sheet has over so many cells, and more than it has bytes."""
    letters = max(set(_COLUMN.findall(xml)), key=_column_order, default=b"")
    width = sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))
    last = _ADDRESS.match(xml, max(xml.rfind(b' r="', 0, xml.rfind(b"sheetData>")), 0))
    return last is not None and width * int(last[2]) > max(cells, len(xml))


def _closed_up(sheets: dict[str, bytes]) -> tuple[dict[str, bytes], list[int]]:
    """Without the rows and columns that no sheet uses, and with the numbers of the rows left."""
    from xlsxwriter.utility import xl_col_to_name  # slow to import

    used = [address for xml in sheets.values() for address in _ADDRESS.findall(xml)]
    lines = sorted({int(line) for _, line in used})
    letters = sorted({column for column, _ in used if column}, key=_column_order)
    rows = dict(zip(lines, count(1)))
    columns = {column: xl_col_to_name(at).encode() for at, column in enumerate(letters)}

    def moved(cell: re.Match[bytes]) -> bytes:
        return b' r="%s%d"' % (columns.get(cell[1], b""), rows[int(cell[2])])

    return {name: _ADDRESS.sub(moved, xml) for name, xml in sheets.items()}, lines


def _column_order(letters: bytes) -> tuple[int, bytes]:
    return len(letters), letters


def _filled(row: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)
