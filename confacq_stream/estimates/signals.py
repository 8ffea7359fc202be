"""What is known of a prediction before its label is: the classifier's odds, and the radii."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points, Values
from confacq_stream._compiled import kernel
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.geometry.distance import distance
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.learning.classifier import Classifier

_SUREST = 1e-3  # probabilities are taken no nearer than this to 0 or 1
_FAR = 1e15  # the radius where no labelled row has the needed class
_FEWEST_TO_SEARCH = 32
PLAIN = np.empty(0, np.float32)  # no scales


class Labelled(NamedTuple):
    """The rows that radii are measured to, under their true labels."""

    points: Points
    codes: Codes
    scales: Points = PLAIN  # of the metric that labels are bought by, if learnt


def signals(classifier: Classifier, values: Values, labelled: Labelled) -> tuple[Codes, Floats]:
    """Each row's prediction, and its signals in the order that `chance.py` names."""
    codes, top, gap = classifier.predict_with_odds(values)
    points = classifier.space.points(values)
    same, other = _radii_to(labelled.points, labelled.codes, points, codes)
    nearest = np.minimum(same, other)
    # Purchases are hard by the metric's radii. Were that unseen here, all rows would seem as hard.
    if len(scales := labelled.scales):
        same, other = _radii_to(labelled.points * scales, labelled.codes, points * scales, codes)
    odds = np.array([top, gap], np.float64).clip(_SUREST, 1 - _SUREST)
    contrast = (other - same) / np.maximum(other + same, 1e-300)
    return codes, np.array([*np.log(odds / (1 - odds)), contrast, nearest]).T


def _radii_to(labelled: Points, labels: Codes, points: Points, codes: Codes) -> Floats:
    if len(points) < _FEWEST_TO_SEARCH or not len(labels):
        return _radii(points, codes, labelled, labels)
    rows = EvaluationSet(points, codes, labelled, labels, _FAR)
    return np.array([rows.same_radius, rows.other_radius])


def strangeness(point: Points, code: int, labelled: Labelled) -> float:
    """The share of the labelled rows that are nearer to a point than any of its own class."""
    distances = _distances(point[None], labelled.points)
    own = distances[labelled.codes == code].min(initial=_FAR)
    return np.count_nonzero(distances < own) / max(len(distances), 1)


def true_codes(classifier: Classifier, labels: Sequence[Any]) -> Codes:
    """Codes for labels that are only judged by. A new class gets one, but not in the classifier."""
    known, codes = {name: code for code, name in enumerate(classifier.classes)}, {}
    for label in dict.fromkeys(labels):
        name = label
        with suppress(RefusedLabel):
            name = classifier.resolve(label)
        codes[label] = known.setdefault(name, len(known))
    return np.array([codes[label] for label in labels], np.int32)


@kernel
def _radii(points: Points, codes: Codes, labelled: Points, labels: Codes) -> Floats:
    radii = np.full((2, len(points)), _FAR)
    for row in range(len(points)):
        for near in range(len(labelled)):
            side = int(labels[near] != codes[row])
            radii[side, row] = min(radii[side, row], distance(points, row, labelled, near))
    return radii


@kernel
def _distances(point: Points, labelled: Points) -> Floats:
    distances = np.empty(len(labelled))
    for near in range(len(labelled)):
        distances[near] = distance(point, 0, labelled, near)
    return distances
