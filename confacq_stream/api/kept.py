"""An `Acquirer`'s state folder: the same ledger that the commands keep."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.api.arguments import single_rows
from confacq_stream.books.settings import Settings
from confacq_stream.features.pictures.previews import as_kept, with_previews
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


def stored_given(folder: Path) -> Given | None:
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        return ledger.given()
    return None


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


def with_texts(given: Given, X: Any) -> Given:
    """The ledger keeps the training rows' texts, so that they can be exported as they came."""
    space = given.space
    rows = single_rows(X) if given.labels and space.embedded else []
    if len(rows) != len(given.labels):
        return given
    cells = [*map(space.flattened, rows)]
    texts = {name: [row.get(name) for row in cells] for name in space.embedded}
    texts |= {name: [as_kept(it, space.image_root) for it in texts[name]] for name in space.images}
    return replace(given, texts=texts)


class Kept:
    """Holds the folder's lock until it is closed."""

    def __init__(
        self, folder: Path, given: Given, settings: Settings, first: Classifier | None
    ) -> None:
        """`first` is the classifier as it was started on these very rows, for a new folder."""
        originals: Mapping[str, Any] | None = None
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            originals = ledger.facts().get("originals", {})

        def start(given: Given, settings: Settings) -> Classifier:
            if first is not None and originals is None:
                return first
            # The ledger keeps labels as text, and Python's callers get back what they gave.
            typed = originals or {}
            labels = [typed.get(label, label) for label in given.labels]
            classifier = start_classifier(replace(given, labels=labels), settings)
            for label in typed.values():
                classifier.code(label)
            return classifier

        self._stack, self._progress, self._committed_at = ExitStack(), Checkpoint(), 0.0
        state = State(folder, given, settings, {"command": COMMAND}, start=start)
        self._state = self._stack.enter_context(state)
        self.engine, self.answers = state.engine, state.answers

    def note(self, row: Bought, sample: Any, kept: dict[str, Any]) -> None:
        """Keep a bought or taught row as it was given, for people to read and for a carry-over."""
        space = self.engine.classifier.space
        cells = space.flattened(sample) if isinstance(sample, dict) else {}
        texts = {name: cells.get(name) for name in space.embedded}
        texts = with_previews(texts, space.images, space.image_root)
        features = space.cells(row.values)
        features |= {name: cells[name] for name in features if isinstance(cells.get(name), str)}
        self._progress.sources[row.number] = Source(features=features, payload=texts | kept or None)

    def answer(self, id: str, label: Any) -> None:
        classifier = self.engine.classifier
        if label is not None:
            classifier.resolve(label)  # raises before anything has changed
            label = classifier.classes[classifier.code(label)]  # which remembers its type
        self.answers.take(self._progress.answers, id, label)

    def unanswered(self) -> dict[str, Any]:
        """The samples of the requests that were still open when the state was last used."""
        space, found = self.engine.classifier.space, {}
        for purchase in self.engine.spend.pending.values():
            if stored := self._state.ledger.find(purchase.id):
                cells = cells_of(stored[1].features, stored[1].payload)
                found[purchase.id] = cells if space.named else purchase.values
        return found

    def cells(self, name: str) -> dict[int, Any]:
        """A kept column's cell in each purchase so far, by its number."""
        payloads = enumerate(source.payload for source in self._state.ledger.sources())
        return {number: each.get(name) for number, each in payloads if isinstance(each, dict)}

    def commit(self, urgent: bool) -> list[Notice]:
        if not urgent and time.monotonic() - self._committed_at < _COMMIT_EVERY:
            return []
        classifier = self.engine.classifier
        originals = {name: classifier.original(name) for name in classifier.classes}
        typed = {name: each for name, each in originals.items() if not isinstance(each, str)}
        self._progress.facts["originals"] = typed
        events, self._progress = self._state.commit(self._progress), Checkpoint()
        self._committed_at = time.monotonic()
        return events

    def close(self) -> None:
        with self._stack:
            self._state.commit(self._progress, history=True)
