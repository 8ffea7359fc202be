"""Whether two sets of cells are one row. An id alone cannot say, as ids get reused and moved."""

import json
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream.records.block import Ids
from confacq_stream.records.purchase import Bought

_NUMBER = re.compile(r"[-+]?(\d{1,400}[.,]?\d{0,400}|[.,]\d{1,400})([eE][-+]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[-+$€£ ]*[1-9]\d{0,2}[.,]\d{3}[ %$€£]*")  # or else a decimal
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_OR_TIME = re.compile(
    rf"(\d{{1,4}}[-/.:]\d\d?|\d\d?[- ]{_MONTH}|{_MONTH}[- ]\d)[-+/.,:\d TZAPM]*"
)
_ERROR_CELL = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")
_TOLERANCE = 1e-5  # a number may have passed through float32, which has seven digits
_SAME_IMAGE = 0.02  # a vector's last digits depend on the processor, and more so on a GPU


def spellings(id: str) -> list[str]:
    """The id, and a UUID's other forms: an earlier release read Parquet's without dashes."""
    is_uuid = re.fullmatch("[0-9a-f]{32}", bare := id.replace("-", ""))
    return [id, bare, str(UUID(bare))] if is_uuid else [id]


def same_features(bought: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """For cells that have been read as features. Those that one side lacks say nothing."""
    return all(_same_value(cell, now[name]) for name, cell in bought.items() if name in now)


def same_values(bought: Values, now: Values) -> bool:
    """For two rows of one feature space. A row whose values are lost says nothing."""
    close = _TOLERANCE, _TOLERANCE
    return bought.shape != now.shape or np.allclose(bought, now, *close, equal_nan=True)


def bought_among(find: Callable[[str], Bought | None], ids: Ids, rows: Values) -> dict[int, Bought]:
    """By position, the rows that have the id and the values of a purchase."""
    found = ((at, find(ids[at])) for at in range(len(rows)))
    return {at: bought for at, bought in found if bought and same_values(bought.values, rows[at])}


def may_be_saved_as(sent: Any, cell: str | None) -> bool:
    """Whether a spreadsheet could have made `cell` of what was sent, with nobody moving it."""
    if sent is None or isinstance(sent, bool) or not cell or _ERROR_CELL.fullmatch(cell):
        return True
    text = json.dumps(sent, ensure_ascii=False) if isinstance(sent, dict | list) else str(sent)
    if text == cell:
        return True
    if _THOUSANDS.fullmatch(cell) and may_be_saved_as(sent, re.sub("[.,]", "", cell)):
        return True
    before, after = (as_number(each.strip("' %$€£")) for each in (text, cell))
    if before is not None and after is not None:
        last_digit = Decimal(1).scaleb(int(after.as_tuple().exponent))
        was_rounded = abs(before - after) <= max(last_digit / 2, abs(before) / 10**14)
        is_float = isinstance(sent, float) and _same_value(sent, float(after))
        return was_rounded or is_float or text.replace(",", "") == cell.replace(",", "")
    if isinstance(sent, int | float):
        return True  # it is written in a way that only the pool's reader can settle
    if _DATE_OR_TIME.fullmatch(text) and re.sub(r"\d", "0", text) != re.sub(r"\d", "0", cell):
        return True  # each locale writes dates in its own way
    if cell.endswith("…"):  # it was too long for a workbook's cell
        return _letters(text).startswith(_letters(cell[:-1]))
    return _letters(text) == _letters(cell)


def as_number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _same_value(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):  # an image's vector
        return bool(np.linalg.norm(one - other) < _SAME_IMAGE)
    if one == other:
        return True
    try:
        return math.isclose(float(one), float(other), rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    except (TypeError, ValueError, OverflowError):
        return _letters(str(one or "")) == _letters(str(other or ""))


def _letters(text: str) -> str:
    """Saving may change line breaks, quotes and case, and lose symbols."""
    return re.sub(r"_x[0-9a-f]{4}_|[\W_]", "", normalize("NFKC", text).casefold())
