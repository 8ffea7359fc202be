"""The stack: a softmax of its members' weighted scores.

No one learner wins everywhere. Spreading labels over a graph gains on `mnist` and loses on
`covertype`, where trees lead. So cross-validation on the labels weighs the members. That is most of
the cost, so its outcome is kept as a `Recipe`, which later fits follow until it is outgrown.
"""

from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Arrays, Codes, Floats, Indices, Mask, Points
from confacq_stream.learning.auto.columns import relevant_columns
from confacq_stream.learning.auto.members import MEMBERS, Fitted, Groundwork
from confacq_stream.learning.auto.ridge import Smoothness, best_smoothness
from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.auto.views import View
from confacq_stream.learning.auto.weights import softmax, stacked

_RIDGES = ("kernel_ridge", "metric_ridge")
# These compare a row with every row that they hold. Once there are many, they must earn that time
# by this share of the log loss.
_SLOW = {"label_spreading": 0.05, "kernel_ridge": 0.02, "metric_ridge": 0.02}
_FOLDS, _FEWEST_CASES, _ENOUGH_CASES, _MOST_CASES = 5, 20, 400, 1000
_GROWTH, _FEWEST_NEW = 1.5, 20  # of the labels, before the members are weighed again
_TREES, _FEWER_TREES, _MANY_ROWS = 100, 40, 500
_ROWS_A_THREAD = 256
_MOST_NUMBERS_TO_TRY = 10_000_000  # Folds copy the rows, so of more than this they take a sample.
# Every member shrinks a class with a handful of labels towards the others, and so misses most of
# it. This gives some back. It raised balanced accuracy on `shuttle`, and cost no set any accuracy.
_FOR_RARITY, _FEW_A_CLASS = 0.7, 20


class Lesson(NamedTuple):
    """All that a fit goes by."""

    rows: Rows
    unlabelled: Points
    table_width: int  # The columns after these belong to embeddings.
    names: int = 0  # So many of the last rows are the names of classes, and never test a member.
    seed: int = 0

    @property
    def labels(self) -> int:
        return len(self.rows.codes) - self.names

    def at_most(self, labels: int) -> Self:
        if self.labels <= labels:
            return self
        return self._replace(rows=self.rows.part(slice(self.labels)).at_most(labels), names=0)


class Recipe(NamedTuple):
    weights: Floats  # of each of `MEMBERS`
    shares: Floats  # each member's part in a usual prediction, adding up to 1
    smoothness: Floats  # a row for each of the ridges
    drops_columns: bool
    labels: int  # that there were, and unlabelled rows
    unlabelled: int

    def is_outgrown_by(self, lesson: Lesson) -> bool:
        more_labels = lesson.labels >= max(_GROWTH * self.labels, self.labels + _FEWEST_NEW)
        return more_labels or len(lesson.unlabelled) > 4 * self.unlabelled + lesson.labels

    def to_array(self) -> Floats:
        return np.concatenate([np.ravel(part) for part in self], dtype=np.float64)

    @classmethod
    def from_array(cls, array: Floats) -> Self:
        weights, shares, smoothness = np.split(array[:-3], [len(MEMBERS), 2 * len(MEMBERS)])
        drops, labels, unlabelled = map(int, array[-3:])
        return cls(weights, shares, smoothness.reshape(-1, 2), bool(drops), labels, unlabelled)


class Stack:
    def __init__(self, fitted: Fitted, weights: Floats, offsets: Floats) -> None:
        self._fitted, self._weights, self._offsets = fitted, weights, offsets

    def probabilities(self, points: Points) -> Floats:
        spans = threads.spans(len(points), _ROWS_A_THREAD)
        return np.concatenate(threads.each(lambda span: self._of(points[span]), spans))

    def _of(self, points: Points) -> Floats:
        weighted = map(np.multiply, self._weights, self._fitted.scores(points))
        return softmax(sum(weighted, self._offsets))

    def to_plain(self) -> dict[str, Any]:
        views, learners = self._fitted
        return {
            "weights": self._weights,
            "offsets": self._offsets,
            "views": {name: view.arrays for name, view in views.items()},
            "members": {name: learner.arrays for name, learner in learners.items()},
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        views = {name: View(**arrays) for name, arrays in plain["views"].items()}
        members: dict[str, Arrays] = plain["members"]
        learners = {name: MEMBERS[name].learner(**arrays) for name, arrays in members.items()}
        return cls(Fitted(views, learners), plain["weights"], plain["offsets"])


def fit(lesson: Lesson, recipe: Recipe | None = None) -> tuple[Stack, Recipe]:
    """The same lesson and the recipe that comes back give the same stack again."""
    with threads.one_blas_thread():
        ground = None
        if recipe is None or recipe.is_outgrown_by(lesson):
            ground, recipe = _tried(
                lesson.at_most(_MOST_NUMBERS_TO_TRY // lesson.rows.points.shape[1])
            )
            recipe = recipe._replace(labels=lesson.labels)
        if ground is None or ground.rows is not lesson.rows:
            ground = _groundwork(lesson, recipe.drops_columns)
        names = [name for name, weight in zip(MEMBERS, recipe.weights, strict=True) if weight]
        trees = _TREES if lesson.labels <= _MANY_ROWS else _FEWER_TREES
        fitted = ground.fit(lesson.rows, names, _by_ridge(recipe.smoothness), trees)
    counts = np.bincount(lesson.rows.codes, minlength=lesson.rows.classes)
    offsets = _FOR_RARITY * np.log1p(_FEW_A_CLASS / counts)
    return Stack(fitted, recipe.weights[recipe.weights > 0], offsets), recipe


def _groundwork(lesson: Lesson, drops_columns: bool) -> Groundwork:
    rows, unlabelled, table_width, _, seed = lesson
    kept = np.ones(rows.points.shape[1], np.bool_)
    if table_width < len(kept) and lesson.labels < _FEWEST_CASES:
        kept[:table_width] = False  # An embedding leads until there are labels to say otherwise.
    elif drops_columns and table_width:
        table = rows.at(rows.points[:, :table_width]).part(slice(lesson.labels))
        kept[:table_width] = relevant_columns(table, unlabelled[:, :table_width])
    columns = np.flatnonzero(kept if kept.any() else ~kept)
    return Groundwork(rows, unlabelled, columns, table_width, seed)


def _tried(lesson: Lesson) -> tuple[Groundwork, Recipe]:
    folds, rows = _folds(lesson), lesson.rows
    # Without folds to check that by, columns are dropped only where an embedding can stand in.
    drops_columns = bool(folds) or lesson.table_width < rows.points.shape[1]
    ground = _groundwork(lesson, drops_columns)
    if folds and len(ground.columns) < rows.points.shape[1]:
        whole = _groundwork(lesson, False)
        if _needs_every_column(ground, whole, folds):
            ground, drops_columns = whole, False
    names = ground.possible()
    usual = np.array([MEMBERS[name].usual_weight for name in names])
    smoothness = np.array([Smoothness()] * len(_RIDGES))
    found = usual, np.full(len(names), 1 / len(names))
    if folds:
        some = rows.at_most(_MOST_CASES)
        seen = (ground.view(MEMBERS[name].view, rows)(some.points) for name in _RIDGES)
        smoothness = np.array([best_smoothness(some.at(points)) for points in seen])
        slow = {names.index(name): share for name, share in _SLOW.items() if name in names}
        slow = slow if lesson.labels > _MANY_ROWS else {}
        found = stacked(*_fair_scores(ground, names, smoothness, folds), usual, slow)
    weights, shares = np.zeros((2, len(MEMBERS)))
    places = [name in names for name in MEMBERS]
    weights[places], shares[places] = found
    sizes = lesson.labels, len(lesson.unlabelled)
    return ground, Recipe(weights, shares, smoothness, drops_columns, *sizes)


def _needs_every_column(fewer: Groundwork, whole: Groundwork, folds: list[Indices]) -> bool:
    """Columns that matter only together pass no test alone. Trees would then miss them."""
    errors = []
    for ground in fewer, whole:
        scores, codes = _fair_scores(ground, ["extra_trees"], np.empty((0, 2)), folds)
        misses = softmax(scores[0])
        misses[np.arange(len(codes)), codes] -= 1
        errors.append(np.square(misses).sum())
    return bool(errors[1] < errors[0])


def _folds(lesson: Lesson) -> list[Indices]:
    """The rows to hold out in turn. None, if too few labels could test a member."""
    codes = lesson.rows.codes
    # A class with one row cannot be predicted without it.
    testable: Mask = np.bincount(codes)[codes[: lesson.labels]] > 1
    order = np.random.default_rng(lesson.seed).permutation(np.flatnonzero(testable))
    if len(order) < _FEWEST_CASES:
        return []
    order = order[np.argsort(codes[order], kind="stable")]  # so each fold has its part of a class
    count = max(_FOLDS, ceil(len(order) / _MOST_CASES))
    return [order[turn::count] for turn in range(count)][: ceil(_ENOUGH_CASES * count / len(order))]


def _fair_scores(
    ground: Groundwork, names: list[str], smoothness: Floats, folds: list[Indices]
) -> tuple[Floats, Codes]:
    """By member, held-out row and class; and those rows' labels."""
    rows = ground.rows

    def scores_of(held: Indices) -> list[Points]:
        rest = rows.part(np.delete(np.arange(len(rows.codes)), held))
        fitted = ground.fit(rest, names, _by_ridge(smoothness), _FEWER_TREES)
        return fitted.scores(rows.points[held])

    scores = threads.each(scores_of, folds)
    return np.concatenate(scores, axis=1, dtype=np.float64), rows.codes[np.concatenate(folds)]


def _by_ridge(smoothness: Floats) -> dict[str, Smoothness]:
    return {name: Smoothness(*row) for name, row in zip(_RIDGES, smoothness.tolist(), strict=False)}
