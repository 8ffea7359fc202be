"""The evaluation set with its radii: all that is needed to price a sample."""

from typing import Any, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, with_room
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.influence import Gatherer, InfluenceTable
from confacq_stream.geometry.search import Search, Total, checked

# Taken at a time, so that the training set is never held whole in float64.
_CAP_ROWS = 512
# If a refit changes more than this share of the training labels, most radii end at one of those
# rows, so all are measured afresh.
_MOST_MOVED = 0.15


def radius_cap(train: Points) -> float:
    """The radius used where no training row has the needed label.

    It is twice the distance from their mean to the farthest of them, so no two are farther apart;
    or 1, if they have no spread.
    """
    if not len(train):
        return 1.0
    mean, squared = train.mean(axis=0, dtype=np.float64), 0.0
    for first in range(0, len(train), _CAP_ROWS):
        offsets = train[first : first + _CAP_ROWS] - mean
        squared = max(squared, float(np.einsum("ij,ij->i", offsets, offsets).max()))
    return 2 * float(squared**0.5) or 1.0


def radii(
    points: Points, labels: Codes, train: Points, train_labels: Codes, cap: float
) -> tuple[Floats, Floats]:
    """Equation 2: G and Ḡ for each point, or the cap where no training row has the label."""
    found = np.empty((2, len(points)))
    balls = Balls(*checked(points, labels, points.shape[1]), *found)
    Search(balls).find_radii(*checked(train, train_labels, points.shape[1]))
    found[found == np.inf] = cap
    return balls.same_radius, balls.other_radius


class EvaluationSet:
    """The evaluation rows, each with its distance to the nearest training row that has its label
    (`same_radius`, the paper's G) and to the nearest that has another (`other_radius`, Ḡ).

    Every result is exact, and the same to the bit however rows are batched or searched. `own[i]`
    is the evaluation row that sample i is, or -1: a row never shrinks its own radius. Callers may
    shrink the radii in place, but never widen them. The given points can be large, so they are
    not copied until `put` needs to write: the caller must leave them as they are.
    """

    def __init__(
        self, points: Points, labels: Codes, train: Points, train_labels: Codes, cap: float
    ) -> None:
        self._hold(points, labels, np.zeros(len(points)), np.zeros(len(points)), cap)
        self.reset(labels, train, train_labels)

    @classmethod
    def with_radii(
        cls, points: Points, labels: Codes, same_radius: Floats, other_radius: Floats, cap: float
    ) -> Self:
        """A set whose radii are already known."""
        evaluation = cls.__new__(cls)
        evaluation._hold(points, labels, same_radius, other_radius, cap)
        return evaluation

    def _hold(
        self, points: Points, labels: Codes, same_radius: Floats, other_radius: Floats, cap: float
    ) -> None:
        points, labels = checked(points, labels, points.shape[1])
        same_radius, other_radius = np.array([same_radius, other_radius], np.float64)
        if same_radius.shape != labels.shape:
            raise ValueError(f"{len(points)} points came with {len(same_radius)} radii")
        self.cap = cap
        self._search = Search(Balls(points, labels.copy(), same_radius, other_radius))
        # From the first `put` on, the live rows are the front of a store with room to append.
        self._store: Balls | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.with_radii, (*self.balls, self.cap)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def balls(self) -> Balls:
        return self._search.balls

    @property
    def points(self) -> Points:
        return self.balls.points

    @property
    def labels(self) -> Codes:
        return self.balls.labels

    @property
    def same_radius(self) -> Floats:
        return self.balls.same_radius

    @property
    def other_radius(self) -> Floats:
        return self.balls.other_radius

    def subset(self, rows: Indices) -> Self:
        return self.with_radii(*self.balls.part(rows), self.cap)

    def confidences(self) -> Floats:
        """Each row's term of equation 1."""
        return (self.other_radius - self.same_radius) / 2

    def influence(
        self,
        points: Points,
        labels: Codes,
        own: Indices | None = None,
        limit: int | None = None,
        progress: Progress = no_progress,
    ) -> InfluenceTable:
        """The radii that each sample falls inside; `TooManyPairsError` soon after `limit` pairs."""
        gatherer = Gatherer(limit, progress)
        self._search.scan(points, labels, own, gatherer.take)
        return gatherer.table()

    def cips(self, points: Points, labels: Codes, own: Indices | None = None) -> Floats:
        """The change in confidence if each sample alone were bought, in bounded memory."""
        return self._search.cips(points, labels, own)

    def sums(self, points: Points, labels: Codes, own: Indices | None, total: Total) -> Floats:
        """Like `cips`, for any other sum over a sample's pairs."""
        return self._search.sums(points, labels, own, total)

    def add(self, point: Points, label: int, own: int = -1) -> None:
        """Add a training row. Radii only shrink, so one at the cap ignores a row beyond it."""
        table = self.influence(point.reshape(1, -1), np.array([label], np.int32), np.array([own]))
        table.shrink(self)
        self._search.refresh(table.members)

    def put(
        self, slots: Indices, points: Points, labels: Codes, train: Points, train_labels: Codes
    ) -> None:
        """Overwrite these rows. Slots from `len(self)` on append, and must leave no gap."""
        if not len(slots):
            return
        size = max(len(self), int(slots.max()) + 1)
        if slots.min() < 0 or len(set(slots[slots >= len(self)])) < size - len(self):
            raise ValueError(f"slots must be among the {len(self)} rows, or follow without a gap")
        slots = slots.astype(np.int64)
        fresh = points, labels, *radii(points, labels, train, train_labels, self.cap)
        held = self._store or [array.copy() for array in self.balls]
        self._store = Balls._make(with_room(array, size) for array in held)
        for stored, new in zip(self._store, fresh, strict=True):
            stored[slots] = new  # type: ignore[index]
        self._search.move(Balls._make(stored[:size] for stored in self._store), slots)

    def reset(self, labels: Codes, train: Points, train_labels: Codes) -> None:
        """Take the radii afresh, after the classifier was refitted or a training row left."""
        train, train_labels = checked(train, train_labels, self.points.shape[1])
        self.labels[:] = labels
        self._search.find_radii(train, train_labels)
        for radius in self.same_radius, self.other_radius:
            radius[radius == np.inf] = self.cap
        self._search.refresh()

    def relabel(self, labels: Codes, train: Points, train_labels: Codes, before: Codes) -> None:
        """A faster `reset`, for when the same training rows had the labels `before`.

        A refit changes few predictions, so only the rows that those touch are measured again.
        """
        moved = np.flatnonzero(train_labels != before)
        if _MOST_MOVED * len(train) < len(moved):
            self.reset(labels, train, train_labels)
            return
        balls, points, cap = self.balls, train[moved], self.cap
        stale = (labels != balls.labels) | (self.same_radius == cap) | (self.other_radius == cap)
        # A radius ends exactly at its nearest training row. Widen it by the least step, so that a
        # search finds the radii that end at a row whose label has changed.
        for radius in self.same_radius, self.other_radius:
            np.nextafter(radius, np.inf, out=radius)
        self._search.refresh()
        stale[self.influence(points, before[moved]).members] = True
        for radius in self.same_radius, self.other_radius:
            np.nextafter(radius, 0, out=radius)
        self.influence(points, train_labels[moved]).shrink(self)
        balls.labels[:] = labels
        fresh = radii(balls.points[stale], balls.labels[stale], train, train_labels, self.cap)
        balls.same_radius[stale], balls.other_radius[stale] = fresh
        self._search.refresh()
