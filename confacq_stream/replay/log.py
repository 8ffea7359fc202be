"""Replay: a log on disk or on stdin, through the same engine and ledger as the daemon's."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress, no_progress
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.reading import Batch, Rejected, read_batches, report_rejected
from confacq_stream.formats.tables.sources import files_of
from confacq_stream.kafka.daemon.predicting import arrived
from confacq_stream.labellers.llm import Llm
from confacq_stream.records.predictions import Predicted
from confacq_stream.records.purchase import Bought
from confacq_stream.replay.bookmarks import Bookmarks, samples_of, with_first_row
from confacq_stream.replay.llm_rounds import LlmRounds, use_stored_replies
from confacq_stream.replay.predictions import KeptPredictions
from confacq_stream.replay.rereading import quietly, reread, source_of
from confacq_stream.replay.reused_ids import refuse_reused_ids
from confacq_stream.replay.settings import ReplayOptions
from confacq_stream.store import differences
from confacq_stream.store.folder import State
from confacq_stream.store.given import Files, with_test
from confacq_stream.store.ledger.records import Checkpoint, Notice
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.store.status import RunStatus
from confacq_stream.store.written_labels import WrittenLabels

logger = logging.getLogger(__name__)

COMMIT_EVERY = 1.0  # seconds: about the most work that a kill can lose
_STEP_SECONDS = 0.25  # batches are cut to about this, for the sake of commits and progress
_STEP_ROWS = (16, 1024, 2**20)  # least, first, most
_REJECTIONS_KEPT = 20
_WORTH_A_WARNING = ("label_refused", "new_class", "wrong_time", "accuracy_fell")


class ReplayJob(NamedTuple):
    """What `confacq replay` is given, whether it reads a log or a topic."""

    files: Files
    folder: Path
    settings: dict[str, Any]  # may lack a horizon, if the input can be counted first
    options: ReplayOptions
    progress: Progress = no_progress
    predictions: Path | None = None
    spreadsheet: bool | None = None
    llm: Llm | None = None  # the labeller, in place of a log's label column


def replay(log: Path, job: ReplayJob) -> RunStatus:
    """Offer a log's rows in order, and return the status at its end with the `seconds` taken."""
    files, folder, settings, options, progress, *_ = job
    reading, resume, carry_over = files.reading, options.resume, options.carry_over
    given = files.given(
        paced(settings, 1), folder if resume else None, carry_over, log, options.time
    )
    assert given is not None
    flags = reading.model_dump(mode="json") | {"horizon": settings.get("horizon")}
    flags |= options.model_dump(include={"time", "label_delay"}) | {"had_llm": bool(job.llm)}
    given = replace(with_test(given, files.test, reading), flags=flags)
    # Checked before any long reading, with a stand-in for the horizon.
    unpaced = paced(settings, 1)
    options.check_clock(unpaced)
    fixed: dict[str, Any] = {"command": "replay", "id": reading.id, "time": options.time}
    fixed |= {"label_delay": options.label_delay}
    is_file = bool(files_of(log))
    stored, facts, space, rereading = None, {}, given.space, None
    # The state is checked first, because the log is read with the state's columns.
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        restart = differences.compare(ledger, given, unpaced, fixed, resume, carry_over)
        stored, facts, space = ledger.settings(), ledger.facts(), restart.given.space
        read_alike = all(ledger.fixed().get(name) == fixed[name] for name in ("id", "time"))
        if is_file:
            with quietly():
                refuse_reused_ids(
                    log, read_batches(log, space, reading, options.time), ledger, space
                )
                if restart.change == "geometry" or not read_alike:
                    rereading = reread(log, ledger, space, reading, options.time)
    read = partial(read_batches, log, space, reading, options.time)
    marks = Bookmarks(log, space, (rereading.facts if rereading else facts).get("logs", {}))
    left = _count_unread(log, read(), marks) if is_file else None
    checked = paced(settings, _horizon(log, left, settings["budget"], stored))
    first, batches = with_first_row(log, read())
    marks.find(first)  # a log that is refused must not leave its settings behind
    if is_file and not space.embedded:  # a pipe may stall, and an embedder has the cores already
        batches = threads.ahead(batches)
    with (
        threads.using(checked.threads),
        State(folder, given, checked, fixed, resume, carry_over, rereading) as state,
    ):
        replaying = _Replay(state, log, first, options.label_delay, job.llm)
        replaying.run(batches, left, progress)
        if job.predictions and replaying.kept:
            replaying.kept.write(job.predictions, job.spreadsheet)
        return state.final_status()


def paced(settings: dict[str, Any], horizon: int | None) -> Settings:
    """The settings, spread over `horizon` samples unless they set a pace of their own."""
    if settings.get("horizon") is not None or settings.get("per") is not None:
        return Settings.checked(**settings)
    if horizon is None:
        raise InputError("a pipe cannot be counted beforehand: give `horizon`, or `per` and `time`")
    return Settings.checked(**settings | {"horizon": horizon})


def report_events(events: Iterable[Notice]) -> None:
    for event in events:
        if event.kind in _WORTH_A_WARNING:
            logger.warning("At sample %s: %s", f"{event.sample:,}", event.message)


def _horizon(log: Path, left: int | None, budget: int, stored: Settings | None) -> int | None:
    """An unchanged budget keeps its horizon. A changed one is spread over the unread rows."""
    if stored is None:
        return left
    if budget > stored.budget and left == 0:
        raise InputError(f"all of {log} has been read, so a larger `budget` has nothing to buy")
    if stored.horizon is None:
        return None if left is None else max(left, 1)
    if budget > stored.budget:
        return left
    return left if left and budget < stored.budget else stored.horizon


def _count_unread(log: Path, batches: Iterator[Batch], marks: Bookmarks) -> int:
    """Rejected rows must not count towards the horizon, and only reading the rows finds them.

    A fault anywhere in the file thus also shows before anything is written.
    """
    with quietly():
        first, batches = with_first_row(log, batches)
        return sum(len(batch) - start for batch, start in marks.unread(batches, marks.find(first)))


class _Replay:
    def __init__(
        self, state: State, log: Path, first: Batch, label_delay: int, llm: Llm | None
    ) -> None:
        self._state = state
        self._log = log
        self._label_delay = label_delay
        facts = state.ledger.facts()
        self._bookmarks = facts.get("logs", {})
        self._rejections = facts.get("rejections", [])
        self._marks = Bookmarks(log, state.given.space, self._bookmarks)
        self._name, self._mark = self._marks.name(first), self._marks.find(first)
        self._rejected = 0  # in this reading, including those that earlier readings reported
        self._checkpoint = Checkpoint()
        self._committed_at = time.monotonic()
        self._step = _STEP_ROWS[1]
        report_events(use_stored_replies(state) if llm is None else [])
        self._rounds = llm and LlmRounds(state, llm)
        self.kept = KeptPredictions(state) if state.engine.settings.predict else None
        if self.kept and self.kept.samples < state.engine.seen != self._mark.rows:
            missing, self.kept.samples = state.engine.seen - self.kept.samples, state.engine.seen
            logger.warning("%s samples of earlier runs have no prediction.", f"{missing:,}")

    def run(self, batches: Iterator[Batch], left: int | None, progress: Progress) -> None:
        before = self._mark.rows
        # Part-way through a log, a missing label may be one that `label_delay` still holds back.
        bought = self._state.ledger.purchase_columns("row")["row"] if self._mark.finished else []
        written = WrittenLabels(self._state, overrules=True)
        passed = 0
        for batch, start in self._marks.unread(batches, self._mark):
            self._report(batch.rejected)
            if bought and start and not self._rounds:
                self._take_labels(batch, start, bought, written)
            if self.kept and self.kept.samples < passed + start:
                self._predict_late(batch, range(max(0, self.kept.samples - passed), start))
            passed += start
            while start < len(batch):
                if self._rounds and self._rounds.is_due():
                    self._ask(self._rounds)
                step = (self._rounds and self._rounds.until_stop()) or self._step
                rows = range(start, min(start + step, len(batch)))
                self._offer(batch, rows)
                start = rows.stop
                if time.monotonic() - self._committed_at >= COMMIT_EVERY:
                    self._commit(finished=False)
                progress(self._mark.rows - before, left, "Replaying")
        if self._rounds:
            self._ask(self._rounds)
        with self._state.stopwatch.running():
            self._state.engine.release_labels()
        self._commit(finished=True)

    def _offer(self, batch: Batch, rows: range) -> None:
        now = time.time()
        samples = samples_of(batch, rows, now)
        stopwatch = self._state.stopwatch
        before = stopwatch.seconds
        oracle = None if self._rounds else lambda position: batch.label(rows[position])
        predicted = Predicted(len(rows)) if self.kept else None
        with stopwatch.running():
            bought = self._state.engine.offer(samples, oracle, self._label_delay, predicted)
        if predicted:
            self._keep(batch, rows, predicted, bought)
        if stopwatch.seconds - before > 2 * _STEP_SECONDS:
            self._step = max(self._step // 2, _STEP_ROWS[0])
        elif stopwatch.seconds - before < _STEP_SECONDS / 2 and len(rows) == self._step:
            self._step = min(self._step * 2, _STEP_ROWS[2])
        self._marks.advance(self._mark, batch, rows)
        if samples.times is not None:
            self._checkpoint.counts["future_times"] += int((samples.times == now).sum())
        for position, purchase in bought:
            self._checkpoint.sources[purchase.number] = source_of(batch, rows[position])
            if self._rounds:
                self._rounds.add(purchase)

    def _ask(self, rounds: LlmRounds) -> None:
        self._commit(finished=False)
        report_events(rounds.answer())

    def _predict_late(self, batch: Batch, rows: range) -> None:
        """Rows that an earlier run read without predicting get the present model's word."""
        predicted, values = Predicted(len(rows)), batch.values[rows.start : rows.stop]
        predicted.codes, predicted.chances = self._state.engine.predict(values)
        self._keep(batch, rows, predicted, [])

    def _keep(
        self, batch: Batch, rows: range, predicted: Predicted, bought: list[tuple[int, Bought]]
    ) -> None:
        assert self.kept is not None
        part = slice(rows.start, rows.stop)
        ids, values = batch.ids.cells[part].to_list(), batch.values[part]
        self.kept.add(arrived(self._state.engine, ids, values, predicted, bought))

    def _take_labels(self, batch: Batch, old: int, rows: list[int], labels: WrittenLabels) -> None:
        """Read the labels of the bought `rows` again, among the first `old` of the batch."""
        places = batch.rows.searchsorted(rows)
        for number in np.flatnonzero((places < old) & (batch.rows[0] <= rows)).tolist():
            place, bought = int(places[number]), self._state.books.purchases[number]
            if batch.ids[place] == bought.id and (label := batch.label(place)) is not None:
                labels.take(self._checkpoint, bought, label, batch.values[place])

    def _report(self, rejected: list[Rejected]) -> None:
        new = rejected[max(self._mark.rejected - self._rejected, 0) :]
        self._rejected += len(rejected)
        self._mark.rejected += len(new)
        self._checkpoint.counts["rejected"] += len(new)
        report_rejected(self._log, new)
        room = _REJECTIONS_KEPT - len(self._rejections)
        self._rejections += [asdict(rejection) for rejection in new[:room]]

    def _commit(self, finished: bool) -> None:
        self._mark.finished = finished
        self._bookmarks[self._name] = asdict(self._mark)
        self._checkpoint.facts |= {"logs": self._bookmarks, "rejections": self._rejections}
        if self.kept:
            self.kept.store(self._checkpoint)
        report_events(self._state.commit(self._checkpoint, history=finished))
        self._checkpoint = Checkpoint()
        self._committed_at = time.monotonic()
