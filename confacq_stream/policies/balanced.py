"""The CIP, weighted toward samples that the classifier is unsure of."""

from confacq_stream._arrays import Points, Values
from confacq_stream.policies.base import Rated
from confacq_stream.policies.by_influence import ByInfluence


class Balanced(ByInfluence):
    basis = "its gain, weighted by how unsure the classifier was"

    def rate(self, values: Values, points: Points) -> Rated:
        codes, gaps = self.classifier.predict_with_gap(values)
        # A floor of a tenth lets in so many sure predictions that it buys less accuracy.
        return Rated(codes, 1.01 - gaps)
