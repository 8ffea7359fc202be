"""A policy from outside the package: favour the classes that have been bought least."""

import numpy as np

from confacq_stream.policies.base import Rated
from confacq_stream.policies.by_influence import ByInfluence


class LeastBought(ByInfluence):
    basis = "its gain, weighted toward classes that were bought least"
    STORED = {"bought": "bought", "heeded": "heeded"}

    def __init__(self, classifier, metric):
        super().__init__(classifier, metric)
        self.bought, self.heeded = np.zeros(100), np.zeros(100)

    def rate(self, values, points):
        codes = self.classifier.predict(values)
        return Rated(codes, 1 / (1 + self.heeded[codes]))

    def on_purchase(self, point, code):
        self.bought[code] += 1

    def on_refit(self):
        self.heeded = self.bought.copy()
