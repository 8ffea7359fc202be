"""A folder of parts, as Spark, Dask and Hive write a table, in any one format."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.features.columns import locate
from confacq_stream.formats.tables.sources.table import Chunk, Numeric, Table, Wanted

Opener = Callable[[Path, Wanted], AbstractContextManager[Table]]

# These keep deleted rows in their parts, and say elsewhere which parts count.
_LOGGED_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parts_of(folder: Path) -> list[Path]:
    """In the order of their names. Markers and checksums start with _ or a dot."""

    def counts(path: Path) -> bool:
        hidden = any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
        return not hidden and path.is_file() and path.stat().st_size > 0

    return sorted(filter(counts, folder.rglob("*")))


def open_folder(folder: Path, request: Wanted, stack: ExitStack, open_part: Opener) -> Table:
    """A folder named `day=3` on the way to a part gives its rows a column `day`."""
    for marker, name in _LOGGED_FORMATS.items():
        if (folder / marker).exists():
            raise InputError(f"it is a {name} table, which keeps old rows; save it as Parquet")
    parts = parts_of(folder)
    kinds = sorted({part.suffix for part in parts})
    if len(kinds) != 1:
        found = f"files of several kinds: {listed(kinds)}" if kinds else "no file"
        raise InputError(f"a folder must hold the parts of one table, but it has {found}")
    first = stack.enter_context(open_part(parts[0], request))
    if first.sparse and len(parts) > 1:
        raise InputError("its parts are sparse and may differ in width; join them into one file")
    keys = [key for key in _keys(parts[0], folder) if key not in first.names]

    def chunks_of(part: Path, table: Table, numeric: Numeric) -> Iterator[Chunk]:
        name = str(part.relative_to(folder))
        same = table.names == first.names
        places = list(range(len(first.names))) if same else locate(first.names, table.names)
        if extra := [own for at, own in enumerate(table.names) if at not in {*places}]:
            raise InputError(f"it has columns that {parts[0].name} lacks: {listed(extra)}")
        values = _keys(part, folder)
        for chunk in table.chunks(partial(_moved, numeric, places)):
            # Spark's JSON has no key for a gap, so a part may lack a column.
            columns = [pl.lit(None, pl.String) if at is None else pl.nth(at) for at in places]
            columns += [pl.lit(values.get(key), pl.String) for key in keys]
            frame = chunk.frame.select(cells.alias(str(at)) for at, cells in enumerate(columns))
            yield replace(chunk, frame=frame, part=name)

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        yield from chunks_of(parts[0], first, numeric)
        for part in parts[1:]:
            with open_part(part, request) as table:
                yield from chunks_of(part, table, numeric)

    return replace(first, names=[*first.names, *keys], chunks=chunks)


def _moved(numeric: Numeric, places: Sequence[int | None]) -> Collection[int]:
    wanted = numeric()
    return {place for at, place in enumerate(places) if place is not None and at in wanted}


def _keys(part: Path, folder: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in part.parent.relative_to(folder).parts if "=" in name)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}
