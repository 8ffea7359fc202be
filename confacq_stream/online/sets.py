"""T and E as they stand: their rows, M's predictions for them, and the radii between them."""

from dataclasses import replace

import numpy as np

from confacq_stream._arrays import Arrays, Floats, Points, Values
from confacq_stream.confidence.distance import Balls
from confacq_stream.confidence.evaluation import EvaluationSet, radius_cap
from confacq_stream.confidence.influence import InfluenceTable, TooManyPairsError
from confacq_stream.learning.classifier import Classifier
from confacq_stream.online.records import Purchase

_MOST_TARGETS = 8192
_MOST_KEPT_PAIRS = 2_000_000
_HALF_WEIGHT_AGE = 50  # rows of the window, which is one expected purchase


class Sets:
    """E is the given rows, if any, followed by the window's. T is the given rows and purchases."""

    SAVED = ("window", "entered", "entries", "entries_at_drift", "train_codes", "joined")

    def __init__(self, classifier: Classifier, train: Values, evaluation: Values | None) -> None:
        self._classifier, self._points = classifier, classifier.space.points
        self._given_train = train
        self._given = train[:0] if evaluation is None else evaluation
        self.train_points = self._points(train)
        self.train_codes = np.empty(0, np.int32)
        self.joined = np.empty(0, np.int64)  # the purchases in T, by number
        self.window = np.empty((0, train.shape[1]))
        self.entered = np.empty(0, np.int64)  # for each row of the window, its turn to enter
        self.entries = self.entries_at_drift = 0
        self.version = 0  # changes whenever earlier influence tables go stale
        self._cap = radius_cap(self.train_points)
        self._storage = self.train_points
        self._own_table: tuple[int, InfluenceTable | None] = (-1, None)
        self._weights: tuple[int, Floats | None] = (-1, None)
        self.evaluation: EvaluationSet

    def start(self) -> None:
        self.train_codes = self._classifier.predict(self._given_train)
        rows = self._points(self._given), self._classifier.predict(self._given)
        self.evaluation = EvaluationSet(*rows, self.train_points, self.train_codes, self._cap)

    def resume(self, radii: Arrays, purchases: list[Purchase]) -> None:
        self._hold(self._points(self._train_values(purchases)))
        points = np.concatenate([self._points(self._given), self._points(self.window)])
        self.evaluation = EvaluationSet.with_radii(points, **radii, cap=self._cap)

    def radii(self) -> Arrays:
        names = ("labels", "same_radius", "other_radius")
        return {name: getattr(self.evaluation, name) for name in names}

    def confidence(self) -> float | None:
        return float(self.evaluation.confidences().mean()) if len(self.evaluation) else None

    def scores(self, table: InfluenceTable) -> Floats:
        """CIPs in which a row of the window counts for less the longer before a drift it came."""
        if self._weights[0] != self.version:
            self._weights = (self.version, self._recency())
        weights, rows = self._weights[1], self.evaluation
        if weights is None:
            return table.cips(rows)
        # A term is a radius less a distance, so scaling both weighs it.
        radii = rows.same_radius * weights, rows.other_radius * weights
        scaled = replace(table, distances=table.distances * weights[table.members])
        return scaled.cips(Balls(rows.points, rows.labels, *radii))

    def _recency(self) -> Floats | None:
        ages = np.maximum(0, self.entries_at_drift - self.entered)
        if not ages.any():
            return None
        weights = 1 / (1 + ages / _HALF_WEIGHT_AGE)
        # They average 1, so that a score can be ranked among those from before the drift.
        return np.concatenate([np.ones(len(self._given)), weights / weights.mean()])

    def join(self, purchase: Purchase, point: Points, code: int) -> None:
        size = len(self.train_points)
        if size == len(self._storage):
            self._storage = np.concatenate([self._storage, self._storage])
        self._storage[size] = point
        self.train_points = self._storage[: size + 1]
        self.train_codes = np.append(self.train_codes, np.int32(code))
        self.joined = np.append(self.joined, purchase.number)
        self.evaluation.add(point, code)

    def leave(self, leaving: list[Purchase]) -> None:
        staying = ~np.isin(self.joined, [purchase.number for purchase in leaving])
        kept = np.concatenate([np.ones(len(self._given_train), np.bool_), staying])
        self.joined, self.train_codes = self.joined[staying], self.train_codes[kept]
        self._hold(self.train_points[kept])
        self.evaluation.reset(self.evaluation.labels, self.train_points, self.train_codes)
        self.version += 1

    def predict_again(self, purchases: list[Purchase]) -> None:
        predict = self._classifier.predict
        self.train_codes = predict(self._train_values(purchases))
        codes = np.concatenate([predict(self._given), predict(self.window)])
        self.evaluation.reset(codes, self.train_points, self.train_codes)
        self.version += 1

    def move_window(self, values: Values, size: int) -> None:
        """Add rows, in the place of the oldest once the window holds `size`."""
        values = values[-size:]
        held = len(self.window)
        added = max(0, min(len(values), size - held))
        if added:
            self.window = np.concatenate([self.window, values[:added]])
            self.entered = np.concatenate([self.entered, np.full(added, -1)])
        slots = np.sort(np.argpartition(self.entered, len(values) - 1)[: len(values)])
        self.window[slots] = values
        self.entered[slots] = np.arange(self.entries, self.entries + len(values))
        self.entries += len(values)
        rows = self._points(values), self._classifier.predict(values)
        self.evaluation.put(slots + len(self._given), *rows, self.train_points, self.train_codes)
        self.version += 1

    def after_drift(self, size: int) -> None:
        """Keep only the newest rows of the window."""
        self.entries_at_drift = self.entries
        self.version += 1
        kept = self.entered >= self.entries - size
        if not kept.all():
            self.window, self.entered = self.window[kept], self.entered[kept]
            rows = np.concatenate([np.ones(len(self._given), np.bool_), kept])
            self.evaluation = self.evaluation.subset(np.flatnonzero(rows))

    def targets(self) -> tuple[Points, Floats]:
        """Rows of E with the CIP that each would have as a sample, leaving out its own term."""
        evaluation = self.evaluation
        step = len(evaluation) // (_MOST_TARGETS + 1) + 1
        own = np.arange(0, len(evaluation), step)
        rows = np.ascontiguousarray(evaluation.points[::step]), evaluation.labels[own]
        if self._own_table[0] != self.version:
            try:
                table = evaluation.influence(*rows, own, limit=_MOST_KEPT_PAIRS)
            except TooManyPairsError:
                table = None
            self._own_table = (self.version, table)
        table = self._own_table[1]
        return rows[0], evaluation.cips(*rows, own) if table is None else self.scores(table)

    def _hold(self, points: Points) -> None:
        self._storage = self.train_points = points

    def _train_values(self, purchases: list[Purchase]) -> Values:
        return np.vstack([self._given_train, *(purchases[number].values for number in self.joined)])
