"""The named forests: the very trees that scikit-learn's forests grow, in far less memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import config_context

from confacq_stream import _threads as threads
from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream._text import keyword
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.models.base import Model, Votes
from confacq_stream.learning.models.growing import grower
from confacq_stream.learning.models.scikit import quietly
from confacq_stream.learning.models.trees import CompiledForest, Tree, compile_tree

_GROWING_BYTES = 200_000_000  # the most held in scikit-learn's bulky trees before compacting
_MOST_EXPORTED_BYTES = 3_000_000_000
_SEEDS = np.iinfo(np.int32).max


class ForestModel(Model):
    can_refit = True

    def __init__(self, name: str, space: FeatureSpace, seed: int) -> None:
        self._name, self._space, self._seed = name, space, seed
        self._trees: int = catalogue.SHORT_NAMES[name][1]["n_estimators"]

    def is_fitted(self, example: Values) -> bool:
        return False

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> Model:
        fitted = ForestModel(self._name, self._space, self._seed)
        fitted._grow(self._space.points(values), np.array(labels), weights)
        return fitted

    def votes(self, values: Values, odds: bool) -> Votes:
        points = self._space.points(values)
        if odds:
            return Votes.likeliest(self._classes, self._forest.probabilities(points))
        return Votes(self._classes, self._forest.likeliest(points))

    @cached_property
    def estimator(self) -> Any:
        """scikit-learn's own forest, grown again from the same seed."""
        if (size := self._tree_bytes * self._trees) > _MOST_EXPORTED_BYTES:
            raise InputError(
                f"as scikit-learn stores it, a forest of {len(self._labels):,} rows and "
                f"{len(self._classes):,} classes takes up to {size / 1e9:,.0f} GB; "
                f"use {keyword('model', 'logistic')} or {keyword('model', 'knn')}"
            )
        with quietly():
            return self._unfitted().fit(self._points, self._labels, self._weights)

    def _grow(self, points: Any, labels: Any, weights: Floats | None) -> None:
        self._points, self._labels, self._weights = points, labels, weights
        classes, codes = np.unique(labels, return_inverse=True)
        self._classes = classes.tolist()
        self._tree_bytes = 2 * len(labels) * (64 + 8 * len(classes))
        at_once = max(1, _GROWING_BYTES // self._tree_bytes)
        plain = self._name == "extra-trees" and weights is None

        def grow(span: slice) -> list[Tree]:
            # A forest draws one seed for each of its trees, in turn.
            draws = np.random.RandomState(self._seed)
            draws.randint(_SEEDS, size=span.start)
            count = span.stop - span.start
            with config_context(assume_finite=True, skip_parameter_validation=True):
                grown = (
                    self._extra_trees(codes, draws, count)
                    if plain
                    else self._bagged(codes, draws, count, max(1, at_once // len(spans)))
                )
                return list(map(compile_tree, grown))

        with quietly(), threads.using(min(threads.count(), at_once)):
            spans = threads.spans(self._trees, 1)
            trees = [tree for part in threads.each(grow, spans) for tree in part]
        self._forest = CompiledForest(trees, len(classes))

    def _extra_trees(self, codes: Any, draws: Any, count: int) -> Iterator[Any]:
        """The trees that `ExtraTreesClassifier` would grow, without its overhead."""
        for seed in draws.randint(_SEEDS, size=count):
            draws.seed(seed)
            yield grower()(self._points, codes, draws)

    def _bagged(self, codes: Any, draws: Any, count: int, at_once: int) -> Iterator[Any]:
        for done in range(0, count, at_once):
            part = self._unfitted().set_params(n_estimators=min(at_once, count - done))
            part.set_params(random_state=draws).fit(self._points, codes, self._weights)
            yield from (tree.tree_ for tree in part.estimators_)

    def _unfitted(self) -> Any:
        forest = catalogue.build(self._name, self._seed)
        # With a bootstrap, weights are drawing probabilities.
        return forest if self._weights is None else forest.set_params(bootstrap=True)
