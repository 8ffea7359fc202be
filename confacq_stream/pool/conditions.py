"""What can be said for sure about a pool: the paper's two conditions, and a bound."""

from collections.abc import Iterator

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._compiled import kernel
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.pool.pool import Pool
from confacq_stream.pool.prices import MOST_PAIRS, Prices, pairs_of, score

Terms = tuple[Indices, Indices, Floats]  # starts, members, and what a row adds for each member

_BOUND_STEPS = 30
_BOUND_PAIRS = 150_000_000  # visited in all, so a dense table gets fewer steps


def best_first(scores: Floats) -> Indices:
    """The rows with a positive score, highest first, ties to the lower row."""
    rows = np.flatnonzero(scores > 0)
    return rows[np.argsort(-scores[rows], kind="stable")]


def independent_rows(
    rows: Indices, evaluation: EvaluationSet, pool: Pool, table: InfluenceTable | None
) -> Iterator[int]:
    """Those of `rows` that share no evaluation row with an earlier one that was yielded."""
    claimed = np.zeros(len(evaluation), np.bool_)
    for row in rows.tolist():
        members = pairs_of(row, evaluation, pool, table).members
        if not claimed[members].any():
            claimed[members] = True
            yield row


def top_b_independent(prices: Prices, budget: int) -> bool:
    """Theorem 3.5: no two of the B highest CIPs have a term for the same evaluation row."""
    top = best_first(score(prices.cips, np.ones(len(prices.pool))))[:budget]
    kept = independent_rows(top, prices.evaluation, prices.pool, prices.table)
    return all(row == next(kept, None) for row in top)


def dominating_row(prices: Prices, budget: int) -> int | None:
    """The best-scoring row with a positive CIP that dominates all unsold rows but `budget` - 1.

    A row dominates another if its term is at least as large for every evaluation row.
    """
    pool, evaluation = prices.pool, prices.evaluation
    gaining = prices.unsold & (prices.cips > 0)
    # A row cannot dominate a row that gains under another label, which settles most pools.
    by_label = np.bincount(pool.labels[gaining], minlength=pool.labels.max() + 1)
    hopeful = gaining & (by_label.sum() - by_label < budget)[pool.labels]
    if not hopeful.any():
        return None
    # Nor can it dominate a row with a higher CIP.
    cips = np.where(prices.unsold, prices.cips, -np.inf)
    hopeful &= cips * (1 + 1e-9) >= np.partition(cips, -budget)[-budget]
    rows = best_first(np.where(hopeful, score(prices.cips, pool.factors), 0))

    # The rows with the highest CIPs are the hardest to dominate, so they are tried first.
    rivals = np.argsort(-cips)[: prices.unsold.sum()]
    block_rows = max(1, MOST_PAIRS // 4 // len(evaluation))
    for start in range(0, len(rows), block_rows):
        block = rows[start : start + block_rows]
        mine = _terms(block, prices)
        misses = np.zeros(len(block), np.int64)
        for first in range(0, len(rivals), block_rows):
            theirs = _terms(rivals[first : first + block_rows], prices)
            _count_undominated(mine, theirs, len(evaluation), budget, misses)
            if misses.min() >= budget:
                break
        else:
            return int(block[(misses < budget).argmax()])
    return None


def progressively_dominant(prices: Prices, budget: int) -> bool:
    """Definition 3.10: each round of the paper's Algorithm 2 finds a row. Buys from `prices`."""
    for left in range(budget, 0, -1):
        if prices.best() is None:
            break
        row = dominating_row(prices, left)
        if row is None:
            return False
        prices.buy(row)
    return True


def bound_on_optimum(
    same_before: Floats,
    evaluation: EvaluationSet,
    pool: Pool,
    table: InfluenceTable | None,
    budget: int,
) -> float:
    """No `budget` rows of the pool gain more than this under the same classifier.

    Drop the penalties, and shrink the radii G for free to any others. Each row then adds at most
    its own CIP, so the free gain plus the `budget` largest CIPs is at least the optimum. The radii
    after the purchases give the usual bound for a submodular gain. With a table, subgradient steps
    from there find radii that give a lower one.
    """
    radii = evaluation.same_radius, np.zeros(len(evaluation))
    unpenalised = EvaluationSet.with_radii(
        evaluation.points, evaluation.labels, *radii, evaluation.cap
    )
    if table is None:
        free = (same_before - evaluation.same_radius).sum() / 2
        return float(free + np.sort(pool.totals(unpenalised))[-budget:].sum())
    # The table holds every pair inside the first radii, so these may widen up to those.
    same, least = unpenalised.same_radius, np.inf
    steps = np.clip(_BOUND_PAIRS // (1 + len(table.members)), 1, _BOUND_STEPS)
    for length in np.geomspace(1, 0.01, steps):
        cips = table.cips(unpenalised)
        top = np.argpartition(cips, -budget)[-budget:]
        bound = (same_before - same).sum() / 2 + cips[top].sum()
        least = min(least, bound)
        _, members, terms = _table_terms(top, table, unpenalised)
        # Widen a radius that none of the top rows enters, and shrink one that several do.
        slopes = np.bincount(members[terms > 0], minlength=len(same)) - 1.0
        slopes[(slopes < 0) & (same == same_before)] = 0
        if not slopes.any():
            break
        same -= slopes * (length * bound / np.square(slopes).sum())
        np.clip(same, 0, same_before, out=same)
    return float(least)


def _terms(rows: Indices, prices: Prices) -> Terms:
    evaluation, table = prices.evaluation, prices.table
    if table is None:
        table, rows = prices.pool.subset(rows).influence(evaluation), np.arange(len(rows))
    return _table_terms(rows, table, evaluation)


def _table_terms(rows: Indices, table: InfluenceTable, evaluation: EvaluationSet) -> Terms:
    starts, members, distances, labels = table.part(rows).pairs
    gains = np.maximum(0, evaluation.same_radius[members] - distances)
    penalties = np.maximum(0, evaluation.other_radius[members] - distances)
    labels = labels.repeat(np.diff(starts))
    return starts, members, np.where(evaluation.labels[members] == labels, gains, -penalties)


@kernel
def _count_undominated(
    rows: Terms, rivals: Terms, evaluation_rows: int, enough: int, misses: Indices
) -> None:
    (starts, members, terms), (rival_starts, rival_members, rival_terms) = rows, rivals
    mine = np.zeros(evaluation_rows)
    for row in range(len(misses)):
        penalties = 0
        for pair in range(starts[row], starts[row + 1]):
            mine[members[pair]] = terms[pair]
            penalties += terms[pair] < 0
        for rival in range(len(rival_starts) - 1):
            if misses[row] >= enough:
                break
            # A rival's missing term is zero, which beats a penalty: each must be matched.
            unmatched = penalties
            for pair in range(rival_starts[rival], rival_starts[rival + 1]):
                term = mine[rival_members[pair]]
                if term < rival_terms[pair]:
                    unmatched = 1
                    break
                unmatched -= term < 0
            misses[row] += unmatched > 0
        for pair in range(starts[row], starts[row + 1]):
            mine[members[pair]] = 0.0
