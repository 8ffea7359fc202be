"""Extra trees need no distance, so they lead on tables whose columns are of different kinds."""

import math
from typing import Any, Self

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Floats, Indices, Points
from confacq_stream.geometry.random_trees import grow_tree
from confacq_stream.learning.auto.rows import Rows
from confacq_stream.learning.models.trees import CompiledForest, Tree

FLOOR = np.float32(0.03)  # about one tree's vote, so that having none is no veto


class Forest:
    """The trees' arrays are laid end to end. `trees` has each one's splits, votes and root."""

    def __init__(
        self, trees: Indices, splits: Any, labels: Any, shares: Floats, classes: Any
    ) -> None:
        self.arrays = {
            "trees": trees,
            "splits": splits,
            "labels": labels,
            "shares": shares,
            "classes": classes,
        }
        ends, each = trees[:, :2].cumsum(axis=0).tolist(), []
        for (inner, votes, root), (split, vote) in zip(trees.tolist(), ends, strict=True):
            own = slice(vote - votes, vote)
            each.append(Tree(splits[split - inner : split], root, labels[own], shares[own]))
        self.trees, self._forest = each, CompiledForest(each, int(classes))

    @classmethod
    def fit(cls, rows: Rows, count: int, seed: int) -> Self:
        tried = math.ceil(math.sqrt(rows.points.shape[1]))
        seeds = np.random.default_rng(seed).integers(2**31, size=count)

        def some(span: slice) -> list[Any]:
            return [grow_tree(*rows, tried, own)[:-1] for own in seeds[span]]

        parts = threads.by_trees(some, count, len(rows.codes))
        grown = [Tree(*tree) for part in parts for tree in part]
        trees = np.array([(len(tree.splits), len(tree.labels), tree.root) for tree in grown])
        splits, _, labels, shares = zip(*grown, strict=True)
        joined = np.concatenate(splits), np.concatenate(labels), np.concatenate(shares)
        return cls(trees, *joined, np.array(rows.classes))

    def scores(self, points: Points) -> Points:
        votes = self._forest.probabilities(np.ascontiguousarray(points))
        return np.asarray(np.log(votes.astype(np.float32) + FLOOR))
