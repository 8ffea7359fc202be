"""The methods of Li, Yu and Koudas, "Data Acquisition for Improving Model Confidence".

Each is a generator that commits a purchase to the evaluation set and then yields it. The caller
decides when to stop, and starts a new round when it refits the classifier.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream.geometry.neighbours import nearest_same_label
from confacq_stream.learning.regressor import Regressor
from confacq_stream.pool.conditions import best_first, dominating_row, independent_rows
from confacq_stream.pool.copies import fingerprints, originals
from confacq_stream.pool.greedy import greedy
from confacq_stream.pool.pool import Pool
from confacq_stream.pool.prices import Prices, table_if_sparse
from confacq_stream.pool.rounds import Pick, Round
from confacq_stream.pool.settings import SelectSettings

_REGROW_EVERY = 8  # rounds of DA; in between only the leaves are refitted
_NEIGHBOURS_AT_ONCE = 4_000_000


def bulk(turn: Round) -> Iterator[Pick]:
    """BA, Algorithm 1: the highest scores as they were at the start."""
    scores = turn.scores()
    return turn.in_order(best_first(scores), scores)


def bulk_independent(turn: Round) -> Iterator[Pick]:
    """BA without the rows that overlap a better one, so that gains add up as promised."""
    scores = turn.scores()
    rows = independent_rows(best_first(scores), turn.evaluation, turn.pool, turn.table)
    # All are chosen before any is bought, as overlap is judged by the first radii.
    return turn.in_order(np.fromiter(islice(rows, turn.budget), np.int64), scores)


def by_own_score(turn: Round) -> Iterator[Pick]:
    """A baseline spends its budget whatever the rows score."""
    scores = turn.pool.factors
    return turn.in_order(np.argsort(-scores, kind="stable"), scores)


def sequential(turn: Round) -> Iterator[Pick]:
    """SA: always the highest score as it is now, ties to the lower row.

    With `dominance`, Algorithm 2's row comes first if there is one.
    """
    prices = Prices(turn.evaluation, turn.pool, turn.table, lazy=not turn.settings.dominance)
    for left in range(turn.budget, 0, -1):
        row = dominating_row(prices, left) if turn.settings.dominance else None
        if row is None and (row := prices.best()) is None:
            return
        turn.tell(row)
        yield Pick(row, prices.buy(row))


def neighbour_candidates(
    points: Points, labels: Codes, pool: Pool, k: int, at_least: int
) -> tuple[Indices, int]:
    """Algorithm 3's set C, rising, and its k: the least from `k` up that gives `at_least` rows.

    C holds the k nearest pool rows with its label of each evaluation row, apart from itself.
    """
    most = int(np.bincount(pool.labels).max())
    depth = min(k, most)
    while True:
        needs = _least_k(points, labels, pool, depth)
        found = np.sort(needs[needs <= depth])
        if len(found) >= at_least or depth == most:
            k = max(k, int(found[:at_least].max(initial=k)))
            return np.flatnonzero(needs <= min(k, depth)), k
        depth = min(4 * depth, most)


def _least_k(points: Points, labels: Codes, pool: Pool, depth: int) -> Indices:
    """For each pool row, the k from which it is a candidate, or more than `depth`."""
    needs = np.full(len(pool), depth + 1)
    width = depth + bool((pool.own >= 0).any())
    step = max(1, _NEIGHBOURS_AT_ONCE // width)
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        nearest = nearest_same_label(points[block], labels[block], pool.points, pool.labels, width)
        asking = np.arange(start, start + len(nearest))[:, None]
        others = (nearest >= 0) & (pool.own[nearest] != asking)
        np.minimum.at(needs, nearest[others], others.cumsum(axis=1)[others])
    return needs


def among_neighbours(method: "Routine") -> "Routine":
    """kNN-BA or kNN-SA, Algorithm 3."""

    def pruned(turn: Round) -> Iterator[Pick]:
        turn.progress(0, 1, "Finding neighbours")
        points, labels = turn.evaluation.points, turn.evaluation.labels
        rows, k = neighbour_candidates(points, labels, turn.pool, turn.settings.k, turn.budget)
        if k > turn.settings.k:
            turn.notes.append(f"k grew to {k:,}, to give as many candidates as the budget.")
        if len(rows):
            budget = min(turn.budget, len(rows))
            for pick in method(replace(turn, pool=turn.pool.subset(rows), budget=budget)):
                yield pick._replace(row=int(rows[pick.row]))

    return pruned


def by_distribution(turn: Round, of_cips: bool = True) -> Iterator[Pick]:
    """DA, Algorithm 4: rounds of ΔB rows by the regressor alone, retrained in between."""
    evaluation, pool, settings = turn.evaluation, turn.pool, turn.settings
    points, labels, own = evaluation.points, evaluation.labels, np.arange(len(evaluation))
    if settings.regressor != "trees":
        # The paper trains on T ∪ E as they are, so a row of E counts its own term.
        points = np.vstack([turn.train, points])
        labels, own = np.concatenate([turn.train_labels, labels]), np.full(len(points), -1)
    examples = Pool(points, labels, np.ones(len(points)), own)
    table, pricing = table_if_sparse(evaluation, examples), turn.pricing
    prices = Prices(evaluation, examples, table) if of_cips else None

    def targets() -> Floats:
        if prices is not None:
            return prices.cips
        if table is None:
            return examples.totals(evaluation, pricing)
        return pricing.totals(table, evaluation)

    unsold = np.arange(len(pool))
    for estimates in _estimates(points, targets, np.asarray(pool.points), settings):
        scores = turn.policy.scores(pool.factors, estimates.view)
        best = np.argsort(-scores[unsold], kind="stable")[: settings.delta_b]
        for row in unsold[best].tolist():
            change = turn.buy(row)
            if prices is None:
                yield Pick(row, change.gain, score=float(scores[row]))
            else:
                prices.follow(change)
                yield Pick(row, change.gain, float(estimates[row]))
        if not len(unsold := np.delete(unsold, best)):
            return


def _estimates(
    examples: Points, targets: Callable[[], Floats], points: Points, settings: SelectSettings
) -> Iterator[Floats]:
    """The estimates for `points` of a regressor trained on the targets as they are each time."""
    while settings.regressor != "trees":
        yield _papers_regressor(settings, len(examples)).fit(examples, targets()).predict(points)
    for regrowth in count():
        regressor = Regressor.grow(examples, targets(), settings.seed + regrowth)
        yield regressor.estimate(points)
        for _ in range(_REGROW_EVERY - 1):
            yield regressor.refit(examples, targets()).estimate(points)


def _papers_regressor(settings: SelectSettings, examples: int) -> Any:
    """With scikit-learn's defaults, as in the paper's section 6.1."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.neural_network import MLPRegressor

    if settings.regressor == "knn":
        return KNeighborsRegressor(min(5, examples))
    kind = RandomForestRegressor if settings.regressor == "forest" else MLPRegressor
    return kind(random_state=settings.seed)


def _shuffled(turn: Round) -> Indices:
    order = turn.rng.permutation(len(turn.pool))
    return order[originals(turn.pool.fingerprints()[order], fingerprints(turn.train))]


def at_random(turn: Round) -> Iterator[Pick]:
    """The paper's RA."""
    return turn.in_order(_shuffled(turn))


def equalising(turn: Round) -> Iterator[Pick]:
    """The paper's EA: a random row of the class with the fewest training rows, as predicted."""
    order = _shuffled(turn)
    labels = turn.pool.labels[order]
    # The size that its class has reached when each row's turn comes.
    sizes = np.empty(len(order), np.int64)
    for label in np.unique(labels):
        alike = labels == label
        sizes[alike] = np.count_nonzero(turn.train_labels == label) + np.arange(alike.sum())
    return turn.in_order(order[np.lexsort((labels, sizes))])


Routine = Callable[[Round], Iterator[Pick]]
_ROUTINES: dict[str, Routine] = {
    "sa": sequential,
    "ba": bulk,
    "ba-independent": bulk_independent,
    "knn-sa": among_neighbours(sequential),
    "knn-ba": among_neighbours(bulk),
    "da": by_distribution,
    "random": at_random,
    "equal": equalising,
    "own-score": by_own_score,
    "greedy": greedy,
    "knn-greedy": among_neighbours(greedy),
    "da-by-score": partial(by_distribution, of_cips=False),
}
# These heed no score. They draw from the whole pool, and pass over copies as they meet them.
BY_LOT = ("random", "equal")


def picks_by(method: str, turn: Round) -> Iterator[Pick]:
    """The policy says which routine serves a method."""
    return _ROUTINES[turn.policy.in_a_pool[method]](turn)
