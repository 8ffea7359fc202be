"""A compiled predictor for scikit-learn's forests, whose own costs milliseconds a call."""

from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points
from confacq_stream._compiled import kernel


class CompiledForest:
    def __init__(self, forest: Any) -> None:
        trees = [estimator.tree_ for estimator in forest.estimators_]
        self._roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        self._children = np.concatenate(
            [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        )
        self._features = np.concatenate([tree.feature for tree in trees])
        self._thresholds = np.concatenate([tree.threshold for tree in trees])
        self._missing_left = np.concatenate([tree.missing_go_to_left for tree in trees]) > 0
        self._votes = np.concatenate([tree.value[:, 0] for tree in trees])
        self._width = forest.n_features_in_

    def probabilities(self, inputs: Any) -> Floats:
        rows = np.require(inputs, np.float32, ["C", "W"])
        if rows.shape[1] != self._width:
            raise ValueError(f"it takes {self._width} features, not {rows.shape[1]}")
        votes = np.zeros((len(rows), self._votes.shape[1]))
        _vote(
            rows,
            self._roots,
            self._children,
            self._features,
            self._thresholds,
            self._missing_left,
            self._votes,
            votes,
        )
        return votes / len(self._roots)


@kernel
def _vote(
    rows: Points,
    roots: Indices,
    children: Indices,
    features: Indices,
    thresholds: Floats,
    missing_left: Mask,
    leaf_votes: Floats,
    votes: Floats,
) -> None:
    for root in roots:
        for row in range(len(rows)):
            node = root
            while children[node, 0] >= 0:
                value = rows[row, features[node]]
                left = value <= thresholds[node] or (value != value and missing_left[node])
                node = root + children[node, 0 if left else 1]
            for label in range(votes.shape[1]):
                votes[row, label] += leaf_votes[node, label]
