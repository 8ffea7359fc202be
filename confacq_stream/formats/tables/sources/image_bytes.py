"""Images that a Parquet or Arrow file holds as bytes, which must not all be in memory at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from confacq_stream._errors import InputError
from confacq_stream.features.columns import locate
from confacq_stream.features.pictures.cells import looks_like_picture, put_aside

_AT_ONCE = 16
_BYTES_AT_ONCE = 2**26


def image_columns(path: Path) -> list[str]:
    """The columns of a Parquet file that hold images, bare or as Hugging Face has them."""
    if not _is_parquet(path):
        return []
    # If it cannot be read, opening it as a table will say why.
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, InputError):
        rows = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        names = [name for name, dtype in rows.collect_schema().items() if _has_bytes(dtype)]
        firsts = {name: islice(_contents(path, rows, name), _AT_ONCE) for name in names}
        return [name for name, first in firsts.items() if any(map(looks_like_picture, first))]
    return []


def with_images_aside(path: Path, rows: pl.LazyFrame, images: Sequence[str]) -> pl.LazyFrame:
    """With a short name in place of each image's bytes."""
    if not images:
        return rows
    schema = rows.collect_schema()
    names = [schema.names()[at] for at in locate(images, schema.names()) if at is not None]
    short = [
        pl.Series(name, list(map(put_aside, _contents(path, rows, name))), pl.String)
        for name in names
        if _has_bytes(schema[name])
    ]
    rest = rows.drop(cells.name for cells in short)
    return rest.with_columns(short).select(pl.selectors.by_name(schema.names()))


def _contents(path: Path, rows: pl.LazyFrame, name: str) -> Iterator[bytes | str | None]:
    """Polars holds a whole row group, which may be the whole file. PyArrow holds only a page."""
    by_pages = _is_parquet(path) and find_spec("pyarrow")  # it comes with the images extra
    for cell in _by_pages(path, name) if by_pages else _by_slices(path, rows, name):
        yield (cell["bytes"] or cell["path"] if isinstance(cell, dict) else cell) or None


def _by_pages(path: Path, name: str) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(_AT_ONCE, columns=[name], use_threads=False):
                yield from batch.column(0).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"it is damaged ({error})") from None


def _by_slices(path: Path, rows: pl.LazyFrame, name: str) -> Iterator[Any]:
    count = rows.select(pl.len()).collect().item()
    step = max(_AT_ONCE, count * _BYTES_AT_ONCE // path.stat().st_size)
    for start in range(0, count, step):
        yield from rows.select(pl.selectors.by_name(name)).slice(start, step).collect().to_series()


def _has_bytes(dtype: pl.DataType) -> bool:
    fields = dtype.to_schema().keys() if isinstance(dtype, pl.Struct) else ()
    return dtype == pl.Binary or set(fields) == {"bytes", "path"}


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
