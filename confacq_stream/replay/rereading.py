"""Finding a state's place in its log again, once the log is read with other columns or ids."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.features.pictures.previews import with_previews
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import Batch, read_batches
from confacq_stream.replay.bookmarks import Bookmark, Bookmarks, with_first_row
from confacq_stream.store.carrying import cells_of
from confacq_stream.store.folder import Rereading
from confacq_stream.store.ledger.records import Source
from confacq_stream.store.ledger.view import LedgerView


def reread(
    log: Path, ledger: LedgerView, space: FeatureSpace, reading: TableOptions, time: str | None
) -> Rereading | None:
    """The log's bookmark in `space`, and its bought rows. None if the state has not read it."""
    stored, fixed, old_space = ledger.facts().get("logs", {}), ledger.fixed(), ledger.given().space
    old = Bookmarks(log, old_space, stored)
    ignore = tuple(name for name in reading.ignore if name not in old_space.columns)
    as_before = {"id": fixed.get("id"), "ignore": ignore, "embed": old_space.embedded}
    try:
        batches = read_batches(
            log, old_space, reading.model_copy(update=as_before), fixed.get("time")
        )
        first, batches = with_first_row(log, batches)
    except InputError:  # it lacks the old columns
        return None
    if (name := old.name(first)) not in stored:
        return None
    before = old.find(first)
    last_row = _last_row(old.unread(batches, before))

    bought = ledger.purchase_columns("row", "id")
    ids = dict(zip(bought["row"], bought["id"], strict=True))
    new, mark, cells = Bookmarks(log, space, stored), Bookmark(finished=before.finished), {}
    first, batches = with_first_row(log, read_batches(log, space, reading, time))
    for batch in batches:
        rows = range(batch.rows.searchsorted(last_row, "right"))
        new.advance(mark, batch, rows)
        mark.rejected += sum(rejection.row <= last_row for rejection in batch.rejected)
        for place, row in enumerate(batch.rows[: rows.stop].tolist()):
            if row in ids and ids[row] == batch.ids[place]:
                cells[ids[row]] = cells_of(batch.features(place), batch.payload(place))
    logs = {key: each for key, each in stored.items() if key != name}
    return Rereading({"logs": logs | {new.name(first): asdict(mark)}}, cells)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence a reading of a table whose warnings another reading gives, or nobody needs."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def source_of(batch: Batch, position: int, previews: bool = True) -> Source:
    payload = with_previews(batch.payload(position), batch.space.images if previews else ())
    return Source(int(batch.rows[position]), features=batch.features(position), payload=payload)


def _last_row(batches: Iterator[tuple[Batch, int]]) -> int:
    return max((int(batch.rows[read - 1]) for batch, read in batches if read), default=-1)
