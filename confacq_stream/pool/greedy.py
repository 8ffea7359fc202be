"""Exact greedy buying under a policy whose scores only fall."""

from collections.abc import Iterator

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream.pool.rounds import Pick, Round

_FIRST_RESCORED = 16
_FEWEST_LEADERS = 4096


def greedy(turn: Round) -> Iterator[Pick]:
    """A purchase never raises another row's score, so an old score is a bound.

    Only the leaders are scored again.
    """
    scores, unsold = turn.scores(), np.ones(len(turn.pool), np.bool_)
    leaders = _Leaders(scores)
    while scores[row := leaders.best()] > 0:
        yield Pick(row, turn.buy(row).gain, score=float(scores[row]))
        unsold[row], scores[row] = False, -np.inf
        stale, size = unsold.copy(), _FIRST_RESCORED
        while stale[leaders.best()]:
            rows = leaders.first(size)
            rows = rows[stale[rows]]
            scores[rows], stale[rows] = turn.scores(rows), False
            size *= 4


class _Leaders:
    """The highest of some scores that only fall, found without a look at all of them."""

    def __init__(self, scores: Floats) -> None:
        self._scores = scores
        self._gather(_FEWEST_LEADERS)

    def best(self) -> int:
        if self._scores[self._rows].max() < self._floor:
            self._gather(_FEWEST_LEADERS)
        return int(self._rows[self._scores[self._rows].argmax()])

    def first(self, count: int) -> Indices:
        """About the best `count` rows, and for sure the best one."""
        if count > len(self._rows) < len(self._scores):
            self._gather(count)
        scores = self._scores[self._rows]
        place = max(0, len(scores) - count)
        best: Indices = self._rows[scores >= np.partition(scores, place)[place]]
        return best

    def _gather(self, count: int) -> None:
        place = max(0, len(self._scores) - count)
        self._floor = np.partition(self._scores, place)[place]  # every other row is below it
        self._rows = np.flatnonzero(self._scores >= self._floor)
