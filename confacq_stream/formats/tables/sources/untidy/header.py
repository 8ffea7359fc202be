"""Finding the header of a text table or a sheet, under whatever title stands above it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from confacq_stream._errors import InputError
from confacq_stream._text import folded
from confacq_stream.features.columns import made_up_names
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.formats.tables.sources.untidy.numbers import looks_numeric

HEAD_LINES = 200


@dataclass(frozen=True)
class Header:
    names: list[str]
    named: bool
    skipped: int  # lines before the first data row
    matches: int  # names that were being looked for
    support: int  # lines of the same width


def find_header(head: Sequence[Sequence[str]], request: Wanted) -> Header:
    """The line with most of the names sought, or else the first that fills the table's width."""
    rows = {line: _trimmed(cells) for line, cells in enumerate(head) if any(map(str.strip, cells))}
    if not rows:
        raise InputError("it is empty")
    widths = Counter(len(head[line]) for line in rows)
    usual = max(widths, key=lambda width: (widths[width], width))
    sought = {folded(name) for name in (*request.features, *request.roles)}
    joined = {line: folded("\0".join(cells)) for line, cells in rows.items()}  # once, for speed
    matches = {line: len(sought.intersection(text.split("\0"))) for line, text in joined.items()}
    filled = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    fullest = max(filled[line] for line in rows if len(head[line]) == usual)

    def fits(line: int) -> bool:
        return usual in (len(head[line]), len(rows[line])) and 2 * filled[line] > fullest

    chosen = request.options.header_line
    if chosen and chosen - 1 not in rows:
        raise InputError(f"line {chosen} is empty, so it cannot be the header (`header_line`)")
    if chosen:
        line = chosen - 1
    elif chosen == 0:
        line = next(filter(fits, rows))
    else:
        # One matching name may be a word in a title, so filling the width counts for more.
        line = max(rows, key=lambda line: (matches[line] + 1.5 * fits(line), -line))
        later = [cells for other, cells in rows.items() if other > line]
        if not matches[line] and _is_data(rows[line], later):
            chosen = 0
    if chosen == 0:
        width = max(len(cells) for line, cells in rows.items() if len(head[line]) == usual)
        return Header(made_up_names(width), False, line, 0, widths[usual])
    return Header(rows[line], True, line + 1, matches[line], widths[len(head[line])])


def _trimmed(cells: Sequence[str]) -> list[str]:
    trimmed = [cell.strip() for cell in cells]
    while not trimmed[-1]:
        trimmed.pop()
    return trimmed


def _is_data(cells: list[str], later: list[list[str]]) -> bool:
    """Whether a line has numbers where names would be. pandas names columns 0, 1, 2..."""
    names = [cell for cell in cells if cell]
    if len(names) > 2 and names == [str(place) for place in range(len(names))]:
        return False
    below = later[0] if later else cells
    numeric = [cell for cell, under in zip(cells, below, strict=False) if looks_numeric(under)]
    return 2 * sum(map(looks_numeric, numeric)) > len(numeric)
