"""JSON Lines, and a JSON array: flat or nested objects, in the forms of the samples topic."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from confacq_stream._errors import InputError
from confacq_stream.features.columns import MAX_WIDTH, locate
from confacq_stream.formats.tables.sources.nested import VERDICTS, Record, Shape, decoded
from confacq_stream.formats.tables.sources.table import Chunk, Numeric, Table, Wanted, chunk_rows

MAX_ARRAY_BYTES = 200_000_000
_RECORDS_FOR_COLUMNS = 50_000


def open_json_lines(
    first: str, rest: Iterator[str], request: Wanted, whole: Iterable[str] = ()
) -> Table:
    """The columns are the keys in the `whole` of a file, or in the first block of a pipe."""
    records, lines = list(_records(first)), first.encode().split(b"\n")
    if not records:
        start = next((at for at, text in enumerate(lines, start=1) if text.strip()), None)
        cause = f"line {start}: expected one JSON object a line, or one array of objects"
        raise InputError(cause if start else "it is empty")
    shape, sought = Shape(records, request), request.features or request.stored
    if not sought or None in locate(sought, shape.names):
        later = (record for block in islice(whole, 1, None) for record in _records(block))
        if novel := list(_with_new_keys(later)):
            shape = Shape(records + novel, request)
    del records, lines

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        line = 1
        for block in chain([first], rest):
            yield _chunk(block.encode(), line, shape, numeric())
            line += block.count("\n")

    return Table(shape.names, chunks, shape.named, notes=shape.notes)


def open_json_array(stream: IO[bytes], request: Wanted) -> Table:
    content = stream.read(MAX_ARRAY_BYTES + 1)
    if len(content) > MAX_ARRAY_BYTES:
        limit = f"{MAX_ARRAY_BYTES // 10**6} MB"
        raise InputError(f"a JSON array is read whole, and may have {limit}; save it as JSON Lines")
    try:
        records = from_json(content.decode(request.options.encoding).removeprefix("\ufeff"))
    except ValueError as error:
        raise InputError(f"not one JSON array: {error}") from None
    objects = (record for record in records if isinstance(record, dict))
    shape = Shape([*islice(objects, _RECORDS_FOR_COLUMNS), *_with_new_keys(objects)], request)

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        for start in range(0, len(records), step := chunk_rows(len(shape.names))):
            chunk = shape.chunk(enumerate(records[start : start + step], start + 1), numeric())
            yield _with_payloads(chunk, records, 1, shape)

    return Table(shape.names, chunks, shape.named, unit="row", notes=shape.notes)


def _records(block: str) -> Iterator[Record]:
    for line in block.encode().split(b"\n"):
        with suppress(InputError):
            yield decoded(line)


def _with_new_keys(records: Iterable[Record]) -> Iterator[Record]:
    """The records that are the first to have some key, at any depth."""

    def paths(record: Record, above: str = "") -> set[str]:
        inner = (paths(cell, f"{above}{k}.") for k, cell in record.items() if type(cell) is dict)
        return {above + key for key in record}.union(*inner)

    seen: set[str] = set()
    for record in records:
        if len(seen) <= MAX_WIDTH and not (own := paths(record)) <= seen:
            seen |= own
            yield record


def _chunk(block: bytes, first: int, shape: Shape, numeric: Collection[int]) -> Chunk:
    texts = block[:-1].split(b"\n")
    frame = _at_once(block, shape, numeric)
    if frame is not None and frame.height == len(texts):
        chunk = Chunk(frame, first + np.arange(len(texts)))
    else:
        chunk = shape.chunk((pair for pair in enumerate(texts, first) if pair[1].strip()), numeric)
    return _with_payloads(chunk, texts, first, shape) if b'"payload"' in block else chunk


def _with_payloads(chunk: Chunk, records: list[Any], first: int, shape: Shape) -> Chunk:
    lines = chunk.lines
    return replace(chunk, payload=lambda row: shape.payload(records[lines[row] - first]))


def _at_once(block: bytes, shape: Shape, numeric: Collection[int]) -> pl.DataFrame | None:
    """The block through Polars, if every line is complete and shaped like the file's first."""
    # Polars would spell true and false differently as text.
    if b"true" in block or b"false" in block or shape.vectors or not block.startswith(b"{"):
        return None
    if b'"answer"' in block and any(f'"{word}"'.encode() in block for word in VERDICTS):
        return None
    try:
        schema = _schema(shape, numeric)
        frame = shape.at_once(pl.read_ndjson(block, schema=schema), gaps=False)
    except (InputError, pl.exceptions.PolarsError):
        return None
    # Polars turns a list or an object into text where text is asked for.
    texts = [] if frame is None else [cells for cells in frame if cells.dtype == pl.String]
    return None if any(cells.str.contains(r"^[\[{]").any() for cells in texts) else frame


def _schema(shape: Shape, numeric: Collection[int]) -> dict[str, Any]:
    """The Polars type of each field that makes a column.

    Each field of an example record gets a serial number, and `shape.cells` shows where it lands.
    """
    serials = iter(range(2**62))

    def numbered(cell: Any) -> Any:
        if isinstance(cell, dict):
            return {name: numbered(inner) for name, inner in cell.items()}
        return [next(serials) for _ in cell] if isinstance(cell, list) else next(serials)

    record = numbered(reduce(_merged, shape.examples.values(), {}))
    found = shape.cells(record)
    if not all(isinstance(serial, int) for serial in found):
        raise InputError("a column is absent, or holds lists or objects")
    places = {serial: place for place, serial in enumerate(found)}

    def dtype(cell: Any) -> Any:
        if isinstance(cell, dict):
            fields = {name: kind for name, inner in cell.items() if (kind := dtype(inner))}
            return pl.Struct(fields) if fields else None
        if not isinstance(cell, list):
            return (
                None if cell not in places else pl.Float64 if places[cell] in numeric else pl.String
            )
        if kinds := set(map(dtype, cell)) - {None}:
            if kinds != {pl.Float64}:
                raise InputError("a list holds text")
            return pl.List(pl.Float64)
        return None

    return {name: kind for name, cell in record.items() if (kind := dtype(cell))}


def _merged(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {name: _merged(one.get(name), cell) for name, cell in other.items()}
    return other if one is None else one
