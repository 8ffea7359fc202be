"""The budget manager for a policy whose scores are chances, not ranks."""

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream.books.settings import Settings
from confacq_stream.policies.budget import BudgetManager, Verdict
from confacq_stream.records.block import Block
from confacq_stream.records.draws import EXPLORE, draws
from confacq_stream.stream.screening import Shortlist

_UNIFORM_PART = 0.5  # no score is below this


class ProportionalBudget(BudgetManager):
    """Buys with a chance of the even rate times the score. Steering would spoil the weights."""

    def __init__(self, settings: Settings, most: float) -> None:
        super().__init__(settings)
        self._most = most  # no score is above this, so few rows need one

    def decide(
        self, block: Block, shortlist: Shortlist, scores: Floats, start: int, stop: int, left: int
    ) -> tuple[int, Verdict | None]:
        remaining = block.remaining[start:stop]
        rates = np.full(len(remaining), self._rate)
        np.minimum(1, np.divide(left, remaining, out=rates, where=remaining > 0), out=rates)
        drawn = draws(self._seed, EXPLORE, block.numbers[start:stop])
        for place in np.flatnonzero(drawn < rates * self._most).tolist():
            row, rate = start + place, float(rates[place])
            if np.isnan(scores[row]):
                return row, None
            chance = 1.0 if rate == 1 else min(1.0, rate * float(scores[row]))
            if drawn[place] < chance:
                self._reach(int(block.numbers[row]))
                even = rate * _UNIFORM_PART
                shares = chance, even, 1.0, (chance - even) / (1 - even), rate, 0.0
                return row, Verdict("explore" if drawn[place] < even else "score", *shares)
        self._reach(int(block.numbers[stop - 1]))
        return stop, None
