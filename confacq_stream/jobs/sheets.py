"""Writing tables for people to fill in, without replacing labels that are nowhere else."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.output import write_table
from confacq_stream.jobs.sheet_pictures import shown_in
from confacq_stream.labellers.queue import SKIP
from confacq_stream.store.ledger.records import Source
from confacq_stream.store.ledger.view import LedgerView

_MOST_KEPT = 100  # columns; the payloads of a topic may each have fields of their own
_FOR_PEOPLE = ("predicted", "labelled_as", "suggested", "label", "id")
_FOR_PROGRAMS = ("gain", "row", "probability", "reason")  # a workbook of purchases hides them


def write_sheet(
    out: Path,
    columns: dict[str, Any],
    sources: Sequence[Source],
    space: FeatureSpace,
    known: Mapping[str, Collection[str]],
    classes: Sequence[str],
    spreadsheet: bool | None,
) -> None:
    """Lay it out in the order of the work: the sample, the guess, the label, then what is ours.

    `known` has the labels, by id, that are safe elsewhere. A file with others is set aside.
    """
    payloads, paths = shown_in(out, [source.payload for source in sources], space.images)
    whole = with_payloads(columns, payloads)
    whole = with_cells(whole, _features(space, sources))
    order = [name for name in whole if name not in columns]
    order += [name for name in _FOR_PEOPLE if name in columns]
    laid_out = {name: whole[name] for name in (*order, *columns)}
    hidden = [name for name in columns if name in _FOR_PROGRAMS] if "gain" in columns else []
    write_table(out, laid_out, spreadsheet, classes, known, [*hidden, *paths])


def write_for(
    ledger: LedgerView,
    out: Path,
    columns: dict[str, Any],
    sources: Sequence[Source],
    inert: bool | None,
) -> None:
    classes = known_classes(ledger) if out.suffix.lower() == ".xlsx" else ()  # slow to read
    write_sheet(out, columns, sources, ledger.space(), known_labels(ledger), classes, inert)


def with_payloads(columns: dict[str, Any], payloads: Sequence[Any]) -> dict[str, Any]:
    fields = [each if isinstance(each, dict) else {"payload": each} for each in payloads]
    names = dict.fromkeys(name for each in fields for name in each)
    kept = {name: [each.get(name) for each in fields] for name in islice(names, _MOST_KEPT)}
    if all(cell is None for cell in kept.get("payload", ())):
        kept.pop("payload", None)
    return with_cells(columns, kept)


def _features(space: FeatureSpace, sources: Sequence[Source]) -> dict[str, list[Any]]:
    """The features as they came. More than a person can read are pixels or a vector."""
    plain = [column.name for column in space.plain] if len(space.plain) <= _MOST_KEPT else []
    names = [*space.embedded, *plain]
    rows = [
        space.flattened(cells)
        if isinstance(cells, dict)
        else dict(zip(space.columns, cells, strict=False))
        for cells in (source.features or {} for source in sources)
    ]
    found = {name: [_plainly(row.get(name)) for row in rows] for name in names}
    # A feature that is in the payload, as a table's text is, is on the sheet already.
    kept = {name for each in sources if isinstance(each.payload, dict) for name in each.payload}
    return {name: cells for name, cells in found.items() if name not in kept}


def _plainly(cell: Any) -> Any:
    """An age of 58 is stored as 58.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def with_cells(columns: dict[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    # A kept column must not take the name, in any case, of one that is read when it comes back.
    taken = {"annotator", "label", *(name.strip().casefold() for name in columns)}
    columns = dict(columns)
    for name, cells in more.items():
        heading = name
        while heading.strip().casefold() in taken:
            heading = f"kept_{heading}"
        taken.add(heading.strip().casefold())
        columns[heading] = cells
    return columns


def known_labels(ledger: LedgerView) -> dict[str, set[str]]:
    """For each purchase's id, every label that it has been given."""
    ids, labels = ledger.purchase_columns("id", "label").values()
    known: dict[str, set[str]] = defaultdict(set)
    for id, label in zip(ids, labels, strict=True):
        known[id] |= {label} - {None}
    for answer in ledger.answers():
        known[ids[answer.purchase]].add(SKIP if answer.label is None else answer.label)
    return dict(known)


def known_classes(ledger: LedgerView) -> list[str]:
    """The classes to choose among. A typing mistake drops out once it has been corrected."""
    if classes := ledger.settings().classes:
        return list(classes)
    labels, predicted = ledger.purchase_columns("label", "predicted").values()
    given = ledger.given()
    return sorted({*given.labels, *given.space.remote_classes, *labels, *predicted} - {None, ""})
