"""The engine: samples and labels in, purchases out.

It does no I/O and reads no clock. Its decisions depend on the settings and the order of events,
never on how the events were batched or on a restart.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.confidence.projection import principal_axes
from confacq_stream.learning.classifier import Classifier
from confacq_stream.online import saving
from confacq_stream.online.block import Block, numbered
from confacq_stream.online.book import Book
from confacq_stream.online.budget import BudgetManager, Verdict
from confacq_stream.online.pace import Horizon, Periods
from confacq_stream.online.records import (
    Changes,
    Event,
    LabelOutcome,
    Purchase,
    Samples,
    Snapshot,
    Timer,
)
from confacq_stream.online.regressor import MAX_AXES, Regressor
from confacq_stream.online.scoring import Scores
from confacq_stream.online.screen import Screen
from confacq_stream.online.screener import Screener
from confacq_stream.online.sets import Sets
from confacq_stream.online.settings import Settings
from confacq_stream.online.stepper import Stepper
from confacq_stream.online.teacher import Teacher

Oracle = Callable[[int], Any]

_BLOCK_ROWS = 4096
_BLOCK_PAIRS = 2**24  # bounds a block's influence table even if every pair is in it
_IDLE_RATE = 1e-4  # steps are rare once nothing more can be bought


class Engine:
    SAVED = ("seen", "time", "axes", "repeated", "period_start", "spent_before_period", "total")

    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        train: Values,
        train_labels: Sequence[str],
        evaluation: Values | None = None,
        resume: tuple[Snapshot, list[Purchase]] | None = None,
    ) -> None:
        if evaluation is not None and not len(evaluation):
            raise InputError("the evaluation set has no rows; leave it out to use the stream")
        self.settings, self.classifier = settings, classifier
        self.timed: Timer = nullcontext
        self.seen = self.repeated = 0
        self.time: float | None = None
        self.total = settings.budget  # the budget as last stored, to tell a top-up
        self.period_start = self.spent_before_period = 0  # in samples; in purchases
        self._events: list[Event] = []
        self._number = 0  # the sample in hand

        self._sets = sets = Sets(classifier, train, evaluation)
        if resume is None:
            sets.start()
            given = np.concatenate([sets.train_points, sets.evaluation.points])
            self.axes = np.ascontiguousarray(principal_axes(given, MAX_AXES))
        else:
            self.axes = resume[0].arrays["engine.axes"].copy()
        self._pace = Horizon(settings) if settings.per is None else Periods(settings)
        self._budget = BudgetManager(settings)
        self._book = Book([], [])
        self._teacher = Teacher(settings, classifier, train, train_labels)
        self._screener: Screener | None = None
        if settings.uses_regressor:
            self._screener = Screener(settings, sets, self.axes, lambda step: self.timed(step))
        moving = evaluation is None or settings.grow_eval
        self._stepper = Stepper(settings, classifier, sets, self._screener, self.axes, moving)
        if resume is not None:
            self._resume(*resume)
        elif self._screener:
            self._screener.start()
            self._screener.set_rate(self._pace.rate(0))

    @property
    def purchases(self) -> list[Purchase]:
        return self._book.purchases

    def offer(
        self, samples: Samples, oracle: Oracle | None = None, label_delay: int = 0
    ) -> list[tuple[int, Purchase]]:
        """Decide on each sample in turn, and return the purchases with their places in the batch.

        `oracle` gives the label at a place. It is asked only about purchases, and its answer
        reaches the engine `label_delay` samples later.
        """
        bought = []
        for offset, block in self._blocks(samples):
            remaining = self._pace.remaining(block.numbers, block.times)
            row, scores = 0, None
            while row < len(block):
                stop = self._catch_up(block, row)
                if not self._is_open():
                    self._budget.pass_over(int(block.numbers[stop - 1]))
                    row = stop
                    continue
                if scores is None or scores.is_stale():
                    scores = Scores(
                        block, self.settings, self.classifier, self._sets, self._screener
                    )
                    scores.screen()
                    scores.verify(row)
                row, verdict = self._budget.decide(block, scores, remaining, row, stop, self._left)
                if verdict is None:
                    continue
                purchase = self._commit(samples.ids[offset + row], block, row, scores, verdict)
                if purchase is not None:
                    bought.append((offset + row, purchase))
                    self._retrain(purchase, oracle(offset + row) if oracle else None, label_delay)
                row += 1
        return bought

    def label(self, sample_id: str, label: Any) -> LabelOutcome:
        """Take a label, however late. A later one corrects an earlier one."""
        purchase = self._book.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        text = self.classifier.classes[self.classifier.code(label)]
        if purchase.label == text:
            return "repeated"
        outcome: LabelOutcome = "taken" if purchase.label is None else "corrected"
        if purchase.label is None and purchase.state != "pending":
            values = purchase.values[None]
            code = int(self.classifier.predict(values)[0])
            self._sets.join(purchase, self.classifier.space.points(values)[0], code)
            self._sets.version += 1
        # A refund may have been spent again, so it stands even if the label comes after all.
        self._book.settle(
            purchase, "refunded" if purchase.state == "refunded" else "labelled", text
        )
        self._teacher.new_labels += 1
        self._refit_if_due()
        return outcome

    def skip(self, sample_id: str) -> LabelOutcome:
        """The labeller gave up on this sample. A label that has come is never taken away."""
        purchase = self._book.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        if purchase.state not in ("pending", "expired"):
            return "repeated"
        if purchase.state == "pending":
            self._sets.leave([purchase])
        self._book.settle(purchase, "refunded" if self.settings.refund_skips else "skipped")
        if purchase.state == "refunded" and purchase.sample < self.period_start:
            self.spent_before_period -= 1  # nothing carries over into this period
        self._refit_if_due()
        return "taken"

    def release_labels(self, before: float = np.inf) -> None:
        """Deliver the oracle's held labels: all of them, at the end of a log."""
        held = self._book.held
        while held and held[0][0] <= before:
            self.label(*held.popleft()[1:])

    def changes(self) -> Changes:
        events, self._events = self._events, []
        return Changes(self._book.take_changed(), events)

    def screen(self) -> Screen:
        if self._screener is None:
            raise InputError("there is no regressor under this `scorer` and `policy`")
        return self._screener.screen()

    def status(self) -> dict[str, Any]:
        book, stepper, screener = self._book, self._stepper, self._screener
        state = "buying" if self._is_open() else "waiting"
        return {
            "state": "stopped" if self._is_stopped() else state if self._left else "exhausted",
            "seen": self.seen,
            "spent": book.spent,
            "budget": self.settings.budget,
            "left": self._left,
            "spent_in_period": self.settings.budget - self._left if self.settings.per else None,
            "planned": self._pace.planned(self.seen, self.time),
            "time": self.time,
            "closed": self._budget.closed,
            "repeated": self.repeated,
            "pending": len(book.pending),
            "labelled": book.labelled,
            "skipped": book.states["skipped"] + book.states["refunded"],
            "refunded": book.states["refunded"],
            "expired": book.states["expired"],
            "gain": book.gain,
            "confidence": self._sets.confidence(),
            "evaluation_rows": len(self._sets.evaluation),
            "drifts": stepper.drift.drifts,
            "retrains": screener.retrains if screener else 0,
            "regrows": screener.regrows if screener else 0,
            "refits": self._teacher.refits,
            "refit_error": self._teacher.error,
            "shift": None if self.settings.on_shift == "off" else stepper.monitor.summary(),
            "predicted_counts": stepper.history.predicted_counts(),
            "warnings": [stepper.window_warning()] if stepper.window_full else [],
        }

    def history(self) -> dict[str, Any]:
        return self._stepper.history.plain(self._moment(self.seen))

    def snapshot(self) -> Snapshot:
        groups = {"radii": self._sets.radii(), "monitor": self._stepper.monitor.state()}
        if self._screener:
            groups["regressor"] = self._screener.regressor.arrays()
        snapshot = saving.save(self._parts(), groups)
        snapshot.facts["classes"] = list(self.classifier.classes)
        snapshot.facts["held"] = [list(entry) for entry in self._book.held]
        return snapshot

    @property
    def _left(self) -> int:
        return self.settings.budget - self._book.spent + self.spent_before_period

    def _is_stopped(self) -> bool:
        return self.settings.on_shift == "stop" and self._stepper.monitor.alarmed

    def _is_open(self) -> bool:
        most = self.settings.max_pending
        crowded = most is not None and len(self._book.pending) >= most
        return self._left > 0 and not crowded and not self._is_stopped()

    def _blocks(self, samples: Samples) -> Iterator[tuple[int, Block]]:
        """Cut the batch where a step or a period is due, and take the step."""
        if samples.times is None and self.settings.per is not None:
            raise InputError("a budget with `per` needs the `time` of each sample")
        first, total = (
            self.seen,
            samples.screened.total if samples.screened else len(samples.values),
        )
        numbers, times = numbered(samples, first, self.time)
        start = 0
        while start < len(numbers):
            number = int(numbers[start])
            if times is not None:
                self.time = float(times[start])
                self._renew_if_due(number, self.time)
            if number >= self._stepper.due:
                self._step(number)
            rows = min(_BLOCK_ROWS, _BLOCK_PAIRS // (len(self._sets.evaluation) + 1) + 1)
            stop = min(start + rows, int(numbers.searchsorted(self._stepper.due)))
            if times is not None and self._pace.period_end is not None:
                stop = min(stop, int(times.searchsorted(self._pace.period_end)))
            block = Block.of(samples, slice(start, stop), numbers, times, self.classifier.space)
            yield start, block
            self._stepper.keep(block)
            self.time = self.time if times is None else float(times[stop - 1])
            start = stop
        self.seen = first + total

    def _renew_if_due(self, number: int, time: float) -> None:
        pace = self._pace
        if isinstance(pace, Periods) and (pace.period_end is None or time >= pace.period_end):
            pace.open_period(time)
            self.period_start, self.spent_before_period = number, self._book.spent
            self._budget.debt[0] = 0
            self._stepper.due = number

    def _step(self, number: int) -> None:
        rate = self._budget.rate = self._pace.rate(number)
        if self._stepper.history.is_due():
            self._stepper.history.add_moment(self._moment(number))
        idle = self._is_stopped() or (not self._left and self.settings.per is None)
        step_rate = min(rate, _IDLE_RATE) if idle else rate
        self._events += self._stepper.step(number, step_rate, self.purchases)
        if self._screener:
            self._screener.set_rate(rate)

    def _moment(self, seen: int) -> tuple[int, int, float, float | None]:
        return seen, self._book.spent, self._pace.planned(seen, self.time), self._sets.confidence()

    def _catch_up(self, block: Block, row: int) -> int:
        """Deal with the labels and timeouts due before this row; return where the next one is."""
        book, timeout, stop = self._book, self.settings.pending_timeout, len(block)
        self._number = int(block.numbers[row])
        self.release_labels(self._number)
        if book.held:
            stop = int(block.numbers.searchsorted(book.held[0][0]))
        if timeout is not None and block.times is not None:
            self._expire(book.overdue(float(block.times[row]), timeout))
            if book.pending:
                stop = min(stop, int(block.times.searchsorted(book.first_deadline(timeout))))
        return stop

    def _expire(self, overdue: list[Purchase]) -> None:
        if overdue:
            self._sets.leave(overdue)
            for purchase in overdue:
                self._book.settle(purchase, "expired")
            self._tell("expired", f"{len(overdue)} request(s) timed out; they stay spent")
            self._refit_if_due()

    def _commit(
        self, sample_id: str, block: Block, row: int, scores: Scores, verdict: Verdict
    ) -> Purchase | None:
        """The sample joins T at once, so that nothing near it is bought while its label is out."""
        self._number = int(block.numbers[row])
        if sample_id in self._book.by_id:
            self.repeated += 1
            return None
        code, gain = scores.prediction_and_gain(row)
        explore_chance = verdict.explore_chance
        verify_chance = scores.verify_chance(row, explore_chance, verdict.verified_anyway)
        purchase = Purchase(
            number=len(self.purchases),
            id=sample_id,
            sample=self._number,
            time=block.time(row),
            values=block.values[row].astype(np.float64),
            predicted=self.classifier.classes[code],
            gain=gain,
            probability=explore_chance + (1 - explore_chance) * verify_chance * verdict.pass_chance,
            reason="explore" if verdict.explored else "score",
            estimate=None if scores.estimates is None else float(scores.estimates[row]),
            score=float(scores.scores[row]),
            rank=verdict.rank,
            rate=verdict.rate,
            explore_chance=explore_chance,
            verify_chance=verify_chance,
            pass_chance=verdict.pass_chance,
            sed=self._screener.sed(block.points[row]) if self._screener else None,
        )
        self._book.add(purchase)
        self._budget.spend()
        self._sets.join(purchase, block.points[row], code)
        scores.reprice()
        if not self._left:
            self._tell("exhausted", "the budget is spent; labels are still taken")
        return purchase

    def _retrain(self, purchase: Purchase, label: Any, label_delay: int) -> None:
        if self._screener:
            self._screener.after_purchase()
        if label is not None and label_delay:
            text = self.classifier.classes[self.classifier.code(label)]
            self._book.held.append((purchase.sample + 1 + label_delay, purchase.id, text))
        elif label is not None:
            self.label(purchase.id, label)

    def _refit_if_due(self) -> None:
        last_label = not self._left and not self._book.pending
        if not self._teacher.is_due(last_label):
            return
        with self.timed("refit"):
            refitted = self._teacher.refit(self.purchases)
            if refitted:
                self._sets.predict_again(self.purchases)
        if not refitted:
            self._tell("refit_failed", f"the last model is kept: {self._teacher.error}")
            return
        self._tell("refit", f"the model was refitted with {self._book.labelled:,} bought labels")
        if self._screener:
            self._screener.retrain()

    def _tell(self, kind: Any, message: str) -> None:
        self._events.append(Event(kind, max(self.seen, self._number), message))

    def _parts(self) -> dict[str, saving.Part]:
        parts: dict[str, saving.Part] = {
            "engine": self,
            "sets": self._sets,
            "pace": self._pace,
            "budget": self._budget,
            "teacher": self._teacher,
            "stepper": self._stepper,
            "drift": self._stepper.drift,
            "history": self._stepper.history,
        }
        return parts | {"screener": self._screener} if self._screener else parts

    def _resume(self, snapshot: Snapshot, purchases: list[Purchase]) -> None:
        saving.restore(self._parts(), snapshot)
        if self.settings.budget < self.total:
            raise InputError(f"`budget` cannot go down: it is {self.total:,} in this state")
        self._book = Book(purchases, snapshot.facts["held"])
        self.classifier.restore_classes(snapshot.facts["classes"])
        self._teacher.rebuild(purchases)
        self._sets.resume(saving.group(snapshot, "radii"), purchases)
        self._stepper.drift.restart()
        self._stepper.monitor.restore(saving.group(snapshot, "monitor"))
        if self._screener:
            self._screener.regressor = Regressor(**saving.group(snapshot, "regressor"))
        if self.settings.budget > self.total:
            self.total, self._stepper.due = self.settings.budget, self.seen
            if isinstance(self._pace, Horizon):
                self._pace.origin, self._pace.planned_at_origin = self.seen, self._book.spent
