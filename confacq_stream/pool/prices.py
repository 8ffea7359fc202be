"""Every pool row's CIP, kept current as rows are bought.

A purchase can raise another row's CIP, by lifting a penalty that the two share. Lazy greedy
evaluation would miss that, so those rows are always priced again at once. Only rows whose CIP
fell may wait until they come to the top.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numba.extending import register_jitable

from confacq_stream._arrays import Codes, Floats, Indices, Mask
from confacq_stream._compiled import kernel
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable, Pairs, TooManyPairsError, sample_cip
from confacq_stream.pool.pool import Pool

Number = TypeVar("Number", float, Floats)

# A pair takes 24 bytes with its transpose. Ordinary pools have under 20 pairs a row.
MOST_PAIRS = 16_000_000
MOST_PAIRS_A_ROW = 48
_PROBE_ROWS = 128
_DRIFT = 1e-10  # of the radii's sum: far more than running totals lose to rounding


@register_jitable  # type: ignore[untyped-decorator]
def score(cip: Number, factor: Number) -> Number:
    """What is ranked, rounded to 37 bits so that the same terms tie however they were summed."""
    exact = cip * factor
    raised = exact * 65537.0
    return raised - (raised - exact)


def table_if_sparse(
    evaluation: EvaluationSet, pool: Pool, progress: Progress = no_progress
) -> InfluenceTable | None:
    """The pool's influence table, or None where wide radii would make it too large to keep."""
    limit = max(MOST_PAIRS, MOST_PAIRS_A_ROW * len(pool))
    if len(pool) * len(evaluation) > limit:
        probe = pool.subset(np.arange(0, len(pool), max(1, len(pool) // _PROBE_ROWS)))
        if len(probe.influence(evaluation).members) / len(probe) > limit / len(pool):
            return None
    try:
        return pool.influence(evaluation, limit, progress)
    except TooManyPairsError:
        return None


def pairs_of(
    row: int, evaluation: EvaluationSet, pool: Pool, table: InfluenceTable | None
) -> InfluenceTable:
    """One row's part of the table, searched for afresh if no table is kept."""
    if table is None:
        return pool.subset(np.array([row])).influence(evaluation)
    span = slice(table.starts[row], table.starts[row + 1])
    starts = np.array([0, span.stop - span.start])
    labels = table.labels[row : row + 1]
    return InfluenceTable(starts, table.members[span], table.distances[span], labels)


class Change(NamedTuple):
    """What one purchase did to the evaluation set."""

    gain: float
    members: Indices  # the evaluation rows whose radius shrank
    same_before: Floats
    other_before: Floats


def commit(pairs: InfluenceTable, evaluation: EvaluationSet) -> Change:
    """Buy the one row of `pairs`. No search is needed, as its pairs say which radii shrink."""
    gain, members = float(pairs.cips(evaluation)[0]), pairs.members
    same, other = evaluation.same_radius[members], evaluation.other_radius[members]
    pairs.shrink(evaluation)
    nearer = (evaluation.same_radius[members] < same) | (evaluation.other_radius[members] < other)
    return Change(gain, members[nearer], same[nearer], other[nearer])


class Tournament(NamedTuple):
    """A binary tree of winning rows: node n plays 2n against 2n + 1, and node 1 wins overall."""

    scores: Floats
    winners: Indices


class Prices:
    """With a table, a purchase costs a few dozen sums. Without one, a pass over the pool.

    If `lazy`, `cips` holds upper bounds, and only the row that `best` returns is sure to be exact.
    """

    def __init__(
        self,
        evaluation: EvaluationSet,
        pool: Pool,
        table: InfluenceTable | None,
        lazy: bool = False,
    ) -> None:
        self.evaluation, self.pool, self._lazy = evaluation, pool, lazy
        self.unsold: Mask = np.ones(len(pool), np.bool_)
        self.table: InfluenceTable | None = None
        self._changes = 0
        self._slack = _DRIFT * (evaluation.same_radius.sum() + evaluation.other_radius.sum())
        if table is None:
            self.cips = pool.totals(evaluation)
        else:
            self._adopt(table)

    def best(self) -> int | None:
        """The unsold row with the highest score, ties to the lower; None unless it is positive."""
        if self.table is None:
            scores = self._scores()
            # Running totals only say which rows may be the best. Exact prices decide.
            close = np.flatnonzero(self.unsold & (scores >= scores.max() - self._slack))
            self.cips[close] = self.pool.subset(close).totals(self.evaluation)
            row = int(self._scores().argmax())
        else:
            row = _settle(self.unsold, *self._pricing(self.table))
        return row if self.unsold[row] and self.cips[row] > 0 else None

    def buy(self, row: int) -> float:
        """Add a row to the training set, and return its gain."""
        change = commit(pairs_of(row, self.evaluation, self.pool, self.table), self.evaluation)
        self.unsold[row] = False
        if self.table is not None:
            _enter(row, -np.inf, self._tournament)
        self.follow(change)
        return change.gain

    def follow(self, change: Change) -> None:
        """Catch up with a purchase that is already committed to the evaluation set."""
        evaluation, table = self.evaluation, self.table
        if table is None:
            self._follow_without_table(change)
            return
        members = change.members
        fell = evaluation.same_radius[members] < change.same_before
        if self._lazy:
            members, fell = members[~fell], fell[~fell]
        labels = evaluation.labels[members]
        touched = _rows_touching(members, labels, fell, self._columns, table.labels, self.unsold)
        _reprice(touched, *self._pricing(table))

    def _pricing(self, table: InfluenceTable) -> tuple[Pairs, Balls, Floats, Floats, Tournament]:
        return table.pairs, self.evaluation.balls, self.pool.factors, self.cips, self._tournament

    def _follow_without_table(self, change: Change) -> None:
        self._changes += 1
        # Purchases narrow the radii, so the table may fit by now.
        if self._changes % 16 == 0 and (table := table_if_sparse(self.evaluation, self.pool)):
            self._adopt(table)
        elif len(change.members):
            after = self.evaluation.subset(change.members)
            before = EvaluationSet.with_radii(
                after.points, after.labels, change.same_before, change.other_before, after.cap
            )
            places = np.full(len(self.evaluation) + 1, -1)  # the last entry maps -1 to itself
            places[change.members] = np.arange(len(after))
            pool = replace(self.pool, own=places[self.pool.own])
            self.cips += pool.totals(after) - pool.totals(before)

    def _adopt(self, table: InfluenceTable) -> None:
        self.table, self.cips = table, table.cips(self.evaluation)
        self._columns = table.transposed(len(self.evaluation))
        self._tournament = Tournament(self._scores(), np.tile(np.arange(len(table)), 2))
        _play_all(self._tournament)

    def _scores(self) -> Floats:
        return np.where(self.unsold, score(self.cips, self.pool.factors), -np.inf)


@kernel
def _play_all(tournament: Tournament) -> None:
    for node in range(len(tournament.scores) - 1, 0, -1):
        _play(node, tournament.scores, tournament.winners)


@kernel
def _play(node: int, scores: Floats, winners: Indices) -> None:
    one, other = winners[2 * node], winners[2 * node + 1]
    wins = scores[one] > scores[other] or (scores[one] == scores[other] and one < other)
    winners[node] = one if wins else other


@kernel
def _enter(row: int, entry: float, tournament: Tournament) -> None:
    scores, winners = tournament
    scores[row] = entry
    node = (len(scores) + row) // 2
    while node:
        _play(node, scores, winners)
        node //= 2


@kernel
def _rows_touching(
    members: Indices,
    member_labels: Codes,
    alike: Mask,
    columns: tuple[Indices, Indices],
    labels: Codes,
    unsold: Mask,
) -> Indices:
    """The unsold rows inside each member's same radius if `alike`, else its other, each once."""
    (starts, samples), most = columns, 0
    for member in members:
        most += starts[member + 1] - starts[member]
    rows, count = np.empty(min(most, len(unsold)), np.int64), 0
    for place, member in enumerate(members):
        for row in samples[starts[member] : starts[member + 1]]:
            if unsold[row] and (labels[row] == member_labels[place]) == alike[place]:
                unsold[row] = False  # borrowed to mark the row as listed
                rows[count] = row
                count += 1
    for row in rows[:count]:
        unsold[row] = True
    return rows[:count]


@kernel
def _reprice(
    rows: Indices, pairs: Pairs, balls: Balls, factors: Floats, cips: Floats, tournament: Tournament
) -> None:
    for row in rows:
        cip = sample_cip(row, pairs, balls)
        if cip != cips[row]:
            cips[row] = cip
            _enter(row, score(cip, factors[row]), tournament)


@kernel
def _settle(
    unsold: Mask, pairs: Pairs, balls: Balls, factors: Floats, cips: Floats, tournament: Tournament
) -> int:
    """Price the winner afresh until it stays the winner."""
    row, winners = -1, tournament.winners
    while row != winners[1] and unsold[winners[1]]:
        row = winners[1]
        _reprice(winners[1:2].copy(), pairs, balls, factors, cips, tournament)
    return int(winners[1])
