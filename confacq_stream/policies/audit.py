"""Buying to measure the classifier: half at random, and half where its errors are least certain."""

from typing import TYPE_CHECKING

import numpy as np

from confacq_stream._arrays import Points, Values
from confacq_stream.policies.base import Rated
from confacq_stream.policies.in_proportion import UNIFORM_PART, InProportion
from confacq_stream.records.purchase import Bought

if TYPE_CHECKING:
    from confacq_stream.estimates.assessment import Assessment


class Audit(InProportion):
    aim = "to measure the classifier"
    highest_score = 8.0
    usual_refit_every = 0

    def assess_with(self, assessment: "Assessment") -> None:
        self._assessment = assessment
        assessment.audit()

    def rate(self, values: Values, points: Points) -> Rated:
        # A smaller uniform part gives narrower intervals while the chances of being right are
        # well fitted, but does worse than uniform labels when they are not.
        codes, spreads = self._assessment.spreads(values)
        scores = UNIFORM_PART + (1 - UNIFORM_PART) * spreads
        return Rated(codes, np.minimum(scores, self.highest_score))

    @classmethod
    def explain(cls, purchase: Bought) -> str:
        return (
            f"It was drawn for the audit at {purchase.score:.3g} times the usual chance, "
            "which is higher the less certain it is whether the prediction is right."
        )

    @classmethod
    def explain_briefly(cls, rank: float) -> str:
        return "Drawn, with a chance that follows its uncertainty"
