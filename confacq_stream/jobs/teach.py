"""Labels from elsewhere: rows of a table that nobody asked for, but that have their features."""

import logging
from contextlib import suppress
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.features.columns import locate
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.tables.answers import Spellings
from confacq_stream.formats.tables.label_cells import LabelCheck, unwrapped
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_rows, report_rejected
from confacq_stream.formats.tables.sameness import same_values
from confacq_stream.formats.tables.sources import open_table
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.jobs.queues import wait_for
from confacq_stream.jobs.sheets import known_classes
from confacq_stream.labellers.queue import SKIP
from confacq_stream.replay.rereading import quietly, source_of
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.ledger.view import LedgerView

log = logging.getLogger(__name__)


def teach_from(table: Path, folder: Path, reading: TableOptions, model: str | None) -> set[int]:
    """Learn the labelled rows that were never asked for, and give their data row numbers.

    A table that lacks the feature columns teaches nothing. Nor does one that has other rows under
    bought ids, as it is the wrong table, or one of its columns was sorted alone.
    """
    with LedgerView.open(folder) as ledger:
        space, bought = ledger.space(), {each.id: each.values for each in ledger.purchases()}
        classes = known_classes(ledger)
    columns = {"embed": space.embedded, "keep": (), "probabilities": None}
    try:
        with quietly():  # most tables are sheets, whose other columns need no remark
            batch = read_rows(table, space, reading.model_copy(update=columns), labelled=True)
        if batch.rejected and not len(batch):
            raise InputError(f"{table}: {batch.rejected[0]}")
    except InputError as error:
        with suppress(InputError), open_table(table, Wanted(reading)) as opened:
            if any(at is not None for at in locate(space.columns, opened.names)):
                log.warning("Rows that were not asked for cannot be learnt. %s", error)
        return set()
    ids, has_ids = Spellings(bought), batch.has_ids
    met = ((at, bought.get(id)) for at, id in enumerate(batch.ids))
    if has_ids and not all(row is None or same_values(row, batch.values[at]) for at, row in met):
        log.warning("%s: no unasked row is learnt, as bought ids have other features here", table)
        return set()
    labels = [unwrapped(batch.label(at) or "") for at in range(len(batch))]
    check = LabelCheck(classes, set(labels))
    faults = {label: check.fault(label) for label in set(labels)}
    labelled = [at for at, label in enumerate(labels) if label not in ("", SKIP)]
    if not (new := [at for at in labelled if not (has_ids and ids.meant_by(batch.ids[at]))]):
        return set()
    report_rejected(table, batch.rejected)
    wait_for(folder)
    learnt, progress = [], Checkpoint()
    with State.reopen(folder, model) as state:
        for at in new:
            try:
                if cause := faults[labels[at]]:
                    raise RefusedLabel(cause)
                state.books.classifier.resolve(labels[at])
                learnt.append(at)
            except RefusedLabel as refusal:
                log.warning("%s: set aside data row %d: %s", table, batch.rows[at], refusal)
        names = [batch.ids[at] for at in learnt] if batch.has_ids else None
        with state.books.one_refit():
            taught, warnings = state.books.teach(
                batch.values[learnt], [labels[at] for at in learnt], names
            )
        progress.sources.update((row.number, source_of(batch, learnt[at])) for at, row in taught)
        state.commit(progress, history=True)
    for warning in warnings:
        log.warning("%s: %s", table, warning)
    return set(batch.rows[learnt].tolist())
