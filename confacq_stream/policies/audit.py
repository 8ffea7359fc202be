"""Buying to measure the classifier: half at random, and half where its errors are least certain."""

import numpy as np

from confacq_stream._arrays import Points, Values
from confacq_stream.policies.base import Policy, Rated
from confacq_stream.records.purchase import Purchase


class Audit(Policy):
    aim = "to measure the classifier"
    uses_influence = False
    proportional = True
    most = 8.0
    refits = False

    def rate(self, values: Values, points: Points) -> Rated:
        # A smaller uniform part is narrower while f is right, but worse than none when it is not.
        codes, spreads = self.assessment.spreads(values)
        return Rated(codes, np.minimum(0.5 + 0.5 * spreads, self.most))

    @classmethod
    def explain(cls, purchase: Purchase) -> str:
        return (
            f"It was drawn for the audit at {purchase.score:.3g} times the usual chance, "
            "which is higher the less certain it is whether the prediction is right."
        )
