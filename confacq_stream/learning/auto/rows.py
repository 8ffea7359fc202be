"""The labelled rows that every member of the stack learns from."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from confacq_stream._arrays import Codes, Floats, Points

MOST_UNLABELLED = 4000  # The graph's cost grows with their square.


class Rows(NamedTuple):
    points: Points
    codes: Codes
    weights: Floats  # all positive
    classes: int

    @classmethod
    def of(cls, points: Points, codes: Any, weights: Any, classes: int) -> Self:
        weights = np.ones(len(codes)) if weights is None else np.maximum(weights, 1e-6, dtype=float)
        return cls(points, codes.astype(np.int32), weights, classes)

    def part(self, rows: Any) -> Self:
        return type(self)(self.points[rows], self.codes[rows], self.weights[rows], self.classes)

    def at(self, points: Points) -> Self:
        """The same labels, in other coordinates."""
        return self._replace(points=points)

    def at_most(self, count: int) -> Self:
        """A fixed draw, as every n-th row could keep in step with the classes."""
        if len(self.codes) <= count:
            return self
        return self.part(np.sort(np.random.default_rng(0).choice(len(self.codes), count, False)))

    def one_hot(self) -> NDArray[np.float32]:
        targets = np.zeros((len(self.codes), self.classes), np.float32)
        targets[np.arange(len(self.codes)), self.codes] = 1
        return targets


def thinned(points: NDArray[Any], most: int) -> NDArray[Any]:
    """Up to `most` rows, evenly spaced."""
    return points if len(points) <= most else points[np.arange(most) * len(points) // most]
