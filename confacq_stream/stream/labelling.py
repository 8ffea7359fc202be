"""What follows when a request gets a label, a skip or a timeout."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from confacq_stream._text import shown
from confacq_stream.books.purchases import Purchases
from confacq_stream.books.refits import Refits
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.assessment import Assessment
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.policies.base import Policy
from confacq_stream.policies.budget import BudgetManager
from confacq_stream.records.block import Block
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import LabelOutcome, Purchase
from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.screening import Screening
from confacq_stream.stream.window import Window


@dataclass
class Labelling(Part):
    settings: Settings
    policy: Policy
    purchases: Purchases
    window: Window
    refits: Refits
    screening: Screening
    budget: BudgetManager
    assessment: Assessment
    events: Events
    # Labels that an oracle gave early: the sample each is due before, the id and the label.
    delayed: deque[tuple[int, str, str]] = field(default_factory=deque)
    _holding_refits: bool = False

    def state(self) -> Stored:
        return {"delayed": [list(entry) for entry in self.delayed]}

    def restore(self, stored: Stored) -> None:
        self.delayed.extend(map(tuple, stored["delayed"]))

    def label(self, sample_id: str, label: Any) -> LabelOutcome:
        purchase = self.purchases.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        text = self._class_of(label)
        if purchase.label == text:
            return "repeated"
        first, was_pending = purchase.label is None, purchase.state == "pending"
        if first and not was_pending:
            self.window.rejoin(purchase)
        self.purchases.label(purchase, text)
        self._on_label(purchase, first, was_pending)
        return "taken" if first else "corrected"

    def reopen(self, sample_id: str) -> None:
        purchase = self.purchases.by_id.get(sample_id)
        if purchase is not None and purchase.label is not None:
            self.purchases.reopen(purchase)
            self._on_label(purchase, first=False, was_pending=False)

    def skip(self, sample_id: str) -> LabelOutcome:
        purchase = self.purchases.by_id.get(sample_id)
        if purchase is None:
            return "unknown"
        if purchase.state not in ("pending", "expired"):
            return "repeated"
        if was_pending := purchase.state == "pending":
            self.window.leave([purchase])
        self.purchases.skip(purchase)
        self._refit_if_due(was_pending)
        return "taken"

    def label_after(self, purchase: Purchase, label: Any, samples: int) -> None:
        try:
            if samples:
                due = purchase.sample + 1 + samples
                self.delayed.append((due, purchase.id, self._class_of(label)))
            else:
                self.label(purchase.id, label)
        except RefusedLabel as refusal:  # The batch goes on, and the request stays pending.
            self.events.tell("label_refused", f"the label of {purchase.id!r}: {refusal}")

    def release(self, before: float = np.inf) -> None:
        while self.delayed and self.delayed[0][0] <= before:
            _, sample_id, label = self.delayed.popleft()
            self.label_after(self.purchases.by_id[sample_id], label, 0)

    def catch_up(self, block: Block, row: int) -> int:
        """Deal with the labels and timeouts due before this row; return where the next one is."""
        purchases, timeout, stop = self.purchases, self.settings.pending_timeout, len(block)
        if self.delayed:
            self.release(block.numbers[row])
        if self.delayed:
            stop = int(block.numbers.searchsorted(self.delayed[0][0]))
        if timeout is None or block.times is None:
            return stop
        if overdue := purchases.expire(float(block.times[row]), timeout):
            self.window.leave(overdue)
            self.events.tell("expired", f"{len(overdue)} request(s) timed out; they stay spent")
            self._refit_if_due(closed_a_request=True)
        if purchases.pending:
            stop = min(stop, int(block.times.searchsorted(purchases.first_deadline(timeout))))
        return stop

    @contextmanager
    def one_refit(self) -> Iterator[None]:
        self._holding_refits = True
        try:
            yield
        finally:
            self._holding_refits = False
        if self.refits.is_due(at_once=True):
            self._refit()
        self.assessment.finish()

    def _class_of(self, label: Any) -> str:
        classifier = self.policy.classifier
        classifier.resolve(label)  # raises before anything has changed
        if meant := classifier.near_miss(label):
            self.events.tell("new_class", f"{shown(label)} is a new class; was {meant!r} meant?")
        return classifier.classes[classifier.code(label)]

    def _on_label(self, purchase: Purchase, first: bool, was_pending: bool) -> None:
        self.assessment.on_label(purchase, first)
        self.refits.on_label()
        self._refit_if_due(was_pending)

    def _refit_if_due(self, closed_a_request: bool) -> None:
        last_label = closed_a_request and not self.purchases.left and not self.purchases.pending
        if self._holding_refits:
            return
        if self.refits.is_due(last_label=last_label):
            self._refit()
        if last_label and self.settings.per is None:
            self.assessment.finish()

    def _refit(self) -> None:
        led_before = self.window.policy
        if self.refits.frozen:
            self.refits.pass_by()
            if not led_before.uses_doubt:
                return
        with self.events.timed("refit"):
            if not self.refits.frozen and not self._fit():
                return
            self.policy.on_refit()
            self.window.rate_again()
        if self.window.policy is led_before:
            self.screening.retrain()
        else:  # The cold start is over, and its scores are no guide to those that follow.
            self.budget.forget_scores()
            self.screening.start_again()

    def _fit(self) -> bool:
        self.assessment.before_refit()
        if not self.refits.refit():
            self.events.tell("refit_failed", f"the last model is kept: {self.refits.error}")
            return False
        self.assessment.after_refit()
        labelled = self.purchases.labelled
        self.events.tell("refit", f"the model was refitted with {labelled:,} bought labels")
        return True
