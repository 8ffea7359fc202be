"""Labels spread over a graph of neighbours, most of which have no label.

The method is that of Zhou and others, "Learning with Local and Global Consistency". A new row
takes the average of its nearest nodes.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from confacq_stream._arrays import Indices, Points
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.rows import Rows

NEIGHBOURS, FALL = 10, 4
_PASSED_ON, _STEPS = 0.9, 20  # accuracy hardly moves between 0.8 and 0.95
# A cluster may have no path to a label, so every node starts with this much of its nearest one.
_TRACE = 1e-20  # More would outweigh labels that come from afar, which cost accuracy.
FLOOR = np.float32(0.01)  # added to a share before its logarithm, so that no member has a veto


class Edges(NamedTuple):
    ends: Indices  # a row for each node
    strengths: Points

    @classmethod
    def to(cls, nodes: Panels, points: Points, count: int = NEIGHBOURS) -> Self:
        """Strengths fall with distance, measured against that of the farthest neighbour."""
        ends, distances = nodes.nearest(points, count)
        return cls(ends, np.exp(-FALL * distances / (distances[:, -1:] + np.float32(1e-30))))

    @classmethod
    def among(cls, nodes: Points, first: int = 0) -> Self:
        """From the nodes after `first`, without each one's nearest, which is itself or a copy."""
        ends, strengths = cls.to(Panels(nodes), nodes[first:], NEIGHBOURS + 1)
        return cls(ends[:, 1:], strengths[:, 1:])


class Spreading:
    def __init__(self, nodes: Points, shares: Points) -> None:
        self.arrays = {"nodes": nodes, "shares": shares}
        self._nodes, self._shares = Panels(nodes), shares

    @classmethod
    def fit(cls, rows: Rows, unlabelled: Points, edges: Edges) -> Self:
        """`edges` join the unlabelled rows. They are the costly part, so folds can share them."""
        nodes = np.concatenate([unlabelled, rows.points])
        graph = _normalised([edges, Edges.among(nodes, len(unlabelled))], len(nodes))
        seeds = np.zeros((len(nodes), rows.classes), np.float32)
        seeds[len(unlabelled) :] = rows.one_hot() * rows.weights[:, None]
        nearest = Panels(rows.points).nearest(unlabelled, 1)[0][:, 0]
        seeds[np.arange(len(unlabelled)), rows.codes[nearest]] = _TRACE
        mass = seeds
        for _ in range(_STEPS):
            mass = graph @ mass
            mass += seeds
        # Otherwise the classes with the most labels would flood the graph.
        mass = mass / np.sqrt(mass.sum(axis=0) + np.float32(1e-20))
        return cls(nodes, mass / mass.sum(axis=1, keepdims=True))

    def scores(self, points: Points) -> Points:
        ends, strengths = Edges.to(self._nodes, points)
        strengths /= strengths.sum(axis=1, keepdims=True)
        return np.asarray(
            np.log(_sparse(Edges(ends, strengths), len(self._shares)) @ self._shares + FLOOR)
        )


def _sparse(edges: Edges, nodes: int) -> csr_array:
    starts = np.arange(len(edges.ends) + 1) * edges.ends.shape[1]
    return csr_array(
        (edges.strengths.ravel(), edges.ends.ravel(), starts), (len(starts) - 1, nodes)
    )


def _normalised(parts: list[Edges], nodes: int) -> csr_array:
    """Each edge runs both ways, and is divided by the roots of its ends' degrees."""
    starts = np.arange(nodes).repeat(np.concatenate([np.full(*p.ends.shape) for p in parts]))
    ends = np.concatenate([part.ends.ravel() for part in parts])
    strengths = np.tile(np.concatenate([part.strengths.ravel() for part in parts]), 2)
    starts, ends = np.concatenate([starts, ends]), np.concatenate([ends, starts])
    degrees = np.bincount(starts, strengths, nodes)
    strengths *= _PASSED_ON / np.sqrt(degrees[starts] * degrees[ends])
    return csr_array((strengths, (starts, ends)), (nodes, nodes))
