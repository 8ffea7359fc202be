"""How every command starts: the rows that a user gives, a classifier on them, and an engine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.books.restarts import Resume
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.learning import catalogue
from confacq_stream.store.differences import model_digest
from confacq_stream.store.ledger.records import Given as Given
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError

if TYPE_CHECKING:
    from confacq_stream.books.books import Books
    from confacq_stream.learning.classifier import Classifier

Chosen = TypeVar("Chosen", bound=ModelSettings)
Kept = TypeVar("Kept", bound="Books")


def read_given(
    train: Path | Sequence[Path] | None,
    evaluation: Path | None,
    options: TableOptions,
    scale: Literal["standard", "none"],
    time_column: str | None = None,
    *,
    first_rows: Path | None = None,
    classes: Sequence[str] = (),
    stored: Given | None = None,
) -> Given:
    """Without `train`, columns and scaling come from `evaluation`, or else from the log.

    `stored` are the rows of a state that is resumed. They settle what the files leave open.
    """
    from confacq_stream.formats.tables.reading import check_pairing, read_columns, read_training
    from confacq_stream.formats.tables.sources import files_of

    how = options, scale, time_column
    if train:
        beside, space = (evaluation, first_rows), stored.space if stored else None
        labels = stored.labels if stored else ()
        found = read_training(
            train,
            *how,
            cold=True,
            classes=classes,
            beside=beside,
            stored=space,
            stored_labels=labels,
        )
    elif evaluation is not None:
        found = read_columns(evaluation, *how, first=None, classes=classes)
    elif first_rows is not None:
        found = read_columns(first_rows, *how, classes=classes)
    else:
        raise InputError("give `train`, or `eval` to take the columns from")
    if found.space.remote_classes and first_rows and files_of(first_rows) and not stored:
        check_pairing(first_rows, found.space, options, classes)
    rows = None if evaluation is None else _read_evaluation(evaluation, found.space, options)
    return Given(
        found.space, found.values, found.labels, rows, found.notes, options.label, found.texts
    )


def read_test(path: Path, space: FeatureSpace, options: TableOptions) -> tuple[Values, list[str]]:
    from confacq_stream.formats.tables.reading import read_rows

    rows = read_rows(
        path, space, options.model_copy(update={"id": None, "id_at": None, "keep": ()})
    )
    if rows.rejected:
        raise InputError(f"{path}: {rows.rejected[0]}")
    labels = {row: label for row in range(len(rows)) if (label := rows.label(row)) is not None}
    if not labels:
        raise InputError(
            f"`test` needs labelled rows, and {path} has none in `label` {options.label}"
        )
    return rows.values[np.array(list(labels))], list(labels.values())


def stored_given(folder: Path) -> Given | None:
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        return ledger.given()
    return None


def resumed_given(
    folder: Path, evaluation: Path | None, options: TableOptions, scale: str, carry_over: bool
) -> Given | None:
    """For a run that names no `train`: the state's own rows, or None if it is to start cold."""
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        stored = ledger.given()
        space = stored.space
        reads_alike = (
            scale == ledger.settings().scale
            and set(options.embed) <= set(space.embedded)
            and not any(c.unused and c.name in options.feature for c in space.fitted)
            and set(options.ignore).isdisjoint(space.columns)
            and (options.probabilities is None or bool(space.remote_classes))
        )
        if stored.labels and not reads_alike:
            raise InputError(f"give `train` again, to read it otherwise than {folder} has it")
        if reads_alike and (stored.labels or not carry_over):
            if evaluation is None:
                return stored
            return replace(stored, evaluation=_read_evaluation(evaluation, space, options))
    return None


def with_model(settings: Chosen, space: FeatureSpace) -> Chosen:
    """The settings with the model that suits the space, if the user named none."""
    model = catalogue.model_for(settings, space)
    return settings if model == settings.model else settings.model_copy(update={"model": model})


def start_classifier(given: Given, settings: ModelSettings) -> "Classifier":
    # Imported late, so that reading the given rows from a ledger does not load scikit-learn.
    from confacq_stream.learning.classifier import Classifier

    model = catalogue.model_for(settings, given.space)
    classifier = Classifier(model, given.space, settings.seed, getattr(settings, "classes", ()))
    classifier.start(given.train, given.labels)
    return classifier


def start_books(
    kind: type[Kept],
    given: Given,
    settings: Settings,
    resume: Resume | None = None,
    classifier: "Classifier | None" = None,
) -> Kept:
    """`kind` is `Books` for a pool, or `Engine` for a stream."""
    classifier = classifier or start_classifier(given, settings)
    return kind(
        settings, classifier, given.train, given.labels, given.evaluation, resume, test=given.test
    )


def stored_settings(ledger: LedgerView, model: str | None) -> Settings:
    """A model file runs as code, so the user must name it: a ledger's word is not enough."""
    settings, digest = ledger.settings(), ledger.fixed().get("model_digest")
    if digest is None and not catalogue.is_file(settings.model):
        return settings
    if model is None:
        raise InputError(f"this run has the model file {settings.model}: give it as `model`")
    if not catalogue.is_file(model) or model_digest(model) != digest:
        raise InputError(f"{model} is not the model file that this run has")
    return settings.model_copy(update={"model": model})


def stored_books(ledger: LedgerView, model: str | None = None) -> "Books":
    """The ledger's books, to look at. Nothing they do is recorded."""
    from confacq_stream.books.books import Books

    resume = Resume(ledger.snapshot(), ledger.purchases())
    return start_books(Books, ledger.given(), stored_settings(ledger, model), resume)


def _read_evaluation(path: Path, space: FeatureSpace, options: TableOptions) -> Values:
    from confacq_stream.formats.tables.reading import read_values

    values = read_values(path, space, options)
    if not len(values):
        raise InputError(f"{path} has no rows")
    return values
