"""The evaluation set: the given rows, if any, followed by a window over the stream."""

from typing import Self

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points, Values, with_room
from confacq_stream.books.books import Books
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.policies.accuracy import Accuracy
from confacq_stream.policies.base import Known, Policy
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.pricing import Outgrown, Pricing
from confacq_stream.stream.training import TrainingSet

LEAST_ROWS = 1000
_HALF_WEIGHT_AGE = 50  # rows of the window, which is one expected purchase
_WILD = 20  # times the usual distance
_RADII = ("labels", "same_radius", "other_radius")


class Window(Part):
    """Every change to the training set goes through here, so that the rows' radii follow it."""

    STORED = {
        "rows": "_rows",
        "entered": "_entered",
        "entries": "entries",
        "entries_at_drift": "_entries_at_drift",
        "outgrown": "_outgrown",
        "priced_against": "_priced_against",
        "doubts": "_doubts",
        "weights": "_weights",
    }

    def __init__(
        self, policy: Policy, training: TrainingSet, given: Values, most: int, events: Events
    ) -> None:
        self._chosen, self._coverage = policy, Accuracy(policy.classifier, policy.metric)
        self.training, self._given, self._most, self._events = training, given, most, events
        self._points, self._predict = policy.metric.points, policy.classifier.predict
        self._rows = self._room = np.empty((0, given.shape[1]))
        self._entered = np.empty(0, np.int64)  # rows are numbered as they enter the window
        self.entries = self._entries_at_drift = 0
        self._outgrown = False
        self._priced_against = 0  # training rows
        # For each evaluation row, where the policy rates and weighs them.
        self._doubts, self._weights = np.empty(0), np.empty(0)
        self.evaluation: EvaluationSet
        self.pricing: Pricing

    @classmethod
    def of(cls, books: Books) -> Self:
        train = books.train
        training = TrainingSet(
            books.classifier, books.metric, train, books.train_labels, books.examples
        )
        given = train[:0] if books.evaluation is None else books.evaluation
        return cls(books.policy, training, given, books.settings.window, books.events)

    @property
    def policy(self) -> Policy:
        return self._chosen.leader(self._coverage)

    def values(self) -> Values:
        return np.concatenate([self._given, self._rows]) if len(self._given) else self._rows

    def start(self) -> None:
        training, points = self.training, self._points(self._given)
        training.start(self.policy.classifier.space.points(self._given))
        self.policy.know(training.take_labels)
        codes, self._doubts = self.policy.rate_evaluation(self._given, points)
        self.evaluation = EvaluationSet(
            points, codes, training.points, training.codes, training.cap
        )
        self._weigh_all()

    def state(self) -> Stored:
        return super().state() | dict(zip(_RADII, self.evaluation.balls[1:], strict=True))

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        points = np.concatenate([self._points(self._given), self._points(self._rows)])
        labels, same, other = (stored[key] for key in _RADII)
        self.evaluation = EvaluationSet.with_radii(points, labels, same, other, self.training.cap)
        self.policy.know(self.training.known)
        self._reprice(self._priced_against)

    def confidence(self) -> float | None:
        """The mean, leaving out rows so far away that a few of them would dominate it."""
        if not len(self.evaluation):
            return None
        farthest = np.maximum(self.evaluation.same_radius, self.evaluation.other_radius)
        return float(self.evaluation.confidences()[self._is_tame(farthest)].mean())

    def warnings(self) -> list[str]:
        warning = (
            f"the training set has outgrown the window of {self._most:,} rows, "
            "so samples are scored more and more by their own radii; `window` raises the limit"
        )
        return [warning] if self._outgrown else []

    def join(self, purchase: Bought, point: Points, code: int) -> None:
        """Radii only shrink, so the influence tables at hand stay good."""
        self.training.join(purchase, point, code)
        self.evaluation.add(point, code)

    def rejoin(self, purchase: Bought) -> None:
        if len(purchase.values):
            values = purchase.values[None]
            self.join(purchase, self._points(values)[0], int(self._predict(values)[0]))
            self._reprice()

    def leave(self, leaving: list[Bought]) -> None:
        self.training.leave(leaving)
        self.evaluation.reset(self.evaluation.labels, self.training.points, self.training.codes)
        self._reprice()

    def rate_again(self) -> None:
        """The classifier has been refitted, or the labels that it is judged against have grown."""
        training, codes_before = self.training, self.training.codes
        training.predict_again()
        self.policy.know(training.take_labels)
        codes, self._doubts = self.policy.rate_evaluation(self.values(), self.evaluation.points)
        self.evaluation.relabel(codes, training.points, training.codes, codes_before)
        self._weigh_all()

    def measure_again(self) -> None:
        """The metric has changed, and with it every point and radius."""
        training, labels = self.training, self.evaluation.labels
        training.measure_again()
        points = self._points(np.concatenate([self._given, self._rows]))
        self.evaluation = EvaluationSet(
            points, labels, training.points, training.codes, training.cap
        )
        self.rate_again()

    def move(self, values: Values, drifted: bool) -> None:
        """Add rows, in the place of the oldest once the window is full."""
        train, points = len(self.training), self._points(values)
        if drifted:
            self._entries_at_drift = self.entries
            self.keep_newest(min(self._most, max(LEAST_ROWS, train)))
        size = min(self._most, max(LEAST_ROWS, self.policy.window_per_label * train))
        # A wild row's radii are so wide that it would draw the budget to others like it.
        tame = self._is_tame(np.linalg.norm(points.astype(np.float64), axis=1))
        self._put(values[tame][-size:], points[tame][-size:], size)
        outgrown_before, self._outgrown = self._outgrown, train > self._most
        self._reprice()
        if self._outgrown and not outgrown_before:
            self._events.tell("window_full", *self.warnings())

    def take_reference(self, points: Points) -> bool:
        """Whether these rows now set the radii's cap, as the training set was too small to."""
        if taken := self.training.stand_in(points):
            self.evaluation.cap = self.training.cap
            self.leave([])
            self.rate_again()
        return taken

    def keep_newest(self, size: int) -> None:
        kept = self._entered >= self.entries - size
        if not kept.all():
            self._rows, self._entered = self._rows[kept], self._entered[kept]
            rows = np.flatnonzero(np.concatenate([np.ones(len(self._given), np.bool_), kept]))
            self.evaluation = self.evaluation.subset(rows)
            if len(self._weights):
                self._doubts, self._weights = self._doubts[rows], self._weights[rows]
            self._reprice()

    def _put(self, values: Values, points: Points, size: int) -> None:
        added = max(0, min(len(values), size - len(self._rows)))
        if added:
            # The rows are the front of a larger array, as copying them at every move would be slow.
            room = self._room if self._rows.base is self._room else self._rows
            self._room = with_room(room, length := len(self._rows) + added)
            self._rows = self._room[:length]
            self._entered = np.concatenate([self._entered, np.full(added, -1)])
        # The rows with the lowest numbers are the oldest, and make way for the new.
        slots = np.flatnonzero(self._entered < self.entries + len(values) - len(self._rows))
        self._rows[slots] = values
        self._entered[slots] = np.arange(self.entries, self.entries + len(values))
        self.entries += len(values)
        rows, (codes, doubts) = (
            slots + len(self._given),
            self.policy.rate_evaluation(values, points),
        )
        self.evaluation.put(rows, points, codes, self.training.points, self.training.codes)
        if len(doubts):
            grown = (np.resize(old, len(self.evaluation)) for old in (self._doubts, self._weights))
            self._doubts, self._weights = grown
            self._doubts[rows], self._weights[rows] = doubts, self._weigh(doubts, rows)

    def _is_tame(self, distances: Floats) -> Mask:
        """Far is judged by the median too, so a stream that moves as a whole is followed."""
        usual = self.training.cap / 2
        if distances.max() > _WILD * usual:
            usual = max(usual, float(np.median(distances)))
        return distances <= _WILD * usual

    def _weigh(self, doubts: Floats, rows: Indices) -> Floats:
        radii = self.evaluation.same_radius[rows], self.evaluation.other_radius[rows]
        return self.policy.weigh(doubts, np.minimum(*radii))

    def _weigh_all(self) -> None:
        self._weights = self._weigh(self._doubts, np.arange(len(self._doubts)))
        self._reprice()

    def _reprice(self, train_rows: int | None = None) -> None:
        training, weights, recency, outgrown = self.training, self._weights, self._recency(), None
        self._priced_against = rows = len(training) if train_rows is None else train_rows
        is_outgrown = self._outgrown and rows > self._most
        if is_outgrown and (share := self.policy.own_share(1 - self._most / rows)):
            outgrown = Outgrown(
                Known(training.points[:rows], training.codes[:rows], training.cap), share
            )
        if recency is not None:
            weights = weights * recency if len(weights) else recency
        self.pricing = Pricing(self.policy, self.evaluation, weights, self._doubts, outgrown)

    def _recency(self) -> Floats | None:
        """A row of the window counts for less the longer before a drift it came."""
        if not len(self._entered) or self._entered.min() >= self._entries_at_drift:
            return None
        weights = 1 / (1 + np.maximum(0, self._entries_at_drift - self._entered) / _HALF_WEIGHT_AGE)
        # They average 1, so that a score can be ranked among those from before the drift.
        return np.concatenate([np.ones(len(self._given)), weights / weights.mean()])
