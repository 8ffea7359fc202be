"""NumPy's .npy and .npz, and SciPy's sparse .npz."""

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed, shown
from confacq_stream.features.columns import check_width, made_up_names
from confacq_stream.formats.tables.sources.parquet import plain_times
from confacq_stream.formats.tables.sources.table import Table, Wanted, chunk_rows, numbered

_USUAL_LABEL_ARRAYS = ("y", "labels", "target")
_SPARSE_ARRAYS = {"format", "shape", "data"}
# NumPy, SciPy and zipfile answer a damaged file with any of these.
_FAULTS = (ValueError, TypeError, KeyError, SyntaxError, TokenError, RuntimeError, OverflowError)


def open_numpy(path: Path, request: Wanted) -> Table:
    """A matrix, with a label and ids beside it in an .npz, or else one array a column."""
    arrays = _load(path)
    columns = {name: array for name, array in arrays.items() if array.ndim}
    label = request.options.label
    if folded(label) not in map(folded, columns):
        usual = next((name for name in columns if folded(name) in _USUAL_LABEL_ARRAYS), None)
        if usual and any(array.ndim > 1 for array in columns.values()):
            columns[label] = columns.pop(usual)
    lengths = {array.shape[0] for array in columns.values()}
    matrices = [name for name, array in columns.items() if np.prod(array.shape[1:]) != 1]
    if label in matrices:
        raise InputError(
            f"the labels have shape {columns[label].shape}, but a row can have only one class; "
            "if they are one-hot, save their argmax"
        )
    if len(lengths) != 1 or len(matrices) > 1:
        shapes = listed([f"{name} {array.shape}" for name, array in arrays.items()])
        raise InputError(f"expected one matrix, or columns of one length, but it has {shapes}")
    for name, array in columns.items():
        if array.dtype.kind not in "fiubUSM":
            raise InputError(f"array {shown(name)} holds {array.dtype}, not numbers or text")
        if not _is_unicode(np.array(name)) or (array.dtype.kind == "U" and not _is_unicode(array)):
            raise InputError(f"it is damaged: array {shown(name)} has bytes that are no text")
    length = lengths.pop()
    matrix = columns.pop(matrices[0]) if matrices else np.empty((length, 0))
    width = int(np.prod(matrix.shape[1:]))
    check_width(width or len(columns))
    names = [*made_up_names(width), *columns]

    def frames() -> Iterator[pl.DataFrame]:
        step = chunk_rows(len(names))
        for start in range(0, length, step):
            part = _dense(matrix[start : start + step])
            cells = [*part.reshape(len(part), width).T.copy()]
            cells += [_dense(array[start : start + step]).ravel() for array in columns.values()]
            yield pl.DataFrame(_series(array).alias(str(at)) for at, array in enumerate(cells))

    named = not matrices and list(arrays) != ["x0"]
    return Table(names, lambda _: numbered(frames()), named, unit="row")


def _load(path: Path) -> dict[str, Any]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded[name] for name in loaded.dtype.names or ()} or {"x0": loaded}
        with loaded:
            if not _SPARSE_ARRAYS.issubset(loaded):
                return {name: np.asarray(array) for name, array in loaded.items()}
            check_width(int(loaded["shape"][-1]))
            # Labels and ids may have been saved beside the matrix's own arrays.
            own = {*_SPARSE_ARRAYS, "indices", "indptr", "row", "col", "coords", "offsets"}
            beside = {name: loaded[name] for name in loaded if name not in own}
        return {"x0": _load_sparse(path), **beside}
    except InputError:
        raise
    except _FAULTS as error:
        if "object" in str(error).lower() and isinstance(error, ValueError):
            raise InputError(
                "it holds Python objects, which are never loaded because they can run code; "
                "save numbers and strings only"
            ) from None
        raise InputError(f"it is damaged: {error}") from None


def _load_sparse(path: Path) -> Any:
    from scipy.sparse import load_npz

    matrix = load_npz(path)
    if hasattr(matrix, "check_format"):  # SciPy's loops trust the indices
        matrix.check_format(full_check=True)
    return matrix.tocsr()


def _is_unicode(texts: NDArray[Any]) -> bool:
    """NumPy stores any four bytes as a character."""
    codes = np.ascontiguousarray(texts, texts.dtype.newbyteorder("=")).view(np.uint32)
    return not ((codes > 0x10FFFF) | (codes >> 11 == 0xD800 >> 11)).any()


def _dense(part: Any) -> NDArray[Any]:
    return np.asarray(part.toarray() if hasattr(part, "toarray") else part)


def _series(array: NDArray[Any]) -> pl.Series:
    if array.dtype.kind == "S":
        return pl.Series(np.strings.decode(array, "utf-8", "backslashreplace"))
    if array.dtype.kind == "M":
        return plain_times(pl.Series(array.astype("datetime64[us]")))
    native = np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    return pl.Series(array.astype(native))
