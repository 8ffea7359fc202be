"""Writing tables for people to fill in, without replacing labels that are nowhere else."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from confacq_stream.formats.tables.output import write_table
from confacq_stream.labellers.queue import SKIP
from confacq_stream.store.ledger.view import LedgerView

_MOST_KEPT = 100  # columns; the payloads of a topic may each have fields of their own


def write_sheet(
    out: Path,
    columns: dict[str, Any],
    payloads: Sequence[Any],
    known: Mapping[str, Collection[str]],
    classes: Sequence[str],
    spreadsheet: bool | None,
) -> None:
    """`known` has the labels, by id, that are safe elsewhere. A file with others is set aside."""
    choices = classes if "label" in columns else None
    write_table(out, with_payloads(columns, payloads), spreadsheet, choices, known)


def write_for(
    ledger: LedgerView,
    out: Path,
    columns: dict[str, Any],
    payloads: Sequence[Any],
    inert: bool | None,
) -> None:
    classes = known_classes(ledger) if out.suffix.lower() == ".xlsx" else ()  # slow to read
    write_sheet(out, columns, payloads, known_labels(ledger), classes, inert)


def with_payloads(columns: dict[str, Any], payloads: Sequence[Any]) -> dict[str, Any]:
    fields = [each if isinstance(each, dict) else {"payload": each} for each in payloads]
    names = dict.fromkeys(name for each in fields for name in each)
    # A kept column must not take the name, in any case, of one that is read when it comes back.
    taken, columns = {"annotator", "label", *columns}, dict(columns)
    for name in islice(names, _MOST_KEPT):
        cells = [each.get(name) for each in fields]
        if name == "payload" and all(cell is None for cell in cells):
            continue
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
