"""A state folder: one set of books, the ledger that stores them, and the lock on their writer."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from confacq_stream._stopwatch import Stopwatch
from confacq_stream.books.answers import Answers
from confacq_stream.books.restarts import Resume
from confacq_stream.books.settings import Settings
from confacq_stream.store import differences
from confacq_stream.store.carrying import carry
from confacq_stream.store.given import (
    Given,
    start_books,
    start_classifier,
    stored_settings,
)
from confacq_stream.store.ledger import lock
from confacq_stream.store.ledger import schema as ledger_schema
from confacq_stream.store.ledger.records import Checkpoint, Notice, Stage
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.ledger.writing import Ledger, Prepared
from confacq_stream.store.rounds import COMMAND
from confacq_stream.store.status import RunStatus, read_status

if TYPE_CHECKING:
    from confacq_stream.learning.classifier import Classifier
    from confacq_stream.stream.engine import Engine

# The history is only drawn, never resumed from, and it is the largest document.
_HISTORY_EVERY = 2.0  # seconds


log = logging.getLogger(__name__)


class Rereading(NamedTuple):
    """What came of reading a log again with new columns or ids. It is stored with the change."""

    facts: dict[str, Any]
    cells: Mapping[str, Any]  # of the bought rows, by id


class State:
    """Starts books in a new folder, or resumes those that a used folder records.

    `fixed` holds the command's name and its own settings. Changes since the last run are
    logged and recorded. A change to what defines distance is refused without `carry_over`.
    If the `with` block fails before its first commit, a new folder is left as it was found.
    """

    def __init__(
        self,
        folder: Path,
        given: Given,
        settings: Settings,
        fixed: dict[str, Any],
        resume: bool = True,
        carry_over: bool = False,
        rereading: Rereading | None = None,
        start: Callable[[Given, Settings], "Classifier"] = start_classifier,
    ) -> None:
        self.folder, self._command, self._start_classifier = folder, fixed["command"], start
        self.stopwatch = Stopwatch()  # leaves out the classifier's first fit and the first commit
        self.changes: list[str] = []
        self._worth_keeping = True
        self._flags = {"flags": given.flags} if given.flags else {}
        self._history_at = -_HISTORY_EVERY
        fixed = fixed | {"model_digest": differences.model_digest(settings.model)}
        with ExitStack() as stack:
            self._take_folder(stack)
            self.resumed = self._worth_keeping = not self.ledger.empty
            # New settings and the snapshot made under them must not be parted by a crash.
            with self.ledger.transaction():
                if self.resumed:
                    restart = differences.compare(
                        self.ledger, given, settings, fixed, resume, carry_over
                    )
                    self._resume(restart, settings, fixed, rereading or Rereading({}, {}))
                else:
                    self._start(given, settings, fixed)
            self._stack = stack.pop_all()
        for change in self.changes:
            log.warning("Changed: %s", change, extra={"event": "changed"})

    @classmethod
    def reopen(cls, folder: Path, model: str | None = None) -> Self:
        """Resume from the ledger alone. If the run has a model file, `model` must name it."""
        with LedgerView.open(folder) as ledger:
            given, settings, fixed = ledger.given(), stored_settings(ledger, model), ledger.fixed()
        return cls(folder, given, settings, fixed)

    @property
    def engine(self) -> "Engine":
        """The books of a stream. A selection has no engine."""
        assert self._command != COMMAND
        return cast("Engine", self.books)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._worth_keeping |= failure is None
        self._stack.close()

    def commit(self, progress: Checkpoint, history: bool = False) -> list[Notice]:
        """Make the books' changes and `progress` durable in one transaction. Returns its events.

        The history is rewritten every few seconds, and whenever `history` asks for it.
        """
        with self.stopwatch.running():
            return self.write(self.prepare(progress, history))

    def prepare(self, progress: Checkpoint, history: bool = False) -> Prepared:
        """The half of a commit that needs the engine. Each must be written, and in order."""
        changes = self.books.changes()
        documents: dict[str, Any] = {"status": self.books.status()}
        if history or time.monotonic() - self._history_at >= _HISTORY_EVERY:
            documents["history"] = self.books.history()
            self._history_at = time.monotonic()
        return self.ledger.prepare(progress, changes, self.books.snapshot(), **documents)

    def write(self, prepared: Prepared) -> list[Notice]:
        """The half that waits for the disk. Another thread may drive the engine meanwhile."""
        self.ledger.write(prepared)
        self._worth_keeping = True
        return prepared.events

    def final_status(self) -> RunStatus:
        """The status as a command gives it at its end, with the `seconds` that it took."""
        return read_status(self.ledger) | {"running": False, "seconds": self.stopwatch.seconds}

    def _take_folder(self, stack: ExitStack) -> None:
        made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        self.folder.mkdir(parents=True, exist_ok=True)
        stack.callback(self._remove_folders, made)
        stack.enter_context(lock.locked(self.folder))
        stack.callback(self._remove_files)
        self.ledger = stack.enter_context(closing(Ledger(self.folder)))

    def _remove_files(self) -> None:
        if not self._worth_keeping:
            ledger_schema.remove(self.folder)

    def _remove_folders(self, made: list[Path]) -> None:
        if not self._worth_keeping:
            with suppress(OSError):
                (self.folder / lock.FILE_NAME).unlink()
                for path in made:
                    path.rmdir()

    def _start(self, given: Given, settings: Settings, fixed: dict[str, Any]) -> None:
        self._start_books(given, settings, None)
        self.ledger.put_given(given)
        self.ledger.put_stage(Stage(settings, fixed))
        self.ledger.write(self.prepare(Checkpoint(facts=self._flags), history=True))

    def _resume(
        self,
        restart: differences.Restart,
        settings: Settings,
        fixed: dict[str, Any],
        rereading: Rereading,
    ) -> None:
        ledger, given = self.ledger, restart.given
        last, (purchases, sources), seen = (
            ledger.stage(),
            ledger.examples(),
            ledger.status()["seen"],
        )
        self.changes += restart.differences
        if restart.change == "geometry":
            self.changes += carry(purchases, sources, ledger.given(), given, rereading.cells)
            ledger.carry_over(given, purchases)
        elif restart.new_test:
            ledger.put_test(given.test)
        # A model file that has only moved is no change, but its new place is worth knowing.
        is_news = settings.model_dump() != last.settings.model_dump()
        if self.changes or is_news or fixed.keys() - last.fixed.keys():
            stage = Stage(settings, fixed, seen, sum(each.number >= 0 for each in purchases))
            ledger.put_stage(stage._replace(change=restart.change, differences=tuple(self.changes)))
        resume = Resume(ledger.snapshot(), purchases, restart.change, last.settings)
        self._start_books(given, settings, resume)
        notices = [Notice("changed", seen, change) for change in self.changes]
        facts = rereading.facts | self._flags
        ledger.write(self.prepare(Checkpoint(notices=notices, facts=facts), history=True))

    def _start_books(self, given: Given, settings: Settings, resume: Resume | None) -> None:
        # Imported late, so that a bad flag or file is refused before the libraries load.
        from confacq_stream.books.books import Books

        self.given, classifier, kind = given, self._start_classifier(given, settings), Books
        if self._command != COMMAND:
            from confacq_stream.stream.engine import Engine

            kind = Engine
        with self.stopwatch.running():
            self.books = start_books(kind, given, settings, resume, classifier)
        self.answers = Answers(self.books, self.ledger.answers())
