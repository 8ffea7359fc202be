"""Numbers as people write them in files: 1,5 and 1.234,5 and 1,234.5 and 1 234."""

import re
from typing import Literal

import polars as pl

from confacq_stream._text import shown
from confacq_stream.features.columns import RowError

_GAP = "[ \u00a0\u202f'’]"


def _spelled(whole: str, mark: str = "") -> str:
    fraction = rf"{mark}[0-9]+(?:[eE][-+]?[0-9]+)?" if mark else ""
    return rf"^[-+−]?(?:{whole}){fraction}$"


def _grouped(by: str, times: str = "+") -> str:
    return rf"[1-9][0-9]{{0,2}}(?:{by}[0-9]{{3}}){times}"


# 1,234 and 1.234 are each a little over one, or a thousand times that.
_OPEN_COMMA, _OPEN_POINT = _spelled(_grouped(",", "")), _spelled(_grouped(r"\.", ""))
_POINT_GROUPS = "|".join([_spelled(_grouped(r"\."), ","), _spelled(_grouped(r"\.", "{2,}"))])
_COMMA_GROUPS = "|".join([_spelled(_grouped(","), r"\."), _spelled(_grouped(",", "{2,}"))])
_COMMA_MARK = _spelled(f"[0-9]*|{_grouped(_GAP)}", ",")
_POINT_MARK = _spelled(f"[0-9]*|{_grouped(_GAP)}", r"\.")
_WHOLE = _spelled(_grouped(_GAP))
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


def looks_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def beyond_doubt(cell: object) -> object:
    """Write a workbook's number 1.234 as 1.2340, so that it is not later taken for 1,234."""
    return f"{cell}0" if isinstance(cell, float) and re.match(_OPEN_POINT, str(cell)) else cell


class Spelling:
    """One file's decimal mark, settled by the first cells that leave no doubt of it.

    A `given` mark applies to all of a command's files, which may differ. So it is overruled in
    a file that never uses it and plainly uses the other.
    """

    def __init__(self, given: Literal["point", "comma"] | None) -> None:
        self._given = given
        self._mark: str | None = None

    @property
    def points_may_group(self) -> bool:
        """Whether 1.234 may mean 1234, and so must not be parsed before it gets here."""
        return (self._mark or self._given) == "comma"

    def plain(self, columns: list[pl.Series]) -> list[pl.Series]:
        """The same columns, with each number in them spelled as Python would."""
        texts = {at: cells for at, cells in enumerate(columns) if cells.dtype == pl.String}
        if not texts:
            return columns
        cells = pl.concat(list(texts.values()), rechunk=True)
        if not self.points_may_group and not cells.str.contains(f",|[0-9]{_GAP}[0-9]").any():
            return columns
        height = len(columns[0])
        self._mark = self._mark or self._settled(cells, height)
        comma = cells.str.contains(f"{_COMMA_MARK}|{_POINT_GROUPS}")
        if self._mark == "comma":
            comma |= cells.str.contains(_OPEN_POINT)
        else:
            comma &= ~cells.str.contains(_OPEN_COMMA)
        point = ~comma & cells.str.contains(f"{_COMMA_GROUPS}|{_OPEN_COMMA}|{_POINT_MARK}|{_WHOLE}")
        if comma.any():
            swapped = cells.str.replace_all(rf"\.|{_GAP}", "").str.replace(",", ".", literal=True)
            cells = swapped.zip_with(comma.fill_null(False), cells)
        if point.any():
            cells = cells.str.replace_all(f",|{_GAP}", "").zip_with(point.fill_null(False), cells)
        plain = list(columns)
        for order, at in enumerate(texts):
            plain[at] = cells.slice(order * height, height).alias(columns[at].name)
        return plain

    def _settled(self, cells: pl.Series, height: int) -> str | None:
        has = cells.str.contains
        open_comma, open_point, point_groups = map(has, (_OPEN_COMMA, _OPEN_POINT, _POINT_GROUPS))
        comma = ((has(_COMMA_MARK) & ~open_comma) | point_groups).any()
        point = ((has(_POINT_MARK) & ~open_point) | has(_COMMA_GROUPS)).any()
        if self._given == "comma":
            return "point" if point and not has(_COMMA_MARK).any() else "comma"
        if self._given == "point":
            return "comma" if comma and not has(_POINT_MARK).any() else "point"
        if point and not comma:
            return "point"
        # One stray 1,5 must not make thousands of every 1.234 beside it.
        if comma and not point and (point_groups.any() or not open_point.any()):
            return "comma"
        doubtful = (open_comma if point or not comma else open_comma | open_point).arg_true()
        if not len(doubtful):
            return None
        raise RowError(
            doubtful[0] % height,
            f"the mark in {shown(cells[doubtful[0]])} may be a decimal mark or set off "
            "thousands; give the file's decimal mark with `decimal='comma'` or `decimal='point'`",
        )
