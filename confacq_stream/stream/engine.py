"""The engine: screen, verify, decide, commit, retrain.

It does no I/O and reads no clock. Its decisions depend on the settings and the order of events,
never on how the events were batched or on a restart.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from confacq_stream.policies.budget import Verdict
from confacq_stream.records.block import Block
from confacq_stream.records.purchase import Purchase, Samples
from confacq_stream.stream.arrivals import blocks
from confacq_stream.stream.controls import Controls, on_threads
from confacq_stream.stream.pricing import Scores
from confacq_stream.stream.screening import Shortlist

Oracle = Callable[[int], Any]


class Engine(Controls):
    @on_threads
    def offer(
        self, samples: Samples, oracle: Oracle | None = None, label_delay: int = 0
    ) -> list[tuple[int, Purchase]]:
        """Decide on each sample in turn, and return the purchases with their places in the batch.

        `oracle` gives the label at a place. It is asked only about purchases, and its answer
        reaches the engine `label_delay` samples later.
        """
        bought, parts = [], self._parts
        for block in blocks(parts, samples):
            row, scored_under = 0, None
            while row < len(block):
                parts.events.reach(int(block.numbers[row]))
                stop = parts.labelling.catch_up(block, row)
                if not parts.is_open():
                    parts.budget.pass_over(int(block.numbers[stop - 1]))
                    row = stop
                    continue
                if scored_under != (now := (parts.window.pricing, parts.screening.retrains)):
                    shortlist = self._screen(block)
                    scores, scored_under = self._verify(block, row, shortlist), now
                row, verdict = self._decide(block, row, stop, shortlist, scores)
                if verdict is None:
                    continue
                place = int(block.places[row])
                if not parts.purchases.turn_away(sample_id := samples.ids[place]):
                    purchase = self._commit(sample_id, block, row, shortlist, scores, verdict)
                    bought.append((place, purchase))
                    self._retrain(purchase, oracle(place) if oracle else None, label_delay)
                row += 1
        return bought

    def _screen(self, block: Block) -> Shortlist:
        """F estimates every sample's worth, and lists the promising ones."""
        return self._parts.screening.shortlist(block)

    def _verify(self, block: Block, start: int, shortlist: Shortlist) -> Scores:
        """The listed samples get their exact scores."""
        scores = Scores(block, self._parts.window.pricing, shortlist.trusted)
        rows = shortlist.listed.nonzero()[0]
        scores.work_out(rows[rows >= start] if start else rows)
        return scores

    def _decide(
        self, block: Block, start: int, stop: int, shortlist: Shortlist, scores: Scores
    ) -> tuple[int, Verdict | None]:
        """The first row whose score the budget allows for, and why; or `stop` and None."""
        parts, row, left = self._parts, start, self._parts.purchases.left
        while True:
            row, verdict = parts.budget.decide(block, shortlist, scores.values, row, stop, left)
            if verdict is not None or row == stop:
                parts.screening.remember(shortlist, block, slice(start, min(row + 1, stop)))
                return row, verdict
            scores.work_out(np.array([row]))  # not listed, but wanted after all

    def _commit(
        self,
        sample_id: str,
        block: Block,
        row: int,
        shortlist: Shortlist,
        scores: Scores,
        verdict: Verdict,
    ) -> Purchase:
        """The sample joins T at once, so that nothing near it is bought while its label is out."""
        parts, point, code = self._parts, block.points[row], scores.code(row)
        purchase = Purchase(
            number=len(self.purchases),
            id=sample_id,
            sample=int(block.numbers[row]),
            time=block.time(row),
            values=block.values[row].astype(np.float64),
            predicted=self.classifier.name(code),
            gain=scores.gain(row),
            estimate=None if shortlist.estimates is None else float(shortlist.estimates[row]),
            score=float(scores.values[row]),
            sed=parts.screening.sed(point),
            probability_correct=self.assessment.on_purchase(len(self.purchases), block.values[row]),
            doubt=scores.doubt(row),
            **verdict._asdict(),
        )
        parts.events.reach(purchase.sample)
        parts.purchases.add(purchase)
        parts.budget.spend()
        parts.window.join(purchase, point, code)
        parts.policy.on_purchase(point, code)
        scores.follow_purchase()
        if not parts.purchases.left:
            parts.events.tell("exhausted", "the budget is spent; labels are still taken")
        return purchase

    def _retrain(self, purchase: Purchase, label: Any, label_delay: int) -> None:
        """F learns again every ΔB purchases, and M as labels come."""
        with self._parts.screening.after_purchase():
            if label is not None:
                self._parts.labelling.label_after(purchase, label, label_delay)
