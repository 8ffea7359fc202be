"""Buying by lot: every score ties, and the budget manager breaks ties at random."""

import numpy as np

from confacq_stream._arrays import Points, Values, filled
from confacq_stream.policies.base import Policy, Rated
from confacq_stream.policies.by_own_score import ByOwnScore
from confacq_stream.records.purchase import Bought


class Random(ByOwnScore):
    aim = "at random"

    def leader(self, coverage: Policy) -> Policy:
        return self

    def rate(self, values: Values, points: Points) -> Rated:
        return Rated(filled(len(values), -1, np.int32), np.zeros(len(values)))

    @classmethod
    def gives_all_a_chance(cls) -> bool:
        return True

    @classmethod
    def is_uniform_draw(cls, reason: str) -> bool:
        return True

    @classmethod
    def explain(cls, purchase: Bought) -> str:
        return "It was bought by lot, under the random policy."
