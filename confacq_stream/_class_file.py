"""The file that `classes` may name: a class on each line, or a table with descriptions.

The settings call this, and the table readers import the settings, so it cannot use those readers.
"""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from confacq_stream._errors import InputError
from confacq_stream._text import folded, shown

_TABLES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl", ".json"}
_FILE_ENDINGS = {*_TABLES, ".txt", ".text", ".lst", ".list", ".names", ".md", ".yaml", ".yml"}
_SEPARATORS = "\t;|,"

Rows = list[list[str]]


def with_files_read(classes: Any) -> Any:
    """`classes` as given, with a file's classes in place of its name."""
    if isinstance(classes, str | PathLike):
        classes = [classes]
    if isinstance(classes, Mapping) or not isinstance(classes, Iterable):
        return classes
    given, found = list(classes), list[Any]()
    for each in given:
        if _is_file(each, alone=len(given) == 1):
            described = read_classes(Path(each)).items()
            found += [{"label": label, "description": text} for label, text in described]
        else:
            found.append(each)
    return found


def read_classes(path: Path) -> dict[str, str]:
    """Each class in the file's order, with its description or with an empty one."""
    try:
        classes = _described(_rows(path))
    except FileNotFoundError:
        raise InputError(f"`classes` names the file {path}, which does not exist") from None
    except UnicodeError:
        raise InputError(f"`classes` file {path}: it is not UTF-8 text; save it so") from None
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"`classes` file {path}: {error}") from None
    if not classes:
        raise InputError(f"`classes` file {path}: it names no class")
    return classes


def _is_file(given: object, alone: bool) -> bool:
    """Nobody classifies into one class, so a lone name needs fewer signs of being a file."""
    if not isinstance(given, str):
        return isinstance(given, PathLike)
    is_there = False
    with suppress(OSError):  # a class's name may be too long for a file's
        is_there = Path(given).exists() and not Path(given).is_dir()
    ends_like_one = Path(given).suffix.lower() in _FILE_ENDINGS
    return (is_there or ends_like_one or "/" in given) if alone else (is_there and ends_like_one)


def _rows(path: Path) -> Rows:
    ending = path.suffix.lower()
    if ending in _TABLES - {".csv", ".tsv"}:
        path.stat()  # the libraries each have their own way to say that it is absent
        return [[_text(cell) for cell in row] for row in _typed_rows(path, ending)]
    text = path.read_text("utf-8-sig")
    if "\0" in text:
        raise UnicodeError
    lines = text.split("\n")
    for separator in _SEPARATORS:
        # Only a header tells a table from a list, whose classes may hold commas.
        heads = (next(_split(line, separator), []) for line in lines)
        if any(len(head) > 1 and _is_header(head) for head in heads):
            return list(_split(text, separator, strict=True))
    if ending in _TABLES:
        return list(_split(text, "\t" if "\t" in text else ",", strict=True))
    return [line.strip().split("\t") for line in lines]


def _split(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    rows = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    return ([cell.strip() for cell in row] for row in rows)


def _typed_rows(path: Path, ending: str) -> Sequence[Sequence[object]]:
    # These are slow to import.
    import polars as pl
    from python_calamine import CalamineError, CalamineWorkbook

    readers: dict[str, Any] = {
        ".parquet": pl.read_parquet,
        ".jsonl": pl.read_ndjson,
        ".json": pl.read_json,
    }
    try:
        if ending not in readers:
            return CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
        frame = readers[ending](path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except (CalamineError, pl.exceptions.PolarsError) as error:
        raise InputError(f"it cannot be read as a table: {error}".partition("\n")[0]) from None
    if not _is_header(frame.columns):
        raise InputError("it has no column 'label'")
    return [frame.columns, *frame.rows()]


def _text(cell: object) -> str:
    """A workbook holds the class 3 as 3.0."""
    whole = isinstance(cell, float) and cell.is_integer()
    return "" if cell is None else f"{cell:.0f}" if whole else str(cell).strip()


def _is_header(row: Sequence[str]) -> bool:
    return "label" in map(folded, row)


def _described(rows: Rows) -> dict[str, str]:
    # A Mac may split accents off their letters, and text from a web page has non-breaking spaces.
    rows = [[normalize("NFC", cell).replace("\xa0", " ") for cell in row] for row in rows]
    rows = [row for row in rows if any(row) and not row[0].startswith("```")]
    wide = [at for at, row in enumerate(rows) if any(row[1:])]
    # In a plain list, a line that says label is a class unless it is the first.
    start = next((at for at in [*wide, 0] if rows and _is_header(rows[at])), None)
    if start is None and wide:
        raise InputError(
            f"{shown(rows[wide[0]])} is more than one cell, so the file needs a header with "
            "the columns label and description"
        )
    header = ["label"] if start is None else [*map(folded, rows[start])]
    classes: dict[str, str] = {}
    for row in rows if start is None else rows[start + 1 :]:
        if header[1:] and [*map(folded, row)] == header:
            continue
        if any(row[len(header) :]):
            raise InputError(f"{shown(row)} has more cells than the header; quote text with commas")
        cells = dict(zip(header, row, strict=False))
        label, text = cells.get("label"), cells.get("description", "")
        if not label:
            raise InputError(f"the row {shown(row)} has no label")
        if classes.setdefault(label, text) != text:
            raise InputError(f"the class {shown(label)} has two descriptions")
    return classes
