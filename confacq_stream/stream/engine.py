"""The engine: screen, verify, decide, commit, retrain.

It does no I/O and reads no clock. Its decisions depend on the settings and the order of events,
never on how the events were batched or on a restart.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream.books.books import Books, on_threads
from confacq_stream.books.restarts import Stale
from confacq_stream.books.status import Status
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.policies.budget import Verdict
from confacq_stream.records.block import Block, Samples, Shortlist
from confacq_stream.records.predictions import Predicted
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.arrivals import blocks
from confacq_stream.stream.delayed import DelayedLabels
from confacq_stream.stream.pace import Horizon
from confacq_stream.stream.pricing import Scores
from confacq_stream.stream.screen import Screen
from confacq_stream.stream.screening import screening_for
from confacq_stream.stream.upkeep import Upkeep
from confacq_stream.stream.window import Window

Oracle = Callable[[int], Any]


class Engine(Books):
    @on_threads
    def offer(
        self,
        samples: Samples,
        oracle: Oracle | None = None,
        label_delay: int = 0,
        predicted: Predicted | None = None,
    ) -> list[tuple[int, Bought]]:
        """Decide on each sample in turn, and return the purchases with their places in the batch.

        `oracle` gives the label at a place. It is asked only about purchases, and its answer
        reaches the engine `label_delay` samples later. `predicted` is filled in, if it is given.
        """
        bought = []
        for block in blocks(samples, self, self.upkeep):
            row, scored_under = 0, None
            while row < len(block):
                stop = self._catch_up(block, row)
                if not self._is_open():
                    self.budget.pass_over(int(block.numbers[stop - 1]))
                    self._predict(samples, predicted, block.places[stop - 1])
                    row = stop
                    continue
                if scored_under != (now := (self.window.pricing, self.screening.retrains)):
                    shortlist = self._screen(block)
                    scores, scored_under = self._verify(block, row, shortlist), now
                row, verdict = self._decide(block, row, stop, shortlist, scores)
                self._predict(samples, predicted, block.places[min(row, stop - 1)])
                if verdict is None:
                    continue
                place = int(block.places[row])
                if not self.spend.turn_away(sample_id := samples.ids[place]):
                    purchase = self._commit(sample_id, block, row, shortlist, scores, verdict)
                    bought.append((place, purchase))
                    self._retrain(purchase, oracle(place) if oracle else None, label_delay)
                row += 1
        self._predict(samples, predicted, len(samples.values) - 1)
        return bought

    def _screen(self, block: Block) -> Shortlist:
        """The regressor estimates every sample's worth, and lists the promising ones."""
        return self.screening.shortlist(block)

    def _verify(self, block: Block, start: int, shortlist: Shortlist) -> Scores:
        """The listed samples get their exact scores."""
        scores = Scores(block, self.window.pricing, shortlist.trusted)
        rows = self.budget.to_verify(shortlist)
        scores.work_out(rows[rows >= start] if start else rows)
        return scores

    def _decide(
        self, block: Block, start: int, stop: int, shortlist: Shortlist, scores: Scores
    ) -> tuple[int, Verdict | None]:
        """The first row whose score the budget allows for, and why; or `stop` and None."""
        row, left = start, self.spend.left
        while True:
            row, verdict = self.budget.decide(block, shortlist, scores.values, row, stop, left)
            if verdict is not None or row == stop:
                self.screening.remember(shortlist, block, slice(start, min(row + 1, stop)))
                return row, verdict
            scores.work_out(np.array([row]))  # it was not listed, but is wanted after all

    def _commit(
        self,
        sample_id: str,
        block: Block,
        row: int,
        shortlist: Shortlist,
        scores: Scores,
        verdict: Verdict,
    ) -> Bought:
        """The sample counts as known at once, so nothing near it is bought while it is out."""
        point, code = block.points[row], scores.code(row)
        purchase = Bought(
            number=len(self.purchases),
            id=sample_id,
            sample=int(block.numbers[row]),
            time=block.time(row),
            values=block.values[row].astype(np.float64),
            predicted=self.classifier.name(code),
            gain=scores.gain(row),
            estimate=None if shortlist.estimates is None else float(shortlist.estimates[row]),
            score=float(scores.values[row]),
            sed=self.screening.sed(point),
            probability_correct=self.assessment.on_purchase(len(self.purchases), block.values[row]),
            doubt=scores.doubt(row),
            **verdict._asdict(),
        )
        self.events.reach(purchase.sample)
        self.spend.add(purchase)
        self.budget.spend()
        self.window.join(purchase, point, code)
        self.policy.on_purchase(point, code)
        scores.follow_purchase()
        if not self.spend.left:
            self.events.tell("exhausted", "the budget is spent; labels are still taken")
        return purchase

    def _retrain(self, purchase: Bought, label: Any, label_delay: int) -> None:
        """The regressor learns again every ΔB purchases, and the classifier as labels come."""
        with self.screening.after_purchase():
            if label is not None:
                self._hear_oracle(purchase, label, label_delay)

    def _predict(self, samples: Samples, predicted: Predicted | None, last: int) -> None:
        """Predict up to this place in the batch, before a label can change the classifier."""
        if predicted is not None and predicted.done <= last:
            rows, predicted.done = slice(predicted.done, last + 1), last + 1
            predicted.codes[rows], predicted.chances[rows] = self.predict(samples.values[rows])

    # What a driver may ask, apart from offering samples and what the books answer.

    @property
    def seen(self) -> int:
        return self.upkeep.clock.seen

    def pass_over(self, count: int) -> None:
        """Count samples that came before there was an engine to offer them to."""
        self.upkeep.clock.pass_over(count)

    @on_threads
    def release_labels(self) -> None:
        """Deliver all the labels that the oracle still holds, at the end of a log."""
        self._release(np.inf)
        self.assessment.finish()

    def screen(self) -> Screen:
        return self.screening.screen()

    def may_defer(self, values: Values, ahead: int) -> bool:
        """Whether one sample with no time, after `ahead` more like it, will not even be scored.

        Nothing changes, and the samples must still be offered: they only cost less in a batch.
        """
        number, pace = self.seen + ahead, self.upkeep.pace
        may_move = self.delayed or number >= self.upkeep.due  # the regressor, before that sample
        if not isinstance(pace, Horizon) or self.screening.regressor is None or may_move:
            return False
        block = Block.of_one(values, self.metric.points(values), number)
        remaining = pace.remaining(number)
        return not self.budget.may_want(block, self._screen(block), remaining, self.spend.left)

    def history(self) -> dict[str, Any]:
        return self.upkeep.plain_history(self.seen) | super().history()

    def status(self) -> Status:
        status, clock, upkeep = super().status(), self.upkeep.clock, self.upkeep
        state = "buying" if self._is_open() else status["state"]
        return {
            **status,
            "state": "stopped" if upkeep.skew.stops_buying else state,
            "seen": clock.seen,
            "planned": self.upkeep.pace.planned(clock.seen, clock.time),
            "time": clock.time,
            "closed": self.budget.closed,
            "confidence": self.window.confidence(),
            "evaluation_rows": len(self.window.evaluation),
            "drifts": upkeep.drift.drifts,
            "retrains": self.screening.retrains,
            "regrows": self.screening.regrows,
            "shift": upkeep.skew.summary(),
            "predicted_counts": upkeep.history.predicted_counts(),
            "barred": clock.barred,
            "wrong_times": clock.wrong_times,
            "warnings": self.window.warnings() + clock.warnings(),
        }

    # Starting, and keeping the stream in step with the books.

    @on_threads
    def _open(self, stale: Stale, stored: dict[str, dict[str, Any]]) -> None:
        super()._open(stale, stored)
        settings, afresh = self.settings, stale.geometry or "window" not in stored
        if afresh or stale.scores:
            self.learn_metric()
        self.budget = self.policy.budget_manager(settings.seed, settings.explore)
        self.window, self.delayed = Window.of(self), DelayedLabels()
        self.screening = screening_for(settings, self.policy, self.window, self.events)
        self.upkeep = Upkeep(self, self.window, self.screening, self.budget)
        self.refits.stream_counts = self.upkeep.history.predicted_counts
        self.refits.unlabelled = self.window.values
        own = {
            "budget": self.budget,
            "training": self.window.training,
            "window": self.window,
            "screening": self.screening,
            "labelling": self.delayed,
        }
        self._take_up(own | self.upkeep.parts(), stale, stored)
        self.events.reach(self.seen)
        if stale.plan:
            self.upkeep.pace.replan(self.seen, self.spend.spent)
        self.upkeep.begin(stale, afresh)

    def _is_open(self) -> bool:
        return self.spend.left > 0 and not self.spend.crowded and not self.upkeep.skew.stops_buying

    def _catch_up(self, block: Block, row: int) -> int:
        """Deal with the labels and timeouts due before this row; return where the next one is."""
        self.events.reach(int(block.numbers[row]))
        timeout, stop = self.settings.pending_timeout, len(block)
        self._release(block.numbers[row])
        if self.delayed:
            stop = int(block.numbers.searchsorted(self.delayed.next_due))
        if timeout is None or block.times is None:
            return stop
        if overdue := self.spend.expire(float(block.times[row]), timeout):
            self._on_given_up(overdue)
            self.events.tell("expired", f"{len(overdue)} request(s) timed out; they stay spent")
            self._refit_if_due(closed_a_request=True)
        return min(stop, int(block.times.searchsorted(self.spend.first_deadline(timeout))))

    def _hear_oracle(self, purchase: Bought, label: Any, delay: int) -> None:
        try:
            if delay:
                self.delayed.hold(purchase.sample + 1 + delay, purchase.id, self._class_of(label))
            else:
                self.label(purchase.id, label)
        except RefusedLabel as refusal:  # The batch goes on, and the request stays pending.
            self.events.tell("label_refused", f"the label of {purchase.id!r}: {refusal}")

    def _release(self, before: float) -> None:
        for sample_id, label in self.delayed.release(before):
            self._hear_oracle(self.spend.by_id[sample_id], label, 0)

    def _position(self) -> tuple[int, float | None]:
        return self.seen, self.upkeep.clock.time

    def _on_awaited(self, purchase: Bought) -> None:
        self.window.rejoin(purchase)

    def _on_given_up(self, purchases: list[Bought]) -> None:
        self.window.leave(purchases)

    def _on_unlearnt_labels(self) -> None:
        self.window.policy.on_unlearnt_labels(self._on_refit)

    def _on_refit(self) -> None:
        led_before = self.window.pricing.policy
        self.policy.on_refit()
        self.window.rate_again()
        if self.window.policy is led_before:
            self.screening.retrain()
        else:  # The cold start is over, and its scores are no guide to those that follow.
            self.budget.forget_scores()
            self.screening.start_again()
