"""Parquet and Arrow files, with their lists, structs and logical types."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.features.columns import locate
from confacq_stream.formats.tables.sources.image_bytes import with_images_aside
from confacq_stream.formats.tables.sources.nested import Shape, dense, is_spark_vector
from confacq_stream.formats.tables.sources.table import (
    Chunk,
    Numeric,
    Table,
    Wanted,
    chunk_rows,
    numbered,
)

_HEAD_ROWS = 100
_TICKS_A_DAY = {"D": 1, "ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}
_FIRST_DAY, _LAST_DAY = -719_161, 2_932_895  # of Python's dates, less a day for time zones


def open_parquet(path: Path, request: Wanted) -> Table:
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        if file.read() != b"PAR1":
            raise EOFError("a Parquet file ends in PAR1")
    return _open(
        path, pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False), request
    )


def open_arrow(path: Path, request: Wanted) -> Table:
    return _open(path, pl.scan_ipc(path.absolute(), glob=False, hive_partitioning=False), request)


def _open(path: Path, rows: pl.LazyFrame, request: Wanted) -> Table:
    # Or Polars panics at a zone such as +05:30, which pandas writes for an offset.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    rows, notes = _readable(with_images_aside(path, rows, request.options.image))
    ignored = _only_ignored(rows.collect_schema().names(), request)

    def plain(frame: pl.DataFrame) -> pl.DataFrame:
        gaps = pl.Series(dtype=pl.String).extend_constant(None, frame.height)
        return pl.DataFrame(
            gaps.alias(cells.name) if cells.name in ignored else _plain(cells) for cells in frame
        )

    def frames(width: int) -> Iterator[pl.DataFrame]:
        step = 8 * chunk_rows(width)  # each slice decodes some of its row group again
        for start in range(0, rows.select(pl.len()).collect().item(), step):
            yield from map(plain, rows.slice(start, step).collect().iter_slices(chunk_rows(width)))

    head = plain(rows.head(_HEAD_ROWS).collect())
    kinds = [name for name, dtype in head.schema.items() if dtype in (pl.Categorical, pl.Enum)]
    if head.is_empty() or not any(dtype.is_nested() for dtype in head.dtypes):
        names = list(map(_name, head.columns))
        return Table(
            names,
            lambda _: numbered(frames(len(names))),
            categorical=kinds,
            unit="row",
            notes=notes,
        )
    indexes = [name for name in head.columns if not _name(name)]
    shape = Shape(head.drop(indexes).to_dicts(), request)

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        for chunk in numbered(frames(4 * len(shape.names))):
            frame = chunk.frame.drop(indexes)
            if (flat := shape.at_once(frame, gaps=True)) is not None:
                yield Chunk(flat, chunk.lines)
            else:
                yield shape.chunk(enumerate(frame.iter_rows(named=True), chunk.lines[0]), numeric())

    notes += shape.notes
    return Table(shape.names, chunks, shape.named, categorical=kinds, unit="row", notes=notes)


def _only_ignored(names: list[str], request: Wanted) -> set[str]:
    """The columns whose cells nobody will look at. An ignored one may still be the id or time."""
    options = request.options
    others = replace(request, options=options.model_copy(update={"ignore": ()})).roles
    places = set(locate(options.ignore, names)) - set(locate(others, names))
    return {names[place] for place in places if place is not None}


def _name(name: str) -> str:
    """pandas stores an index that has no name under one of its own."""
    return "" if name.startswith("__index_level_") else name


def _readable(rows: pl.LazyFrame) -> tuple[pl.LazyFrame, list[str]]:
    """Without columns of a type that Polars lacks, such as decimals of over 38 digits."""

    def reads(names: list[str]) -> bool:
        try:
            rows.select(pl.selectors.by_name(names)).head(1).collect()
        except pl.exceptions.InvalidOperationError:
            return False
        return True

    try:
        names = rows.collect_schema().names()
    except pl.exceptions.PanicException as error:
        if "interval" not in str(error):
            raise
        raise InputError("a column has type INTERVAL; save it as a number, or drop it") from None
    if not names:
        raise InputError("it is empty")
    lacking = [] if reads(names) else [name for name in names if not reads([name])]
    notes = [f"columns left out, as their type cannot be read: {listed(lacking)}"] * bool(lacking)
    return rows.drop(lacking), notes


def _plain(cells: pl.Series) -> pl.Series:
    """In a type whose every cell Python can hold."""
    dtype = cells.dtype
    if isinstance(dtype, pl.Extension):
        return _plain(cells.ext.storage())
    if isinstance(dtype, pl.Struct) and is_spark_vector(cells.struct.fields):
        if (cells.struct.field("type") == 1).all():
            return cells.struct.field("values").alias(cells.name)
        return pl.Series(cells.name, list(map(dense, cells)), pl.List(pl.Float64))
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.DataFrame(map(_plain, cells.struct.unnest())).to_struct(cells.name)
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_temporal():
        return cells.to_physical().cast(pl.List(pl.String))
    if isinstance(dtype, pl.Datetime | pl.Date):
        return plain_times(cells)
    return cells.cast(pl.String) if isinstance(dtype, pl.Decimal) else cells


def plain_times(cells: pl.Series) -> pl.Series:
    """As text if some are past the year 9999, as a database's `infinity` is."""
    unit = cells.dtype.time_unit if isinstance(cells.dtype, pl.Datetime) else "D"
    ticks = cells.to_physical().cast(pl.Int64)
    if not (ticks // _TICKS_A_DAY[unit]).is_between(_FIRST_DAY, _LAST_DAY).all():
        moments = ticks.fill_null(0).to_numpy().astype(f"datetime64[{unit}]")
        return pl.Series(cells.name, np.datetime_as_string(moments, "s")).set(ticks.is_null(), None)
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        try:
            ZoneInfo(cells.dtype.time_zone)
        except (KeyError, ValueError):
            return ticks.cast(pl.Datetime(cells.dtype.time_unit, "UTC"))
    return cells
