"""The evaluation set with its radii: all that is needed to price a sample."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream.confidence.distance import Balls
from confacq_stream.confidence.influence import InfluenceTable, TooManyPairsError
from confacq_stream.confidence.search import Search, checked


def radius_cap(train: Points) -> float:
    """The radius used where T has no row of the needed label.

    It is twice the distance from T's mean to its farthest row, so no two rows of T are farther
    apart; or 1, if T has no spread.
    """
    if not len(train):
        return 1.0
    offsets = train - train.mean(axis=0, dtype=np.float64)
    return 2 * float(np.einsum("ij,ij->i", offsets, offsets).max() ** 0.5) or 1.0


class EvaluationSet:
    """E, with each row's distance to the nearest row of T with its label (G) and without (Ḡ).

    Every result is exact, and the same to the bit however rows are batched or searched. `own[i]`
    names the row of E that sample i is, or -1: a row never shrinks its own radius. Callers may
    shrink the radii in place, but never widen them.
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
        """A set whose radii are already known. The arrays are copied."""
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
        # The live rows are the front of the store, which keeps room for `put` to append.
        self._store = Balls(points.copy(), labels.copy(), same_radius, other_radius)
        self._search = Search(self._store)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.with_radii, (*self._search.balls, self.cap)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def points(self) -> Points:
        return self._search.balls.points

    @property
    def labels(self) -> Codes:
        return self._search.balls.labels

    @property
    def same_radius(self) -> Floats:
        return self._search.balls.same_radius

    @property
    def other_radius(self) -> Floats:
        return self._search.balls.other_radius

    def subset(self, rows: Indices) -> Self:
        radii = self.same_radius[rows], self.other_radius[rows]
        return self.with_radii(self.points[rows], self.labels[rows], *radii, self.cap)

    def confidences(self) -> Floats:
        """Each row's term of equation 1."""
        return (self.other_radius - self.same_radius) / 2

    def influence(
        self,
        points: Points,
        labels: Codes,
        own: Indices | None = None,
        limit: int | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> InfluenceTable:
        """The radii that each sample falls inside.

        Raises `TooManyPairsError` soon after passing `limit` pairs. `progress` is told how many
        more samples are done.
        """
        blocks: list[Indices] = []
        parts: list[InfluenceTable] = []
        pairs = 0

        def take(rows: Indices, table: InfluenceTable) -> None:
            nonlocal pairs
            pairs += len(table.members)
            if limit is not None and pairs > limit:
                raise TooManyPairsError
            blocks.append(rows)
            parts.append(table)
            if progress:
                progress(len(table))

        self._search.scan(points, labels, own, take)
        if len(parts) == 1 and (len(points) < 2 or (blocks[0][1:] > blocks[0][:-1]).all()):
            return parts[0]
        return InfluenceTable.gathered(blocks, parts)

    def cips(self, points: Points, labels: Codes, own: Indices | None = None) -> Floats:
        """The change in confidence if each sample alone joined T, in bounded memory."""
        cips = np.empty(len(points))

        def take(rows: Indices, table: InfluenceTable) -> None:
            cips[rows] = table.cips(self)

        self._search.scan(points, labels, own, take)
        return cips

    def add(self, point: Points, label: int, own: int = -1) -> None:
        """The sample joins T. Radii only shrink, so one at the cap ignores a sample beyond it."""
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
        fresh = EvaluationSet(points, labels, train, train_labels, self.cap)._store
        if size > len(self._store.points):
            room = size + size // 2
            self._store = Balls._make(np.resize(old, (room, *old.shape[1:])) for old in self._store)
        for stored, new in zip(self._store, fresh, strict=True):
            stored[slots] = new
        self._search.move(Balls._make(stored[:size] for stored in self._store), slots)

    def reset(self, labels: Codes, train: Points, train_labels: Codes) -> None:
        """Take the radii afresh, after the classifier was refitted or T lost a row."""
        train, train_labels = checked(train, train_labels, self.points.shape[1])
        self.labels[:] = labels
        self.same_radius[:] = self.other_radius[:] = np.inf
        self._search.close_in(train, train_labels, lambda _, table: table.shrink(self))
        for radius in self.same_radius, self.other_radius:
            radius[radius == np.inf] = self.cap
        self._search.refresh()
