"""How far a state has read each log, so that a resumed replay starts at the very next row."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream._arrays import Indices
from confacq_stream._errors import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.batches import Batch
from confacq_stream.formats.tables.sameness import spellings
from confacq_stream.formats.tables.sources import name_of
from confacq_stream.records.block import Ids, Samples

_HOPELESS = 100_000  # give up if this many rows are rejected before any is usable


@dataclass(slots=True)
class Bookmark:
    rows: int = 0  # offered to the engine
    rejected: int = 0
    checksum: int = 0  # of the offered rows, whatever the batches they came in
    finished: bool = False


class Bookmarks:
    """Finds one log's bookmark among the `stored` ones. Rows are compared as values of `space`."""

    def __init__(self, log: Path, space: FeatureSpace, stored: Mapping[str, Any]) -> None:
        self._log, self._space, self._stored = log, space, stored

    def name(self, first: Batch) -> str:
        """A log is known by its first row, so it may be moved, piped or appended to."""
        cells = self._content(first, range(1), "<f4")
        ids = [id.encode(errors="replace") for id in spellings(first.ids[0])]
        names = [hashlib.sha256(cells + id).hexdigest()[:16] for id in ids]
        return next((name for name in names if name in self._stored), names[0])

    def find(self, first: Batch) -> Bookmark:
        """Where to go on in this log. A new one continues the stream, if it safely can."""
        log = name_of(self._log)
        if (known := self._stored.get(self.name(first))) is not None:
            return Bookmark(**known)
        if not all(mark["finished"] for mark in self._stored.values()):
            raise InputError(f"{log} is not the log that this state is part-way through")
        if self._stored and first.ids[0] == str(first.rows[0]):
            raise InputError(
                f"{log} is not the log that this state has read. A further log can continue it "
                "only with ids of its own, as row numbers would repeat: name their column with `id`"
            )
        return Bookmark()

    def advance(self, mark: Bookmark, batch: Batch, rows: range) -> None:
        mark.rows += len(rows)
        mark.checksum = zlib.crc32(self._content(batch, rows), mark.checksum)

    def unread(self, batches: Iterator[Batch], mark: Bookmark) -> Iterator[tuple[Batch, int]]:
        """Each batch with the position of its first new row, checking the rows read before."""
        expected, again = (mark.rows, mark.checksum), Bookmark()
        changed = InputError(
            f"{name_of(self._log)} no longer begins with the {mark.rows:,} rows that this state "
            "has read"
        )
        for batch in batches:
            old = min(expected[0] - again.rows, len(batch.values))
            if old:
                self.advance(again, batch, range(old))
                if again.rows == expected[0] and again.checksum != expected[1]:
                    raise changed
            yield batch, old
        if again.rows < expected[0]:
            raise changed

    def _content(self, batch: Batch, rows: range, dtype: str | None = None) -> bytes:
        values, space = batch.values[rows.start : rows.stop], self._space
        if not space.embedded:
            return np.asarray(values, dtype).tobytes()
        # A vector's last digits depend on the processor, so its text stands in for it.
        numbers = np.delete(values, space.vectors, axis=1).tolist()
        texts = ([_as_written(batch, row, name) for name in space.embedded] for row in rows)
        return "".join(map(json.dumps, zip(numbers, texts, strict=True))).encode()


def _as_written(batch: Batch, row: int, name: str) -> str | None:
    """An image goes by its file's name alone, so that the log's folder may move."""
    cell: str | None = batch.payload(row).get(name)
    return cell and Path(cell).name if name in batch.space.images else cell


def with_first_row(log: Path, batches: Iterator[Batch]) -> tuple[Batch, Iterator[Batch]]:
    """The first batch that has a usable row, and all the batches."""
    ahead, rejected = [], []
    for batch in batches:
        ahead.append(batch)
        if len(batch):
            return batch, chain(ahead, batches)
        rejected += batch.rejected
        if len(rejected) >= _HOPELESS:
            break
    if not rejected:
        raise InputError(f"{name_of(log)} has no rows")
    raise InputError(
        f"none of the first {len(rejected):,} rows of {name_of(log)} can be used; {rejected[0]}"
    )


@dataclass(frozen=True, slots=True)
class _PickedIds:
    ids: Ids
    picked: range | Indices

    def __getitem__(self, position: int, /) -> str:
        return self.ids[int(self.picked[position])]


def samples_of(batch: Batch, picked: range | Indices, now: float) -> Samples:
    """Some of a batch's rows. A time after `now` is a mistake that must not move the clock on."""
    rows = slice(picked.start, picked.stop) if isinstance(picked, range) else picked
    times = None if batch.times is None else np.minimum(batch.times[rows], now)
    return Samples(batch.values[rows], _PickedIds(batch.ids, picked), times)
