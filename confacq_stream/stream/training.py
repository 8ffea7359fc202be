"""The training set: the given rows, then the purchases that have a label or may yet get one."""

from collections.abc import Sequence

import numpy as np

from confacq_stream._arrays import Points, Values, with_room
from confacq_stream.estimates.folds import coded
from confacq_stream.features.metric import Metric
from confacq_stream.geometry.evaluation import radius_cap
from confacq_stream.geometry.projection import principal_axes
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.regressor import MAX_AXES
from confacq_stream.policies.base import Known
from confacq_stream.records.purchase import Bought, Examples, learnable
from confacq_stream.records.snapshot import Part, Stored

_FEWEST_REFERENCE_ROWS = 10
_MOST_STAND_INS = 256


class TrainingSet(Part):
    STORED = {
        "axes": "axes",
        "codes": "codes",
        "joined": "_joined",
        "known": "_known",
        "known_codes": "_known_codes",
        "stand_ins": "_stand_ins",
    }

    def __init__(
        self,
        classifier: Classifier,
        metric: Metric,
        given: Values,
        labels: Sequence[str],
        bought: Examples,
    ) -> None:
        self._classifier, self._given, self._labels = classifier, given, labels
        self._bought, self.metric = bought, metric
        self._joined = np.empty(0, np.int64)  # the numbers of the purchases that are in it
        self.codes = np.empty(0, np.int32)  # the classifier's predictions
        # The purchases that had a label at the last refit, and those labels.
        self._known, self._known_codes = np.empty(0, np.int64), np.empty(0, np.int32)
        # These, the stand-ins and the axes are in the plain space, which never changes.
        self._given_points = classifier.space.points(given)
        self.points = self._storage = metric.scaled(self._given_points)
        self._stand_ins = self.points[:0]
        self.axes: Points  # the directions of widest spread
        self.cap = radius_cap(self.points)
        self._lacks_reference = len(given) < (2 if classifier.ready else _FEWEST_REFERENCE_ROWS)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def reference(self) -> Points:
        """The rows that say where the data lies, and how far is far."""
        return self._stand_ins if len(self._stand_ins) else self._given_points

    def start(self, evaluation: Points) -> None:
        """Earlier purchases join, if their features are known in this space."""
        waited_for = [p for p in self._bought if p.label is not None or p.state == "pending"]
        self._joined = np.array([p.number for p in waited_for if len(p.values)], np.int64)
        self.measure_again()
        self.stand_in(evaluation)
        self.predict_again()
        self._find_axes(np.concatenate([self._given_points, evaluation]))

    def stand_in(self, points: Points) -> bool:
        """With almost no given rows, the first samples stand in for them as the reference."""
        if len(self._stand_ins) or not len(points) or not self._lacks_reference:
            return False
        self._stand_ins = np.concatenate([self._given_points, points[:_MOST_STAND_INS]])
        self.cap = radius_cap(self.metric.scaled(self._stand_ins))
        self._find_axes(self._stand_ins)
        return True

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self.measure_again()

    def measure_again(self) -> None:
        self._hold(self.metric.points(self._values()))
        self.cap = radius_cap(self.metric.scaled(self.reference))

    def take_labels(self) -> Known:
        """Note which purchases have a label by now, so that a restart knows the same ones."""
        labelled = learnable(self._bought)
        self._known = np.array([purchase.number for purchase in labelled], np.int64)
        self._known_codes = np.array([self._classifier.code(p.label) for p in labelled], np.int32)
        return self.known()

    def known(self) -> Known:
        """The rows as of `take_labels`, each under its true label."""
        values = np.vstack([self._given, *(self._bought[number].values for number in self._known)])
        given_codes = coded(self._classifier, self._labels)
        codes = np.concatenate([given_codes, self._known_codes])
        return Known(self.metric.points(values), codes, self.cap)

    def join(self, purchase: Bought, point: Points, code: int) -> None:
        size = len(self.points)
        self._storage = with_room(self._storage, size + 1)
        self._storage[size] = point
        self.points = self._storage[: size + 1]
        self.codes = np.append(self.codes, np.int32(code))
        self._joined = np.append(self._joined, purchase.number)

    def leave(self, leaving: list[Bought]) -> None:
        staying = ~np.isin(self._joined, [purchase.number for purchase in leaving])
        kept = np.concatenate([np.ones(len(self._given), np.bool_), staying])
        self._joined, self.codes = self._joined[staying], self.codes[kept]
        self._hold(self.points[kept])

    def predict_again(self) -> None:
        self.codes = self._classifier.predict(self._values())

    def _find_axes(self, points: Points) -> None:
        self.axes = principal_axes(points, MAX_AXES)

    def _hold(self, points: Points) -> None:
        self.points = self._storage = points

    def _values(self) -> Values:
        return np.vstack([self._given, *(self._bought[number].values for number in self._joined)])
