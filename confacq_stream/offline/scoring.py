"""Confidence row by row, and the probability of a correct prediction that it stands for.

The isotonic fit follows Chouraqui, Cohen, Einziger and Leman, "A geometric method for improved
uncertainty estimation in real-time", the source of the confidence measure.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.isotonic import IsotonicRegression

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.confidence.evaluation import EvaluationSet, radius_cap
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.labels import as_text

FEWEST_LABELLED = 20


@dataclass(frozen=True)
class Scores:
    predicted: list[str]
    confidence: Floats


class Scorer:
    def __init__(self, classifier: Classifier, train: Values) -> None:
        self._classifier = classifier
        self._train = classifier.space.points(train)
        self._train_labels = classifier.predict(train)
        self._cap = radius_cap(self._train)

    def score(self, values: Values) -> Scores:
        classifier = self._classifier
        points, labels = classifier.space.points(values), classifier.predict(values)
        measured = EvaluationSet(points, labels, self._train, self._train_labels, self._cap)
        return Scores([classifier.classes[code] for code in labels], measured.confidences())

    def fit_probability(self, values: Values, labels: Sequence[Any]) -> IsotonicRegression:
        """A map from confidence to the chance of being right, from rows outside T."""
        if len(labels) < FEWEST_LABELLED:
            raise InputError(
                f"a probability needs at least {FEWEST_LABELLED} labelled rows, not {len(labels)}"
            )
        scores = self.score(values)
        correct = np.equal(scores.predicted, [as_text(label) for label in labels])
        return IsotonicRegression(out_of_bounds="clip").fit(scores.confidence, correct)
