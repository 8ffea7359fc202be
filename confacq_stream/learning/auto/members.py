"""The members of the stack, and fitting any of them to the same rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from confacq_stream._arrays import Arrays, Indices, Points
from confacq_stream.learning.auto import gaussians
from confacq_stream.learning.auto.gaussians import Gaussians
from confacq_stream.learning.auto.ridge import Ridge, Smoothness
from confacq_stream.learning.auto.rows import Rows, thinned
from confacq_stream.learning.auto.spreading import Edges, Spreading
from confacq_stream.learning.auto.trees import Forest
from confacq_stream.learning.auto.views import MOST_AXES, View

_MOST_LABELS_TO_SPREAD = 4000  # With more, the unlabelled rows have little left to add.
_ROWS_FOR_AXES = 512


class Learner(Protocol):
    arrays: Arrays  # the arguments that build it again

    def scores(self, points: Points) -> Points: ...


class Member(NamedTuple):
    learner: Any
    view: str
    usual_weight: float  # about the mean of its fitted weights on the league's data


# States keep weights in this order, and exported models keep these names.
MEMBERS = {
    "extra_trees": Member(Forest, "table", 0.55),
    "kernel_ridge": Member(Ridge, "plain", 0.8),
    "metric_ridge": Member(Ridge, "learnt", 1.5),
    "label_spreading": Member(Spreading, "learnt", 0.5),
    "gaussians": Member(Gaussians, "learnt", 0.3),
}


class Fitted(NamedTuple):
    views: dict[str, View]
    learners: dict[str, Learner]

    def scores(self, points: Points) -> list[Points]:
        seen = {name: view(points) for name, view in self.views.items()}
        return [each.scores(seen[MEMBERS[name].view]) for name, each in self.learners.items()]


@dataclass
class Groundwork:
    """What a fit shares with its folds. Each piece is made when a member first needs it."""

    rows: Rows
    unlabelled: Points
    columns: Indices
    table_width: int  # The columns after these belong to embeddings.
    seed: int

    def possible(self) -> list[str]:
        spreads = len(self.rows.codes) <= _MOST_LABELS_TO_SPREAD
        numbers = self.rows.classes * min(len(self.columns), MOST_AXES) ** 2
        conditions = {
            "extra_trees": (self.columns < self.table_width).any(),
            "label_spreading": spreads,
            "gaussians": spreads and numbers <= gaussians.MOST_NUMBERS,
        }
        return [name for name in MEMBERS if conditions.get(name, True)]

    def view(self, name: str, rows: Rows) -> View:
        if name == "table":
            kept = self.columns[self.columns < self.table_width]
            return View.as_given(kept if len(kept) else np.arange(self.table_width))
        if name == "plain":
            return self._plain
        return self._learnt if rows is self.rows else self._narrow.learnt(rows)

    def fit(
        self, rows: Rows, names: Collection[str], smoothness: Mapping[str, Smoothness], trees: int
    ) -> Fitted:
        """`rows` are all the rows or a fold's. A fold learns a metric of its own, to stay fair."""
        needed = dict.fromkeys(MEMBERS[name].view for name in names)
        views = {name: self.view(name, rows) for name in needed}
        seen = {name: rows.at(view(rows.points)) for name, view in views.items()}
        learners: dict[str, Learner] = {}
        if "extra_trees" in names:
            learners["extra_trees"] = Forest.fit(seen["table"], trees, self.seed)
        for name in smoothness:
            if name in names:
                learners[name] = Ridge.fit(seen[MEMBERS[name].view], smoothness[name])
        if "label_spreading" in names or "gaussians" in names:
            graph = Spreading.fit(seen["learnt"], views["learnt"](self.unlabelled), self._edges)
            learners["label_spreading"] = graph
            if "gaussians" in names:
                learners["gaussians"] = Gaussians.fit(**graph.arrays)
        return Fitted(views, {name: learners[name] for name in names})

    @cached_property
    def _sample(self) -> Points:
        labelled = thinned(self.rows.points, _ROWS_FOR_AXES)
        return np.concatenate(
            [labelled, thinned(self.unlabelled, 2 * _ROWS_FOR_AXES - len(labelled))]
        )

    @cached_property
    def _plain(self) -> View:
        return View.plain(self.columns, self._sample, self.table_width)

    @cached_property
    def _narrow(self) -> View:
        return self._plain.narrowed(self._sample)

    @cached_property
    def _learnt(self) -> View:
        return self._narrow.learnt(self.rows)

    @cached_property
    def _edges(self) -> Edges:
        return Edges.among(self._learnt(self.unlabelled))
