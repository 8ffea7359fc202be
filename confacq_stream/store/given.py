"""How every command starts: the rows that a user gives, a classifier on them, and an engine."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._settings import AcquisitionSettings, ModelSettings
from confacq_stream.books.restarts import Resume
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import (
    check_pairing,
    read_columns,
    read_rows,
    read_training,
    read_values,
)
from confacq_stream.formats.tables.sources import files_of
from confacq_stream.learning import catalogue
from confacq_stream.store.differences import model_digest
from confacq_stream.store.ledger.records import Given as Given
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError

if TYPE_CHECKING:
    from confacq_stream.books.books import Books
    from confacq_stream.learning.classifier import Classifier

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
    if train:
        found = read_training(
            train,
            options,
            scale,
            time_column,
            cold=True,
            classes=classes,
            beside=(evaluation, first_rows),
            stored=stored.space if stored else None,
            stored_labels=stored.labels if stored else (),
        )
    elif evaluation is not None:
        found = read_columns(evaluation, options, scale, time_column, first=None, classes=classes)
    elif first_rows is not None:
        found = read_columns(first_rows, options, scale, time_column, classes=classes)
    else:
        raise InputError("give `train`, or `eval` to take the columns from")
    if found.space.remote_classes and first_rows and files_of(first_rows) and not stored:
        check_pairing(first_rows, found.space, options, classes)
    rows = None if evaluation is None else _read_evaluation(evaluation, found.space, options)
    return Given(
        found.space, found.values, found.labels, rows, found.notes, options.label, found.texts
    )


def with_test(given: Given, path: Path | None, options: TableOptions) -> Given:
    if path is None:
        return given
    bare = options.model_copy(update={"id": None, "id_at": None, "keep": ()})
    rows = read_rows(path, given.space, bare, labelled=True)
    for rejected in rows.rejected:
        if not rejected.is_unreadable:
            raise InputError(f"{path}: {rejected}")
        logging.getLogger(__name__).warning("%s: left out %s", path, rejected)
    labels = {row: label for row in range(len(rows)) if (label := rows.label(row)) is not None}
    if not labels:
        raise InputError(
            f"`test` needs labelled rows, and {path} has none in `label` {options.label}"
        )
    return replace(given, test=(rows.values[np.array(list(labels))], list(labels.values())))


class Files(NamedTuple):
    """What a command is given before its pool or stream, and how to read it."""

    train: Sequence[Path] | None
    evaluation: Path | None
    test: Path | None
    reading: TableOptions

    def given(
        self,
        settings: Settings,
        resumed: Path | None,
        carry_over: bool,
        log: Path | None = None,
        time: str | None = None,
    ) -> Given | None:
        """From these files or the `resumed` state. None if only a topic can tell the columns."""
        stored = None
        if resumed is not None:
            with suppress(NoLedgerError), LedgerView.open(resumed) as ledger:
                stored = ledger.given()
                if not self.train and self._keeps(stored, ledger, settings, carry_over):
                    if self.evaluation is None:
                        return stored
                    rows = _read_evaluation(self.evaluation, stored.space, self.reading)
                    return replace(stored, evaluation=rows)
        if not (self.train or self.evaluation or log):
            return None
        return self.read(settings, log, time, None if carry_over else stored)

    def read(
        self,
        settings: AcquisitionSettings,
        first_rows: Path | None,
        time: str | None = None,
        stored: Given | None = None,
    ) -> Given:
        train, evaluation, _, reading = self
        return read_given(
            train,
            evaluation,
            reading,
            settings.scale,
            time,
            first_rows=first_rows,
            classes=settings.classes,
            stored=stored,
        )

    def _keeps(
        self, stored: Given, ledger: LedgerView, settings: Settings, carry_over: bool
    ) -> bool:
        """Whether a run that names no `train` goes on with the state's rows, or starts cold."""
        space, options = stored.space, self.reading
        reads_alike = (
            settings.scale == ledger.settings().scale
            and {*options.embed, *options.image} <= set(space.embedded)
            and not any(c.unused and c.name in options.feature for c in space.fitted)
            and set(options.ignore).isdisjoint(space.columns)
            and (options.probabilities is None or bool(space.remote_classes))
        )
        if stored.labels and not reads_alike:
            raise InputError(
                f"give `train` again, to read it otherwise than {ledger.folder} has it"
            )
        return reads_alike and (bool(stored.labels) or not carry_over)


def start_classifier(
    given: Given, settings: ModelSettings, unlabelled: Values | None = None
) -> "Classifier":
    # Imported late, so that reading the given rows from a ledger does not load scikit-learn.
    from confacq_stream.learning.classifier import Classifier

    model = catalogue.model_for(settings, given.space)
    classes, descriptions = getattr(settings, "classes", ()), getattr(settings, "descriptions", {})
    costs = getattr(settings, "costs", {})
    classifier = Classifier(model, given.space, settings.seed, classes, (), descriptions, costs)
    classifier.start(
        given.train, given.labels, given.evaluation if unlabelled is None else unlabelled
    )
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
    """A model file runs as code, so the user must name it. A ledger may come from anyone."""
    settings, digest = ledger.settings(), ledger.fixed().get("model_digest")
    if digest is None and not catalogue.is_file(settings.model):
        return settings
    if model is None:
        raise InputError(f"this run has the model file {settings.model}: give it as `model`")
    if not catalogue.is_file(model) or model_digest(model) != digest:
        raise InputError(f"{model} is not the model file that this run has")
    return settings.model_copy(update={"model": model})


def stored_books(ledger: LedgerView, model: str | None = None, cost: Sequence[str] = ()) -> "Books":
    """The ledger's books, to look at, perhaps under another `cost`. Nothing they do is recorded."""
    from confacq_stream.books.books import Books

    stored = stored_settings(ledger, model)
    settings = stored.model_copy(update={"cost": tuple(cost) or stored.cost})
    resume = Resume(ledger.snapshot(), ledger.examples()[0], before=stored)
    return start_books(Books, ledger.given(), settings, resume)


def _read_evaluation(path: Path, space: FeatureSpace, options: TableOptions) -> Values:
    values = read_values(path, space, options)
    if not len(values):
        raise InputError(f"{path} has no rows")
    return values
