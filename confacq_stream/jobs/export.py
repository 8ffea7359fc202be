"""What a ledger can hand over: its purchases, the enlarged training set, and its two models."""

from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from tempfile import gettempdir
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.bias import weights as weighing
from confacq_stream.books.answers import LLM
from confacq_stream.books.restarts import Resume
from confacq_stream.features.columns import Column, locate
from confacq_stream.features.dates import as_iso
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.output import atomic_path, check_output, write_table
from confacq_stream.jobs.sheets import known_labels, write_for
from confacq_stream.labellers.queue import SKIP
from confacq_stream.records.purchase import Bought
from confacq_stream.store.given import start_books, stored_books, stored_settings
from confacq_stream.store.ledger import schema as ledger_schema
from confacq_stream.store.ledger.records import Given, Source
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import read_rounds

Weights = Literal["inverse", "surrogate", "post-stratified"]
_EXPORTED = ("id", "predicted", "gain", "row", "probability", "reason", "label")


def check_target(
    out: Path, folder: Path | None, table: bool = True, inputs: Iterable[Path | None] = ()
) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if folder and not folder.exists() and out.parent.resolve() == folder.resolve():
        out = Path(gettempdir(), out.name)  # its folder is yet to be made, so only its name counts
    check_output(out, table, inputs=(*inputs, folder and folder / ledger_schema.FILE_NAME))


def export_purchases(
    ledger: LedgerView, out: Path, weights: Weights | None = None, spreadsheet: bool | None = None
) -> dict[str, Any]:
    columns, sources = _purchases(ledger)
    summary = {"rows": len(sources), "notes": []}
    if weights is not None:
        columns["weight"] = _weights(ledger, weights, slice(None))
        summary |= _about_weights(ledger, weights, columns["weight"])
    write_for(ledger, out, columns, sources, spreadsheet)
    return summary


def export_round(ledger: LedgerView, out: Path, first: int, spreadsheet: bool | None) -> None:
    """The sheet of a selection's last round, whose purchases are numbered from `first`."""
    columns, sources = _purchases(ledger)
    del columns["probability"], columns["reason"]
    columns = {name: cells[first:] for name, cells in columns.items()}
    write_for(ledger, out, columns, sources[first:], spreadsheet)


def export_pending(ledger: LedgerView, out: Path, spreadsheet: bool | None) -> dict[str, Any]:
    """A sheet of the requests that are still open, ties included."""
    columns, sources = _purchases(ledger)
    is_open = [state == "pending" for state in ledger.purchase_columns("state")["state"]]
    columns = {name: list(compress(cells, is_open)) for name, cells in columns.items()}
    write_for(ledger, out, columns, list(compress(sources, is_open)), spreadsheet)
    return {"rows": sum(is_open)}


def export_answers(ledger: LedgerView, out: Path, spreadsheet: bool | None) -> dict[str, Any]:
    """Every answer in the order in which it came, whether or not it stands."""
    answers, ids = ledger.answers(), ledger.purchase_columns("id")["id"]
    columns = {
        "id": [ids[answer.purchase] for answer in answers],
        "annotator": [answer.annotator.removeprefix(LLM) or None for answer in answers],
        "label": [SKIP if answer.label is None else answer.label for answer in answers],
        "answered_at": [answer.answered_at for answer in answers],
    }
    write_table(out, columns, spreadsheet, known=known_labels(ledger))
    return {"rows": len(answers)}


def export_training(
    ledger: LedgerView, out: Path, weights: Weights | None = None, spreadsheet: bool = False
) -> dict[str, Any]:
    """The training rows and the labelled purchases, as a file that `train` takes."""
    rows = LabelledRows.read(ledger)
    given, bought = rows.given, [each for each in rows.bought if each.number >= 0]
    columns = feature_columns(given.space, rows.values, rows.sources)
    columns[given.label_column] = rows.labels
    summary: dict[str, Any] = {"rows": len(rows.labels), "notes": []}
    if weights is not None:
        if "weight" in columns:
            raise InputError("the training file has a column named weight, so none can be added")
        weight = _weights(ledger, weights, [purchase.number for purchase in bought])
        if weights == "surrogate":
            weight = np.array([purchase.sed for purchase in bought], float)
        elif weight.any():
            weight /= weight.mean()
        columns["weight"] = np.concatenate([np.ones(len(rows.labels) - len(bought)), weight])
        summary |= _about_weights(ledger, weights, columns["weight"])
        summary["notes"].append("To give this file as --train, add --ignore weight.")
    if lacking := ledger.status()["labelled"] - len(bought):
        why = "which lack today's columns or are training rows by now"
        summary["notes"].append(f"Left out: {lacking:,} bought rows, {why}.")
    write_table(out, columns, spreadsheet, known=known_labels(ledger))
    return summary


class LabelledRows(NamedTuple):
    """The given rows, followed by the taught and the bought ones that have the same columns."""

    given: Given
    bought: list[Bought]
    values: Values
    labels: list[str]
    sources: list[Source]

    @classmethod
    def read(cls, ledger: LedgerView) -> Self:
        given, (purchases, received) = ledger.given(), ledger.examples()
        usable = [each.label is not None and len(each.values) > 0 for each in purchases]
        bought = list(compress(purchases, usable))
        values = np.vstack([given.train, *(purchase.values for purchase in bought)])
        sources = [
            Source(payload={name: texts[row] for name, texts in given.texts.items()})
            for row in range(len(given.train))
        ]
        labels = [*given.labels, *(str(purchase.label) for purchase in bought)]
        return cls(given, bought, values, labels, [*sources, *compress(received, usable)])


def feature_columns(space: FeatureSpace, values: Values, sources: list[Source]) -> dict[str, Any]:
    """Rows' features as the user gave them, column by column."""
    columns: dict[str, Any] = {}
    for place, column in enumerate(space.plain):
        columns[column.name] = _cells(column, values[:, place])
        # Only its source still has a word that the first rows lacked.
        if len(lost := np.flatnonzero(column.lost_words(values[:, place]))):
            columns[column.name] = [
                None if c is None or c != c else str(c) for c in columns[column.name]
            ]
            for row in lost:
                columns[column.name][row] = _as_written(sources[row], column.name, place)
    for place, name in enumerate(space.embedded, len(space.plain)):
        columns[name] = [_as_written(source, name, place) for source in sources]
    sent = values[:, space.vectors.stop :].T
    return columns | dict(zip(space.columns[len(columns) :], sent, strict=True))


def export_model(ledger: LedgerView, out: Path, model: str | None) -> None:
    """The classifier as of its last refit, rebuilt from the logged labels."""
    classifier = stored_books(ledger, model).classifier
    if classifier.space.remote_classes:
        raise InputError("the model lives elsewhere: only its `probabilities` are known here")
    if (estimator := classifier.portable()) is None:
        raise InputError("there is no model yet, as no label has come")
    _dump(estimator, out)


def export_pipeline(ledger: LedgerView, out: Path, model: str | None) -> None:
    _dump(stored_books(ledger, model).classifier.plain_pipeline(), out)


def export_regressor(ledger: LedgerView, out: Path, model: str | None) -> None:
    from confacq_stream.formats.wire.regressor_file import write_regressor
    from confacq_stream.stream.engine import Engine

    stored = stored_settings(ledger, model)
    # A selection keeps no regressor, so one is grown now.
    settings = stored.model_copy(update={"scorer": "verified"}) if read_rounds(ledger) else stored
    resume = Resume(ledger.snapshot(), ledger.examples()[0], before=stored)
    engine = start_books(Engine, ledger.given(), settings, resume)
    write_regressor(out, engine.classifier.space, engine.screen())


def _dump(estimator: Any, out: Path) -> None:
    import joblib

    with atomic_path(out) as draft:
        joblib.dump(estimator, draft)


def _purchases(ledger: LedgerView) -> tuple[dict[str, Any], list[Source]]:
    columns = ledger.purchase_columns(*_EXPORTED)
    if ledger.fixed().get("command") == "run" or None in columns["row"]:
        del columns["row"]
    columns["predicted"] = [label or None for label in columns["predicted"]]
    return columns, ledger.sources()


def _weights(ledger: LedgerView, kind: Weights, kept: Any) -> Floats:
    stored = ledger.purchase_columns("probability", "predicted", "sed")
    chances, predicted, seds = (np.array(cells, object)[kept].tolist() for cells in stored.values())
    if kind == "surrogate":
        if None in seds:
            raise InputError("surrogate weights need the regressor, and this run had none")
        return weighing.surrogate_weights(seds)
    inverse = weighing.inverse_probability_weights(chances)
    if kind == "inverse":
        return inverse
    status = ledger.status()
    shares = weighing.shares_by_prediction(predicted, status["predicted_counts"], inverse)
    return np.asarray(shares * (status["seen"] - status["closed"]))


def _about_weights(ledger: LedgerView, kind: Weights, weights: Floats) -> dict[str, Any]:
    size = weighing.effective_sample_size(weights)
    notes = [] if kind == "surrogate" else unrepresented(ledger)
    return {"weights": kind, "effective_sample_size": size, "notes": notes}


def unrepresented(ledger: LedgerView) -> list[str]:
    """A note on the samples that had no chance of being bought, if there were any."""
    if not ledger.settings().explores:
        return ["Exploration was off, so no weights can make an unbiased estimate."]
    if closed := ledger.status()["closed"]:
        return [f"The weights leave out samples seen while nothing could be bought ({closed:,})."]
    return []


def _cells(column: Column, values: Any) -> Any:
    if column.kind == "number":
        whole = ((values == values.round()) & (abs(values) < 2**53)).all()
        return values.astype(np.int64) if whole else values
    if column.kind == "date":
        return [None if np.isnan(seconds) else as_iso(seconds) for seconds in values]
    words = column.categories if column.kind == "text" else (False, True)
    return [words[int(code)] if code >= 0 else None for code in values]


def _as_written(source: Source, name: str, place: int) -> str | None:
    for fields in (source.features, source.payload):
        if isinstance(fields, list) and fields is source.features:
            fields = {name: fields[place]}
        if isinstance(fields, dict) and (found := locate([name], list(fields))[0]) is not None:
            cell = list(fields.values())[found]
            if cell is not None:
                return str(cell)
    return None
