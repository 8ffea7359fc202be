"""Buyers whose scores are chances, and not ranks: a score multiplies the even chance."""

from typing import ClassVar

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream.policies.base import Policy
from confacq_stream.policies.budget import BudgetManager, Verdict
from confacq_stream.records.block import Block, Shortlist
from confacq_stream.records.draws import EXPLORE, draws

UNIFORM_PART = 0.5  # no score is below this


class InProportion(Policy):
    highest_score: ClassVar[float]

    def leader(self, coverage: Policy) -> Policy:
        return self

    def budget_manager(self, seed: int, explore: float) -> BudgetManager:
        return ProportionalBudget(seed, self.highest_score)

    @classmethod
    def gives_all_a_chance(cls) -> bool:
        return True


class ProportionalBudget(BudgetManager):
    """Buys with a chance of the even rate times the score. Steering would spoil the weights."""

    def __init__(self, seed: int, highest_score: float) -> None:
        super().__init__(seed, explore=0)
        self._highest_score = highest_score

    def to_verify(self, shortlist: Shortlist) -> Indices:
        """Few rows draw a number low enough to need a score, and `decide` asks for those."""
        return np.empty(0, np.int64)

    def decide(
        self, block: Block, shortlist: Shortlist, scores: Floats, start: int, stop: int, left: int
    ) -> tuple[int, Verdict | None]:
        remaining = block.remaining[start:stop]
        rates = np.full(len(remaining), self._rate)
        np.minimum(1, np.divide(left, remaining, out=rates, where=remaining > 0), out=rates)
        drawn = draws(self._seed, EXPLORE, block.numbers[start:stop])
        for place in np.flatnonzero(drawn < rates * self._highest_score).tolist():
            row, rate = start + place, float(rates[place])
            if np.isnan(scores[row]):
                return row, None
            chance = 1.0 if rate == 1 else min(1.0, rate * float(scores[row]))
            if drawn[place] < chance:
                self._reach(int(block.numbers[row]))
                even = rate * UNIFORM_PART
                return row, Verdict(
                    reason="explore" if drawn[place] < even else "score",
                    probability=chance,
                    explore_chance=even,
                    pass_chance=(chance - even) / (1 - even),
                    rate=rate,
                )
        self._reach(int(block.numbers[stop - 1]))
        return stop, None
