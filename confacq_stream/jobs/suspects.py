"""Labels that the model disagrees with, as a sheet for a second look."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.estimates.scarcity import too_scarce
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.jobs.export import LabelledRows
from confacq_stream.jobs.sheets import write_for, write_sheet
from confacq_stream.replay.rereading import source_of
from confacq_stream.store.given import Given, read_given, start_classifier, stored_settings
from confacq_stream.store.ledger.records import Source
from confacq_stream.store.ledger.view import LedgerView

_FEWEST = 10
_ONLY_DISAGREEMENT = (
    "These are the labels that the model disagrees with, so its own mistakes are among them. With "
    "few labels, or bought ones, half may be listed though all are right: check each, from the top."
)


def suspects_in_state(
    ledger: LedgerView, out: Path, model: str | None, spreadsheet: bool
) -> dict[str, Any]:
    """A training row is judged too. It has no id, as it is corrected in its own file."""
    rows = LabelledRows.read(ledger)
    given = len(rows.given.train)
    places = {
        "id": [None] * given + [each.id if each.number >= 0 else None for each in rows.bought],
        "training_row": [*range(given)] + [None] * len(rows.bought),
    }
    settings = stored_settings(ledger, model)
    found, columns, result = judge(rows.given, settings, rows.values, rows.labels, places)
    write_for(ledger, out, columns, _with_features(rows, found), spreadsheet)
    return result


def suspects_in_files(
    train: Sequence[Path],
    reading: TableOptions,
    settings: ModelSettings,
    out: Path,
    spreadsheet: bool,
) -> dict[str, Any]:
    from confacq_stream.formats.tables.reading import read_rows

    given = read_given(train, None, reading, settings.scale)
    batches = [(path, read_rows(path, given.space, reading, labelled=True)) for path in train]
    rows = [(path, b, at) for path, b in batches for at in range(len(b)) if b.label(at) is not None]
    places: dict[str, list[Any]] = {
        "id": [batch.ids[at] for _, batch, at in rows],
        "row": [batch.rows[at] for _, batch, at in rows],
    }
    if len(train) > 1:
        places["file"] = [str(path) for path, _, _ in rows]
    values = np.array([batch.values[at] for _, batch, at in rows])
    labels = [str(batch.label(at)) for _, batch, at in rows]
    found, columns, result = judge(given, settings, values, labels, places)
    sources = [source_of(*rows[row][1:]) for row in found]
    write_sheet(out, columns, sources, given.space, {}, sorted(set(labels)), spreadsheet)
    return {"seen": len(rows), "spent": 0, "budget": None, "rejected": 0} | result


def _with_features(rows: LabelledRows, found: list[int]) -> list[Source]:
    """A training row's features are stored only as values."""
    sources, cells = rows.sources, rows.given.space.cells
    return [
        sources[row]._replace(features=sources[row].features or cells(rows.values[row]))
        for row in found
    ]


def judge(
    given: Given,
    settings: ModelSettings,
    values: Values,
    labels: list[str],
    places: dict[str, list[Any]],
) -> tuple[list[int], dict[str, Any], dict[str, Any]]:
    """The rows whose label a model that never saw them finds less likely than another class."""
    from confacq_stream.estimates.folds import suspicion  # it loads scikit-learn

    classes = len(set(labels))
    if len(labels) < _FEWEST or classes < 2:
        raise InputError(f"judging labels takes at least {_FEWEST} of them, in two or more classes")
    if too_scarce(np.unique(labels, return_inverse=True)[1].astype(np.int32)):
        raise InputError("most classes have only one or two labels, so every one would look wrong")
    shares, rivals = suspicion(start_classifier(given, settings), values, labels, settings.seed)
    found = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 1 / 2)].tolist()
    judged: dict[str, Any] = {"labelled_as": labels, "suggested": rivals, "suspicion": shares}
    columns = {name: [cells[row] for row in found] for name, cells in (places | judged).items()}
    result = {
        "judged": len(labels),
        "rows": len(found),
        "notes": [_ONLY_DISAGREEMENT] * bool(found),
    }
    return found, columns | {"label": [None] * len(found)}, result
