"""Python's ids, times and rows, in the forms that the engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream.estimates.segments import By
from confacq_stream.features.columns import Column, locate
from confacq_stream.features.frames import as_embedded_column, dotted, one_row, several
from confacq_stream.features.labels import as_text, is_missing
from confacq_stream.features.space import FeatureSpace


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


def segment_column(by: str | None, columns: Sequence[Column], *spare: Any) -> By | None:
    """The column that `by` names, among the features and those that are kept or ignored."""
    names = [name for each in spare for name in several(each)]
    return None if by is None else By.find(by, columns, names)


def cells_in(sample: Any, space: FeatureSpace, names: Sequence[str]) -> dict[str, Any]:
    """Those of these columns that a sample of any kind has, as plain values with None for a gap."""
    [sample] = as_embedded_column([sample], space.embedded)
    row = one_row(sample, space.columns)
    if isinstance(row, dict) and list(row) == list(range(len(row))):  # a frame with no names
        row = list(row.values())
    if isinstance(row, list):
        in_order = space.offered if len(row) == len(space.offered) else space.columns
        row = dict(zip(in_order, row, strict=False))
    row = dotted(row, {*names}, any_list=True)
    cells, places = list(row.values()), zip(names, locate(names, list(row)), strict=True)
    return {name: _plain(cells[place]) for name, place in places if place is not None}


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    is_large = isinstance(cell, bytes | dict | np.ndarray)  # as an image is
    return None if not is_large and is_missing(cell) else cell
