"""A round: everything that a method works with, for as long as the classifier stays the same."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.policies.base import Policy
from confacq_stream.pool.pool import Pool, WeighedPolicy
from confacq_stream.pool.prices import Change, commit, pairs_of, score, table_if_sparse
from confacq_stream.pool.settings import SelectSettings


class Pick(NamedTuple):
    row: int
    gain: float  # the CIP
    estimate: float | None = None  # the regressor's, of the CIP
    score: float | None = None  # under a policy that does not sum CIPs

    @property
    def worth(self) -> float:
        return self.gain if self.score is None else self.score


@dataclass(frozen=True)
class Round:
    settings: SelectSettings
    pricing: WeighedPolicy
    budget: int  # what is left of it, and at most the pool's size
    train: Points
    train_labels: Codes
    evaluation: EvaluationSet
    pool: Pool  # the rows on offer
    rng: np.random.Generator
    progress: Progress = no_progress
    notes: list[str] = field(default_factory=list)

    @property
    def policy(self) -> Policy:
        return self.pricing.policy

    @cached_property
    def table(self) -> InfluenceTable | None:
        self.progress(0, len(self.pool), "Scoring the pool")
        return table_if_sparse(self.evaluation, self.pool, self.progress)

    @property
    def has_scored_pool(self) -> bool:
        return "table" in vars(self)

    def scores(self, rows: Indices | None = None) -> Floats:
        """Exact, as things stand. By default, of every row."""
        factors, table = self.pool.factors if rows is None else self.pool.factors[rows], self.table
        if table is None:
            pool = self.pool if rows is None else self.pool.subset(rows)
            totals = pool.totals(self.evaluation, self.pricing)
        else:
            totals = self.pricing.totals(
                table if rows is None else table.part(rows), self.evaluation
            )
        scores: Floats = score(self.policy.scores(factors, lambda: totals), 1.0)
        return scores

    def buy(self, row: int) -> Change:
        table = self.table if self.has_scored_pool else None
        change = commit(pairs_of(row, self.evaluation, self.pool, table), self.evaluation)
        self.tell(row)
        return change

    def tell(self, row: int) -> None:
        """The policy hears of a purchase."""
        self.pricing.cover(self.pool.own[row : row + 1])
        if type(self.policy).on_purchase is not Policy.on_purchase:  # it may cost a fetch
            self.policy.on_purchase(self.pool.points[np.array([row])][0], self.pool.labels[row])

    def in_order(self, rows: Indices, scores: Floats | None = None) -> Iterator[Pick]:
        for row in map(int, rows):
            own = None if scores is None else float(scores[row])
            is_gain = own is None or self.policy.as_gain(own) is not None
            yield Pick(row, self.buy(row).gain, score=None if is_gain else own)
