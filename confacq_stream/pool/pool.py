"""The pool as the methods see it: points under the classifier's predictions."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.policies.base import Policy
from confacq_stream.pool.copies import Fingerprints, fingerprints


class WeighedPolicy(NamedTuple):
    """A policy, and its weight for each evaluation row, or none at all if they count alike."""

    policy: Policy
    weights: Floats

    def totals(self, table: InfluenceTable, evaluation: EvaluationSet) -> Floats:
        return self.policy.totals(table, evaluation, self.weights)

    def cover(self, own: Indices) -> None:
        """These evaluation rows were bought. Their radii stay, but they need no label near."""
        if len(self.weights):
            self.weights[own[own >= 0]] = 0


@dataclass(frozen=True)
class Pool:
    points: Points
    labels: Codes
    factors: Floats  # the part of a score that depends on the row alone
    own: Indices  # the evaluation row that each row is, or -1

    @classmethod
    def rated(cls, values: Values, policy: Policy) -> Self:
        points = policy.metric.points(values)
        labels, factors = policy.rate(values, points)
        if (labels < 0).any():
            labels = policy.classifier.predict(values)
        return cls(points, labels, factors, np.full(len(values), -1))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Indices) -> "Pool":
        return Pool(self.points[rows], self.labels[rows], self.factors[rows], self.own[rows])

    def influence(
        self, evaluation: EvaluationSet, limit: int | None = None, progress: Progress = no_progress
    ) -> InfluenceTable:
        return evaluation.influence(self.points, self.labels, self.own, limit, progress)

    def totals(self, evaluation: EvaluationSet, pricing: WeighedPolicy | None = None) -> Floats:
        """What a policy sums over each row's pairs: by default, the CIP."""
        return totals_of(self.points, self.labels, self.own, evaluation, pricing)

    def fingerprints(self) -> Fingerprints:
        return fingerprints(self.points)


def totals_of(
    points: Points, labels: Codes, own: Indices, rows: EvaluationSet, pricing: WeighedPolicy | None
) -> Floats:
    if pricing is None:
        return rows.cips(points, labels, own)
    return pricing.policy.totals_of(points, labels, own, rows, pricing.weights)
