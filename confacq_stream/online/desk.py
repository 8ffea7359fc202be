"""What becomes of a request: a label, a skip or a timeout, and the refits of M that follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from confacq_stream.learning.classifier import Classifier
from confacq_stream.online.block import Block
from confacq_stream.online.book import Book
from confacq_stream.online.records import EventKind, LabelOutcome, Purchase, Timer
from confacq_stream.online.screener import Screener
from confacq_stream.online.sets import Sets
from confacq_stream.online.settings import Settings
from confacq_stream.online.teacher import Teacher


@dataclass(frozen=True, slots=True)
class LabelDesk:
    settings: Settings
    classifier: Classifier
    book: Book
    sets: Sets
    teacher: Teacher
    screener: Screener | None
    tell: Callable[[EventKind, str], None]
    timed: Timer

    def label(self, sample_id: str, label: Any) -> LabelOutcome:
        purchase = self.book.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        text = self._text(label)
        if purchase.label == text:
            return "repeated"
        outcome: LabelOutcome = "taken" if purchase.label is None else "corrected"
        if purchase.label is None and purchase.state != "pending":
            values = purchase.values[None]
            code = int(self.classifier.predict(values)[0])
            self.sets.join(purchase, self.classifier.space.points(values)[0], code)
            self.sets.version += 1
        # A refund may have been spent again, so it stands even if the label comes after all.
        self.book.settle(purchase, "refunded" if purchase.state == "refunded" else "labelled", text)
        self.teacher.new_labels += 1
        self._refit_if_due()
        return outcome

    def skip(self, sample_id: str) -> LabelOutcome:
        purchase = self.book.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        if purchase.state not in ("pending", "expired"):
            return "repeated"
        if purchase.state == "pending":
            self.sets.leave([purchase])
        refunded = self.settings.refund_skips
        self.book.settle(purchase, "refunded" if refunded else "skipped")
        if refunded and purchase.sample < self.book.period_start:
            self.book.spent_before_period -= 1  # nothing carries over into this period
        self._refit_if_due()
        return "taken"

    def label_after(self, purchase: Purchase, label: Any, samples: int) -> None:
        if samples:
            self.book.held.append((purchase.sample + 1 + samples, purchase.id, self._text(label)))
        else:
            self.label(purchase.id, label)

    def release(self, before: float = np.inf) -> None:
        held = self.book.held
        while held and held[0][0] <= before:
            self.label(*held.popleft()[1:])

    def catch_up(self, block: Block, row: int) -> int:
        """Deal with the labels and timeouts due before this row; return where the next one is."""
        book, timeout, stop = self.book, self.settings.pending_timeout, len(block)
        if book.held:
            self.release(block.numbers[row])
        if book.held:
            stop = int(block.numbers.searchsorted(book.held[0][0]))
        if timeout is not None and block.times is not None:
            self._expire(book.overdue(float(block.times[row]), timeout))
            if book.pending:
                stop = min(stop, int(block.times.searchsorted(book.first_deadline(timeout))))
        return stop

    def _text(self, label: Any) -> str:
        return self.classifier.classes[self.classifier.code(label)]

    def _expire(self, overdue: list[Purchase]) -> None:
        if overdue:
            self.sets.leave(overdue)
            for purchase in overdue:
                self.book.settle(purchase, "expired")
            self.tell("expired", f"{len(overdue)} request(s) timed out; they stay spent")
            self._refit_if_due()

    def _refit_if_due(self) -> None:
        if not self.teacher.is_due(last_label=not self.book.left and not self.book.pending):
            return
        with self.timed("refit"):
            refitted = self.teacher.refit(self.book.purchases)
            if refitted:
                self.sets.predict_again(self.book.purchases)
        if not refitted:
            self.tell("refit_failed", f"the last model is kept: {self.teacher.error}")
            return
        self.tell("refit", f"the model was refitted with {self.book.labelled:,} bought labels")
        if self.screener:
            self.screener.retrain()
