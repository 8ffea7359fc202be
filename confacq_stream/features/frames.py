"""The shapes that rows come in (arrays, pandas and Polars frames, dicts), taken apart alike."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.columns import RowError, check_width, is_missing, locate, made_up_names
from confacq_stream.features.pictures.cells import is_nested_picture, looks_like_picture

MAX_DENSE_CELLS = 500_000_000
PROBABILITIES = "probabilities"  # the field that holds a remote model's, as an object by class
_NESTS = dict, list, tuple, np.ndarray
_NUMBERS = frozenset({float, int, type(None)})
_SINGLE_VALUES = _NUMBERS | {str, bool}
_LONGEST_NAME = 256  # or a long name over many cells would swell a small record to gigabytes
Read = TypeVar("Read")


class NamedCells(NamedTuple):
    name: str
    cells: NDArray[Any]
    categorical: bool = False  # the frame itself says so
    declared: bool = False  # it lists the categories too, so none of them marks a gap


def several(given: Any) -> list[Any]:
    """A keyword that takes several names or marks may be given one."""
    return [given] if isinstance(given, str | int | float) else list(given or ())


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "to_numpy")


def has_names(frame: Any) -> bool:
    """pandas numbers the columns of a frame that was given no names."""
    return list(frame.columns) != list(range(len(frame.columns)))


def is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def as_embedded_column(data: Any, embedded: Sequence[str]) -> Any:
    """Bare texts or images, in a list, a series or an array, stand for the one embedded column."""
    is_flat = isinstance(data, list | tuple) or len(getattr(data, "shape", (0, 0))) in (1, 3, 4)
    if len(embedded) != 1 or not is_flat:
        return data
    if any(isinstance(cell, str | bytes | PathLike) or looks_like_picture(cell) for cell in data):
        return [{embedded[0]: cell} for cell in data]
    return data


def count_rows(data: Any) -> int:
    if is_frame(data) or is_records(data):
        return len(data)
    return int(data.shape[0]) if len(getattr(data, "shape", ())) == 2 else len(as_matrix(data))


def rows_of(data: Any, rows: list[int]) -> Any:
    if is_frame(data):
        return data.iloc[rows] if hasattr(data, "iloc") else data[rows]
    return [data[row] for row in rows] if is_records(data) else as_matrix(data)[rows]


def as_matrix(data: Any, width: int = 0) -> NDArray[Any]:
    """A 2-D array of the rows. `width` is the shape to give no rows at all."""
    if hasattr(data, "toarray"):
        check_width(data.shape[-1])
        if (cells := math.prod(data.shape)) > MAX_DENSE_CELLS:
            raise InputError(
                f"sparse rows are made dense, and these would take {cells * 8 / 1e9:,.0f} GB; "
                "give fewer at a time, or reduce their features first, as TruncatedSVD does"
            )
        data = data.toarray()
    try:
        matrix = np.asarray(data)
    except ValueError:
        raise InputError("the rows differ in length") from None
    if matrix.dtype.kind == "U" and isinstance(data, list | tuple):
        matrix = np.array(data, object)  # or None and numbers beside text would become text
    if matrix.shape == (0,):
        return np.empty((0, width))
    if matrix.ndim != 2:
        raise InputError(f"expected rows of features (2-D), but the shape is {matrix.shape}")
    return matrix


def as_records(frame: Any) -> list[dict[str, Any]]:
    columns, _ = named_cells(frame)
    names, cells = [column.name for column in columns], (c.cells.tolist() for c in columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]


def one_row(row: Any, wanted: Sequence[str]) -> dict[Any, Any] | list[Any]:
    """Whatever one row of an array, a sparse matrix or a frame is, by name or in order."""
    if isinstance(row, np.ndarray) and row.ndim == 1:
        return list(row.tolist())
    if isinstance(row, Mapping):
        return dict(row)
    shape: Any = getattr(row, "shape", ())
    if len(shape) == 2 and shape[0] != 1:
        raise InputError(f"expected one sample but found {shape[0]:,} rows")
    if is_frame(row):
        names, cells = list(row.columns), list(as_records(row)[0].values())
    elif hasattr(row, "isna"):  # a pandas series
        names, cells = list(row.index), row.astype(object).where(row.notna(), None).tolist()
    elif hasattr(row, "toarray") or len(shape) == 2:
        names, cells = [], as_matrix(row.reshape(1, -1))[0].tolist()
    else:
        names, cells = getattr(row, "_fields", []), row.tolist() if hasattr(row, "tolist") else row
    if not isinstance(cells, list | tuple):
        raise InputError(f"features must be a list or have names, not {shown(row)}")
    places = locate(wanted, names) if names else []
    # A named tuple's fields may be the names with their spaces and dots replaced.
    by_name = None not in places if isinstance(row, tuple) else set(places) != {None}
    return dict(zip(names, cells, strict=True)) if names and by_name else list(cells)


def each(read: Callable[[Any], Read], rows: Iterable[Any]) -> list[Read]:
    """Read every row, or name the first that is refused."""
    done: list[Read] = []
    try:
        for row in rows:
            done.append(read(row))
    except InputError as error:
        raise RowError(len(done), str(error)) from None
    return done


def cells_of(frame: Any, place: int) -> NDArray[Any]:
    """One column: plain numbers as they are, anything else as objects with None for a gap."""
    series = _series(frame, place)
    if str(series.dtype).lower().startswith(("float", "int", "uint")):
        numbers: NDArray[Any] = series.to_numpy()
        if numbers.dtype.kind in "fiu":
            return numbers
    if hasattr(series, "isna"):
        series = series.astype(object).where(series.notna(), None)
    return _objects(series.to_list())


def named_cells(data: Any) -> tuple[list[NamedCells], bool]:
    """Every column, and whether the names are the user's own."""
    if is_records(data):
        for place, row in enumerate(data):
            if not isinstance(row, Mapping):
                raise RowError(place, f"expected a dict like the first row, not {shown(row)}")
        keys = dict.fromkeys(key for row in data for key in row)
        columns = [NamedCells(str(key), _objects([row.get(key) for row in data])) for key in keys]
    elif is_frame(data) and has_names(data):
        kinds = [str(_series(data, at).dtype).lower() for at in range(len(data.columns))]
        columns = [
            NamedCells(
                str(name),
                cells_of(data, at),
                kind.startswith(("categor", "enum")),
                kind.startswith("enum"),
            )
            for at, (name, kind) in enumerate(zip(data.columns, kinds, strict=True))
        ]
    else:
        matrix = as_matrix(data)
        return list(map(NamedCells, made_up_names(matrix.shape[1]), matrix.T)), False
    columns = [part for column in columns for part in _parts(column)]
    for name, count in Counter(column.name for column in columns).most_common(1):
        if count > 1:
            raise InputError(f"{count} columns are named {shown(name)}")
    return columns, True


def _series(frame: Any, place: int) -> Any:
    return frame.iloc[:, place] if hasattr(frame, "iloc") else frame.to_series(place)


def dotted(
    fields: dict[Any, Any], whole: Container[str] = (), any_list: bool = False
) -> dict[Any, Any]:
    """A nested record made flat: `geo.lat` for an object's field, `vector.0` for a list's number.

    Names in `whole` are not taken apart, nor are lists of more than numbers unless `any_list`.
    A name that is spelled with dots wins over a nested one.
    """
    if _SINGLE_VALUES.issuperset(map(type, fields.values())):
        return fields
    flat: dict[Any, Any] = {}

    def add(name: Any, cell: Any) -> None:
        divisible = (
            isinstance(cell, _NESTS) and name not in whole and len(str(name)) < _LONGEST_NAME
        )
        if divisible and isinstance(cell, dict):
            for key, inner in cell.items():
                add(f"{name}.{key}", inner)
        elif divisible and len(cell) and _NUMBERS.issuperset(map(type, cell)):
            for place, number in enumerate(cell):
                flat.setdefault(f"{name}.{place}", number)
        elif divisible and any_list:
            add(name, dict(enumerate(cell)))
        else:
            flat[name] = fields.get(name, cell)

    for name, cell in fields.items():
        add(name, cell)
    return flat


def _parts(column: NamedCells) -> list[NamedCells]:
    """What `dotted` does to a record, for a whole column at once."""
    name, cells = column.name, column.cells
    if cells.dtype != object or name == PROBABILITIES:
        return [column]
    rows = [row for row, cell in enumerate(cells) if isinstance(cell, _NESTS)]
    if not rows or len(rows) + sum(map(is_missing, cells)) < len(cells):
        return [column]
    if is_nested_picture(cells[rows[0]]):
        return [column]
    if all(isinstance(cells[row], dict) for row in rows):
        dicts = [cell if isinstance(cell, dict) else {} for cell in cells]
        keys = dict.fromkeys(key for cell in dicts for key in cell)
        inner = (NamedCells(f"{name}.{k}", _objects([cell.get(k) for cell in dicts])) for k in keys)
        return [part for column in inner for part in _parts(column)]
    try:
        numbers = np.full((len(cells), len(cells[rows[0]])), np.nan)
        numbers[rows] = np.array(cells[rows].tolist(), np.float64)
    except (ValueError, TypeError):
        return [column]
    return [NamedCells(f"{name}.{at}", part) for at, part in enumerate(numbers.T)]


def _objects(cells: list[Any]) -> NDArray[Any]:
    return np.fromiter(cells, object, len(cells))
