"""Margin sampling, the usual baseline: the smallest gap between the top two probabilities."""

from confacq_stream._arrays import Points, Values
from confacq_stream.policies.base import Rated
from confacq_stream.policies.by_own_score import ByOwnScore


class Margin(ByOwnScore):
    basis = "how unsure the classifier was of it"
    aim = "where the classifier was unsure"

    def rate(self, values: Values, points: Points) -> Rated:
        codes, gaps = self.classifier.predict_with_gap(values)
        return Rated(codes, 1 - gaps)
