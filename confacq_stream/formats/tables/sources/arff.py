"""ARFF, by Weka's rules for quoting, gaps and sparse rows.

SciPy's loader refuses string attributes and non-ASCII text, liac-arff refuses dates, and neither
goes on after a bad row.
"""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.columns import MISSING, TRUTH, check_width
from confacq_stream.formats.tables.sources.table import Chunk, Numeric, Table, Wanted, chunk_rows

_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_ATTRIBUTE = re.compile(
    rf"(?im)^[ \t]*@attribute[ \t]+({_QUOTED}|[^\s{{]+)\s*(?:\{{((?:{_QUOTED}|[^}}@])*+)|(\w*))"
)
_CELL = rf"\s*{_QUOTED}\s*,|[^,]*,"
_SPARSE_CELL = re.compile(rf"\s*([0-9]{{1,9}})\s+({_QUOTED}|[^,]+?)\s*,")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r"} | {f"\\{mark}": mark for mark in "\\'\"%"}


def open_arff(first: str, rest: Iterator[str], request: Wanted) -> Table:
    start = re.search(r"(?im)^[ \t]*@data\b.*\n", first)
    attributes = _ATTRIBUTE.findall(first, 0, start.start()) if start else []
    if not start or not attributes:
        raise InputError("an ARFF file needs @attribute lines and then a @data line")
    check_width(max(len(attributes) - len(request.roles), 1))
    names = _unquoted(pl.Series([name for name, _, _ in attributes])).fill_null("?").to_list()
    nominal, textual, zeros = [], set(), []
    for place, (_, values, kind) in enumerate(attributes):
        if kind.lower() == "relational":
            raise InputError(f"attribute {shown(names[place])} holds a table, not single values")
        declared = [cell[:-1].strip() for cell in re.findall(_CELL, f"{values},")]
        zeros.append(declared[0] if values else "0")
        if values or kind.lower() == "string":
            textual.add(place)
        if values and {word.strip("'\"").lower() for word in declared} != TRUTH.keys():
            nominal.append(names[place])
    marks = [mark.strip().lower() for mark in request.options.missing]

    def chunks(_: Numeric) -> Iterator[Chunk]:
        line = first.count("\n", 0, start.end()) + 1
        for block in filter(None, chain([first[start.end() :]], rest)):
            texts = block[:-1].split("\n")
            for at in range(0, len(texts), step := chunk_rows(len(names))):
                yield _chunk(pl.Series(texts[at : at + step]), line + at, zeros, textual, marks)
            line += len(texts)

    return Table(names, chunks, categorical=nominal)


def _chunk(
    texts: pl.Series, first: int, zeros: list[str], textual: set[int], marks: list[str]
) -> Chunk:
    width = len(zeros)
    # Without comments, and without the weight that may end a row.
    texts = texts.str.replace_all(rf"({_QUOTED})|(?:^|\s)%.*", "${1}").str.strip_chars()
    texts = texts.str.replace(r",\s*\{[0-9.]+\}$", "")
    filled = texts != ""
    lines, texts = first + filled.arg_true().to_numpy().astype(np.int64), texts.filter(filled)
    if texts.str.starts_with("{").any():
        texts = pl.Series([_dense(text, zeros) for text in texts], dtype=pl.String)
    spaced = ~texts.str.replace_all(_QUOTED, "").str.contains(",", literal=True)
    if width > 1 and spaced.any():
        texts = texts.str.replace_all(rf"({_QUOTED})|(\S)\s+|\s+", "${1}${2}\0").zip_with(
            spaced, texts
        )
        texts = texts.str.replace_all("\0+", ",").str.strip_suffix(",").zip_with(spaced, texts)
    if texts.str.contains("['\"]").any():
        rows = (texts + ",").str.extract_all(_CELL).list.eval(pl.element().str.head(-1))
    else:
        rows = texts.str.split(",")
    unclosed = (
        (texts + ",").str.replace_all(rf"\s*{_QUOTED}\s*,", ",").str.contains("(^|,)\\s*['\"]")
    )
    counts = rows.list.len().fill_null(0).to_numpy()
    good = (counts == width) & ~unclosed.fill_null(False).to_numpy()
    broken = [
        (int(lines[at]), _fault(texts[at], width, int(counts[at])))
        for at in np.flatnonzero(~good).tolist()
    ]
    cells = _unquoted(rows.filter(good).explode().head(width * int(good.sum())).str.strip_chars())
    columns = [cells.gather_every(width, place).alias(str(place)) for place in range(width)]
    for place in textual:
        columns[place] = _declared(columns[place], marks)
    return Chunk(pl.DataFrame(columns), lines[good], broken)


def _fault(text: str | None, width: int, count: int) -> str:
    if text is None:
        return f"expected {{index value, ...}} with indices under {width:,}"
    if count == width:
        return "a quote is not closed at the end of its cell"
    return f"expected {width:,} cells but found {count:,}"


def _dense(text: str, zeros: list[str]) -> str | None:
    """A sparse row in full. What it leaves out is 0, or a nominal attribute's first value."""
    if not text.startswith("{"):
        return text
    cells, pairs, end = list(zeros), text[1:-1].strip() + ",", 0
    while (pair := _SPARSE_CELL.match(pairs, end)) and int(pair[1]) < len(cells):
        cells[int(pair[1])], end = pair[2], pair.end()
    return ",".join(cells) if text.endswith("}") and pairs[end:] in ("", ",") else None


def _unquoted(cells: pl.Series) -> pl.Series:
    """Only a bare ? or nothing at all is a gap."""
    cells = cells.set(cells.is_in(["?", ""]), None)
    quoted = cells.str.contains("^['\"]").fill_null(False)
    if not quoted.any():
        return cells
    return cells.str.slice(1).str.head(-1).str.replace_many(_ESCAPES).zip_with(quoted, cells)


def _declared(cells: pl.Series, marks: list[str]) -> pl.Series:
    """As an Enum if it has words such as NA, which in plain text would mark a gap."""
    words = cells.str.strip_chars().str.to_lowercase()
    cells = cells.set(words.is_in(["", *marks]).fill_null(False), None)
    if not words.is_in(list(MISSING - {"", *marks})).any():
        return cells
    return cells.cast(pl.Enum(cells.drop_nulls().unique().sort()))
