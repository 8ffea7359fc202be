"""Keeps labels from being bought for samples that a broken producer has emptied.

A renamed or moved field arrives as a gap, and a gap is filled, so the engine cannot tell. A sample
is barred if it lacks most of the columns that training rows have, or a column that has gone empty.
That is judged by Page's CUSUM, a sample at a time, so batches and restarts change nothing.
"""

from collections.abc import Iterator

import numpy as np

from confacq_stream._arrays import Floats, Mask, Values
from confacq_stream._compiled import kernel
from confacq_stream._text import listed
from confacq_stream.features.space import FeatureSpace
from confacq_stream.kafka.daemon.progress import Uncommitted
from confacq_stream.store.ledger.records import Given

_ALARM = 6.0  # twelve gaps in a row, in a column that had none
_USUALLY_THERE = 0.1  # the share of gaps in training, at most
_WATCHED = 0.7  # a column that was emptier cannot be told from a broken one
_HOLLOW_WEIGHT = 4.0  # of a gap in a sample that lacks most columns
_ROWS_COMPARED = 2000
_EVIDENCE, _BROKEN, _EMPTY, _SEEN = range(4)  # the last two count since the evidence left zero


class ShapeGuard:
    def __init__(self, progress: Uncommitted) -> None:
        self._progress, given = progress, progress.state.given
        self._names = np.array(given.space.measured)
        self._usual = _usual_gaps(given)
        stored = progress.fact("shape_guard", {})
        self._state = np.array([stored.get(name, [0.0] * 4) for name in self._names])
        self._state[self._usual > _WATCHED] = 0
        if stored:  # the columns may be others now
            self._record()

    def barred(self, gaps: Mask, fair: Mask | None = None) -> Mask | None:
        """Behind workers, only the `fair` rows say how empty a column is."""
        if not len(gaps) or not (gaps.any() or self._state.any()):
            return None
        before, was_broken = self._state.copy(), self._state[:, _BROKEN] > 0
        barred, broken = np.zeros(len(gaps), np.bool_), was_broken.copy()
        fair = np.ones(len(gaps), np.bool_) if fair is None else fair
        _weigh(np.ascontiguousarray(gaps), fair, self._usual, self._state, barred, broken)
        if not np.array_equal(before, self._state):
            self._record()
        if gone := self._names[broken & ~was_broken].tolist():
            self._progress.notice(
                "empty_columns",
                f"far emptier than in training: {listed(gone)}. Was a field renamed or moved "
                "upstream? Samples that lack them are not bought, unless --no-shape-guard is given",
            )
        if back := self._names[broken & (self._state[:, _BROKEN] == 0)].tolist():
            self._progress.notice("columns_back", f"no longer empty: {listed(back)}")
        if not barred.any():
            return None
        self._progress.checkpoint.counts["barred"] += int(barred.sum())
        return barred

    def _record(self) -> None:
        rows = zip(self._names.tolist(), self._state.tolist(), strict=True)
        state = {name: row for name, row in rows if row[_EVIDENCE]}
        empty = {name: row[_EMPTY] / row[_SEEN] for name, row in state.items() if row[_BROKEN]}
        self._progress.set_facts(shape_guard=state, empty_columns=empty)


def _usual_gaps(given: Given) -> Floats:
    """Each column's share of gaps in the given rows."""
    space = given.space
    columns = [*space.plain, *(each for each in space.fitted if each.kind == "embedded")]
    known = [rows for rows in (given.train, given.evaluation) if rows is not None and len(rows)]
    shares = [list(_gap_shares(space, rows)) for rows in known]
    # After a cold start, the rows are gone and the columns remember only whether they had gaps.
    usual = np.max(shares, axis=0) if shares else [float(each.has_gaps) for each in columns]
    return np.where([each.unused for each in columns], 1.0, usual)  # nothing is lost with these


def _gap_shares(space: FeatureSpace, rows: Values) -> Iterator[float]:
    yield from np.isnan(rows[:, : len(space.plain)]).mean(axis=0)
    vectors = rows[:: len(rows) // _ROWS_COMPARED + 1, space.vectors]
    for own in space.embedders.values():  # an empty text or image is known by its vector
        its_own, vectors = np.hsplit(vectors, [own.width])
        yield np.isclose(its_own, own.embed([None]), atol=1e-4).all(axis=1).mean()


@kernel
def _weigh(
    gaps: Mask, fair: Mask, usual: Floats, state: Floats, barred: Mask, broken: Mask
) -> None:
    """Evidence grows while a column's share of gaps is nearer to all than to the usual."""
    expected = (usual <= _USUALLY_THERE).sum()
    for row in range(len(gaps)):
        lacking = 0
        for column in range(len(usual)):
            lacking += gaps[row, column] and usual[column] <= _USUALLY_THERE
        hollow = barred[row] = lacking > max(1, expected / 2)
        for column in range(len(usual)):
            gap, tally = gaps[row, column], state[column]
            if fair[row] and usual[column] <= _WATCHED:
                step = (gap - (1 + usual[column]) / 2) * (_HOLLOW_WEIGHT if gap and hollow else 1)
                tally[_EVIDENCE] = min(tally[_EVIDENCE] + step, 2 * _ALARM)
                tally[_EMPTY] += gap
                tally[_SEEN] += 1
                if tally[_EVIDENCE] <= 0:
                    tally[:] = 0
                elif tally[_EVIDENCE] >= _ALARM:
                    tally[_BROKEN] = broken[column] = True
            barred[row] |= gap and tally[_BROKEN] > 0
