"""Python's ids, times and rows, in the forms that the engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream.estimates.segments import By
from confacq_stream.features.columns import Column
from confacq_stream.features.labels import as_text, is_missing


@dataclass(slots=True)
class IdsOrPlaces:
    given: Sequence[Any] | None
    first: int

    def __getitem__(self, row: int) -> str:
        return str(self.first + row) if self.given is None else as_text(self.given[row])


def one_each(name: str, given: Any, rows: int) -> Any:
    """Indexable by place, whatever index a series came with."""
    if given is None:
        return None
    cells = given.to_numpy() if hasattr(given, "to_numpy") else given
    cells = cells if isinstance(cells, np.ndarray) else list(cells)
    if len(cells) != rows:
        raise InputError(f"there are {len(cells)} {name} for {rows} rows")
    return cells


def seconds(times: Any) -> Floats:
    """Seconds since 1970 from numbers, datetimes or datetime64. Naive times are UTC."""
    moments = np.asarray(times)
    if moments.dtype.kind == "M":
        moments = (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif moments.dtype.kind == "O" and all(isinstance(time, datetime) for time in moments):
        moments = np.array(
            [time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in moments]
        )
    if moments.dtype.kind not in "fiu" or not np.isfinite(moments).all():
        raise InputError("times must be datetimes or seconds since 1970, with none missing")
    return moments.astype(np.float64)


def row_count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def first_rows(X: Any, count: int) -> Any:
    return X.iloc[:count] if hasattr(X, "iloc") else X[:count]


def row_of(X: Any, row: int) -> Any:
    """One sample, as a labeller is given it: a frame's row is a dict."""
    return single_rows(X.iloc[row : row + 1] if hasattr(X, "iloc") else X[row : row + 1])[0]


def single_rows(X: Any) -> list[Any]:
    """A batch of any kind as a list of dicts or of lists, which can be added to another."""
    if hasattr(X, "columns"):
        return list(X.to_dicts() if hasattr(X, "to_dicts") else X.to_dict("records"))
    return list(X.toarray() if hasattr(X, "toarray") else X)


def is_only_embedded(X: Any, embedded: Sequence[str]) -> bool:
    """Texts and images need no scaling, so one such sample is enough to start on."""
    rows = single_rows(first_rows(X, 1))
    return bool(rows) and isinstance(rows[0], dict) and rows[0].keys() - {"id"} == {*embedded}


def column_names(*given: Any) -> list[str]:
    return [name for each in given for name in ([each] if isinstance(each, str) else each)]


def segment_column(by: str | None, columns: Sequence[Column], *spare: Any) -> By | None:
    """The column that `by` names, among the features and those that are kept or ignored."""
    return None if by is None else By.find(by, columns, column_names(*spare))


def kept_cell(row: Any, name: str) -> Any:
    """As text, which a ledger can store."""
    cell = row.get(name) if isinstance(row, dict) else None
    return None if is_missing(cell) else as_text(cell)
