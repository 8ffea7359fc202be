"""An `Acquirer`'s state folder: the same ledger that the commands keep."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._text import folded
from confacq_stream.api.arguments import cells_in, row_of, segment_column, single_rows
from confacq_stream.api.run import Rows, Run
from confacq_stream.books.settings import Settings
from confacq_stream.features.frames import as_embedded_column, several
from confacq_stream.features.labels import as_text, checked_labels, is_marked
from confacq_stream.features.pictures.previews import as_kept, with_previews
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.purchase import Bought
from confacq_stream.store.carrying import cells_of
from confacq_stream.store.folder import State
from confacq_stream.store.given import start_classifier
from confacq_stream.store.ledger.records import Checkpoint, Given, Notice, Source
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.store.remembered import left_out

COMMAND = "python"
_COMMIT_EVERY = 1.0  # seconds, while only the count of samples moves


def stored_settings(folder: Path, given: dict[str, Any], model: Any) -> dict[str, Any]:
    """The settings that are given, with the state's own for the rest."""
    if not isinstance(model, str | PathLike):
        raise InputError(
            "with `state`, the model is a name or a file, so that the commands can load it too: "
            "save yours with joblib.dump, and give the path"
        )
    given = given if model is catalogue.DEFAULT else given | {"model": fspath(model)}
    stored = left_out(folder, COMMAND, given)
    return {name: stored[name] for name in stored.keys() & Settings.model_fields} | given


def training_texts(space: FeatureSpace, X: Any, y: Any, missing: Any) -> dict[str, list[Any]]:
    """The ledger keeps the labelled rows' texts, so that they can be exported as they came."""
    if not space.embedded:
        return {}
    rows, marks = single_rows(X), [*map(as_text, several(missing))]
    cells = [
        cells_in(row, space, space.embedded)
        for row, label in zip(rows, checked_labels(y, len(rows)), strict=True)
        if not is_marked(label, marks)
    ]
    texts = {name: [row.get(name) for row in cells] for name in space.embedded}
    return texts | {n: [as_kept(it, space.image_root) for it in texts[n]] for n in space.images}


class Kept(Run):
    """Holds the folder's lock until it is closed."""

    def __init__(
        self,
        folder: Path,
        given: Given,
        settings: Settings,
        columns: Mapping[str, Any],
        first: Classifier | None = None,
    ) -> None:
        """`first` is the classifier as it was started on these very rows, for a new folder."""
        facts: Mapping[str, Any] = {}
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            facts, first = ledger.facts(), None
        typed, kept = facts.get("originals", {}), several(columns["keep"]) or facts.get("keep", [])
        by = segment_column(settings.by, given.space.fitted, kept, columns["ignore"])
        self._keep = list(dict.fromkeys(kept + ([by.name] if by and not by.feature else [])))

        def start(given: Given, settings: Settings) -> Classifier:
            if first is not None:
                return first
            # The ledger keeps labels as text, and Python's callers get back what they gave.
            labels = [typed.get(label, label) for label in given.labels]
            classifier = start_classifier(replace(given, labels=labels), settings)
            for label in typed.values():
                classifier.code(label)
            return classifier

        self._progress, self._committed_at = Checkpoint(facts={"keep": self._keep}), 0.0
        self._stack = ExitStack()
        state = State(folder, given, settings, {"command": COMMAND}, start=start)
        self._state = self._stack.enter_context(state)
        super().__init__(state.engine, by)
        if by and not by.feature:
            payloads = (source.payload or {} for source in state.ledger.sources())
            self._cells = dict(enumerate(payload.get(by.name) for payload in payloads))
        self.record(urgent=True)

    @classmethod
    def resumed(cls, folder: Path, settings: Settings, columns: Mapping[str, Any]) -> Self | None:
        given = None
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            given = ledger.given()
        return cls(folder, given, settings, columns) if given else None

    def answer(self, id: str, label: Any) -> None:
        """It has a vote beside those of `confacq label`."""
        classifier = self.engine.classifier
        if label is not None:
            classifier.resolve(label)  # raises before anything has changed
            if not isinstance(label, str):  # Votes are text, so the class must learn its type here.
                label = classifier.classes[classifier.code(label)]
        self._state.answers.take(self._progress.answers, id, label)

    def unanswered(self) -> dict[str, Any]:
        """Each in the form that it was given in: a bare text or image, a dict or an array."""
        ledger, space, found = self._state.ledger, self.engine.classifier.space, dict[str, Any]()
        are_bare = ledger.facts().get("bare_rows")
        for purchase in self.engine.spend.pending.values():
            if stored := ledger.find(purchase.id):
                cells = cells_of(stored[1].features, stored[1].payload)
                if are_bare:
                    found[purchase.id] = cells[space.embedded[0]]
                elif space.named:
                    found[purchase.id] = cells
                else:
                    row = [*map(cells.get, space.offered or space.columns)]
                    has_text = space.has_text or space.embedded
                    found[purchase.id] = np.array(row, object if has_text else np.float64)
        return found

    def close(self, is_at_rest: bool) -> None:
        self.is_closed = True
        with self._stack:
            if is_at_rest:
                self._state.commit(self._progress, history=True)

    def _commit(self, rows: Rows, X: Any, urgent: bool) -> Sequence[Notice]:
        for row, each in rows:
            self._note(each, row_of(X, row))
        urgent = urgent or bool(rows) or self.engine.spend.has_changed
        if not urgent and time.monotonic() - self._committed_at < _COMMIT_EVERY:
            return []
        classifier = self.engine.classifier
        originals = {name: classifier.original(name) for name in classifier.classes}
        # JSON can hold no other type, so any other comes back as its text.
        typed = {name: each for name, each in originals.items() if isinstance(each, int | float)}
        self._progress.facts["originals"] = typed
        events, self._progress = self._state.commit(self._progress), Checkpoint()
        self._committed_at = time.monotonic()
        return events

    def _note(self, row: Bought, given: Any) -> None:
        """Keep a bought or taught row as it was given, for people to read and for a carry-over."""
        space = self.engine.classifier.space
        [sample] = as_embedded_column([given], space.embedded)
        if row.number >= 0:
            self._progress.facts["bare_rows"] = sample is not given
        ids = [name for name in space.offered if folded(name) == "id"]
        cells = cells_in(sample, space, [*space.columns, *self._keep, *ids])
        payload = {name: cells.get(name) for name in (*space.embedded, *self._keep)}
        payload = with_previews(payload, space.images, space.image_root)
        features = space.cells(row.values)
        features |= {name: cells[name] for name in features if isinstance(cells.get(name), str)}
        features |= {name: cells.get(name) for name in ids}  # A labeller may look a row up by it.
        self._progress.sources[row.number] = Source(features=features, payload=payload or None)
