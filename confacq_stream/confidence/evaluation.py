"""The evaluation set with its radii: all that is needed to price a sample."""

from collections.abc import Callable
from typing import Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream.confidence.influence import InfluenceTable, TooManyPairsError
from confacq_stream.confidence.neighbours import distances_to


def radius_cap(train: Points) -> float:
    """The radius used where T has no row of the needed label."""
    if not len(train):
        return 1.0
    offsets = train - train.mean(axis=0, dtype=np.float64)
    return 2 * float(np.linalg.norm(offsets, axis=1).max()) or 1.0


class EvaluationSet:
    def __init__(
        self, points: Points, labels: Codes, train: Points, train_labels: Codes, cap: float
    ) -> None:
        self.points = np.array(points, np.float32, order="C")
        self.cap = cap
        self.reset(labels, train, train_labels)

    @classmethod
    def with_radii(
        cls, points: Points, labels: Codes, same_radius: Floats, other_radius: Floats, cap: float
    ) -> Self:
        self = cls.__new__(cls)
        self.points, self.cap = np.array(points, np.float32, order="C"), cap
        self.labels = np.array(labels, np.int32)
        self.same_radius, self.other_radius = np.array(same_radius), np.array(other_radius)
        return self

    def __len__(self) -> int:
        return len(self.points)

    def subset(self, rows: Indices) -> Self:
        radii = self.same_radius[rows], self.other_radius[rows]
        return self.with_radii(self.points[rows], self.labels[rows], *radii, self.cap)

    def confidences(self) -> Floats:
        return (self.other_radius - self.same_radius) / 2

    def influence(
        self,
        points: Points,
        labels: Codes,
        own: Indices | None = None,
        limit: int | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> InfluenceTable:
        points = np.ascontiguousarray(points, np.float32)
        starts, members, distances = [0], [np.empty(0, np.int64)], [np.empty(0)]
        for i, label in enumerate(labels):
            found = distances_to(points, i, self.points)
            if own is not None and own[i] >= 0:
                found[own[i]] = np.inf
            radii = np.where(self.labels == label, self.same_radius, self.other_radius)
            members.append(np.flatnonzero(found < radii))
            distances.append(found[members[-1]])
            starts.append(starts[-1] + len(members[-1]))
            if limit is not None and starts[-1] > limit:
                raise TooManyPairsError
        if progress:
            progress(len(points))
        pairs = np.concatenate(members), np.concatenate(distances)
        return InfluenceTable(np.array(starts), *pairs, np.array(labels, np.int32))

    def cips(self, points: Points, labels: Codes, own: Indices | None = None) -> Floats:
        return self.influence(points, labels, own).cips(self)

    def add(self, point: Points, label: int, own: int = -1) -> None:
        table = self.influence(point.reshape(1, -1), np.array([label]), np.array([own]))
        same = self.labels[table.members] == label
        self.same_radius[table.members[same]] = table.distances[same]
        self.other_radius[table.members[~same]] = table.distances[~same]

    def put(
        self, slots: Indices, points: Points, labels: Codes, train: Points, train_labels: Codes
    ) -> None:
        fresh = EvaluationSet(points, labels, train, train_labels, self.cap)
        size = max(len(self), int(slots.max(initial=-1)) + 1)
        for name in ("points", "labels", "same_radius", "other_radius"):
            old = getattr(self, name)
            new = np.resize(old, (size, *old.shape[1:]))
            new[slots] = getattr(fresh, name)
            setattr(self, name, new)

    def reset(self, labels: Codes, train: Points, train_labels: Codes) -> None:
        train = np.ascontiguousarray(train, np.float32)
        self.labels = np.array(labels, np.int32)
        self.same_radius = np.full(len(self), self.cap)
        self.other_radius = np.full(len(self), self.cap)
        for row, label in enumerate(labels):
            found, same = distances_to(self.points, row, train), train_labels == label
            if same.any():
                self.same_radius[row] = found[same].min()
            if not same.all():
                self.other_radius[row] = found[~same].min()
