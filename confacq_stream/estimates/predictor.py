"""The `auto` classifier and its chance of being right, away from the books that fitted them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from confacq_stream._arrays import Arrays, Codes, Floats, Values
from confacq_stream.estimates.chance import Chance
from confacq_stream.estimates.evidence import Evidence
from confacq_stream.estimates.signals import Labelled, signals
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.auto import packing
from confacq_stream.learning.auto.stack import Stack
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.costs import cheapest


class Learnt(NamedTuple):
    """All that a prediction needs, but for the chance's few coefficients."""

    estimator: Any
    labelled: Labelled

    @classmethod
    def of(cls, classifier: Classifier, evidence: Evidence) -> Self:
        return cls(classifier.estimator, evidence.labelled_rows)

    def is_still(self, other: "Learnt | None") -> bool:
        """Learning replaces these parts, and never changes them in place."""
        return bool(other and other.estimator is self.estimator and other.labelled is self.labelled)

    def arrays(self, classifier: Classifier) -> Arrays:
        codes = np.array(list(map(classifier.code, self.estimator.classes_.tolist())), np.int32)
        labelled = {"points": self.labelled.points, "labels": self.labelled.codes}
        labelled["scales"] = self.labelled.scales
        classes: Arrays = {"codes": codes, "costs": classifier.class_costs[codes]}
        return packing.packed(self.estimator.stack_) | labelled | classes


@dataclass(frozen=True, slots=True)
class Predictor:
    space: FeatureSpace
    stack: Stack
    codes: Codes  # of the stack's classes
    costs: Floats  # of missing each of them
    labelled: Labelled

    @classmethod
    def of(cls, arrays: Arrays, space: FeatureSpace, classes: int) -> Self:
        """Damaged arrays raise `ValueError`, `KeyError` or `TypeError`."""
        codes, points, labels = (arrays[name] for name in ("codes", "points", "labels"))
        packing.indices(codes, classes, max(2, len(codes)))
        packing.indices(labels, classes, len(points))
        packing.numbers(points, len(points), space.width)
        if len(scales := arrays["scales"]):
            packing.numbers(scales, space.width)
        points, scales = np.array(points, np.float32, order="C"), np.array(scales, np.float32)
        labelled = Labelled(points, labels.astype(np.int32), scales)
        stack = packing.unpacked(arrays, space.width, len(codes))
        packing.numbers(arrays["costs"], len(codes))
        return cls(space, stack, codes.astype(np.int32), arrays["costs"], labelled)

    def predict(self, values: Values, chance: Chance) -> tuple[Codes, Floats]:
        """What `Books.predict` would give."""
        codes, found = signals(cast(Classifier, self), values, self.labelled)
        return codes, chance.of(found)

    def predict_with_odds(self, values: Values) -> tuple[Codes, Floats, Floats]:
        probabilities = self.stack.probabilities(self.space.points(values))
        if (self.costs != 1).any():
            chosen, top, gap = cheapest(probabilities, self.costs)
            return self.codes[chosen], top.astype(np.float64), gap
        second, top = np.partition(probabilities, -2)[:, -2:].T.astype(np.float64)
        return self.codes[probabilities.argmax(axis=1)], top, top - second
