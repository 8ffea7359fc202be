"""The pool D as the methods see it: points under the classifier's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values
from confacq_stream.confidence.evaluation import EvaluationSet
from confacq_stream.confidence.influence import InfluenceTable
from confacq_stream.learning.classifier import Classifier, balanced_factor


@dataclass(frozen=True)
class Pool:
    points: Points
    labels: Codes
    factors: Floats  # what the objective multiplies each row's CIP by; always positive
    own: Indices  # the evaluation row that each row is, or -1

    @classmethod
    def classified(cls, values: Values, classifier: Classifier, balanced: bool) -> Self:
        if balanced:
            labels, gaps = classifier.predict_with_gap(values)
            factors = balanced_factor(gaps)
        else:
            labels, factors = classifier.predict(values), np.ones(len(values))
        return cls(classifier.space.points(values), labels, factors, np.full(len(values), -1))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Indices) -> "Pool":
        return Pool(self.points[rows], self.labels[rows], self.factors[rows], self.own[rows])

    def influence(
        self,
        evaluation: EvaluationSet,
        limit: int | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> InfluenceTable:
        return evaluation.influence(self.points, self.labels, self.own, limit, progress)

    def cips(self, evaluation: EvaluationSet) -> Floats:
        return evaluation.cips(self.points, self.labels, self.own)
