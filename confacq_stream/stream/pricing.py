"""Exact scores, for as long as E's rows stay and its radii only shrink."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values, filled
from confacq_stream.geometry.evaluation import EvaluationSet, radii
from confacq_stream.geometry.influence import InfluenceTable, TooManyPairsError
from confacq_stream.policies.base import Known, Policy
from confacq_stream.records.block import Block

MOST_PAIRS = 2**24  # bounds an influence table even if every pair is in it
_MOST_TARGETS = 8192
_MOST_DOUBTED_CELLS, _FEWEST_TARGETS = 64 * _MOST_TARGETS, 2048
_MOST_KEPT_PAIRS = 2_000_000


class Outgrown(NamedTuple):
    """Once T outnumbers E most samples fall inside no radius, so each stands for its neighbours."""

    train: Known  # under M's predictions
    share: float  # of its neighbours that E lacks

    def own_terms(self, same: Floats, other: Floats) -> Floats:
        """A sample's gain to itself, fading to a loss as another class lies as near."""
        lead = np.divide(other - same, other, out=np.zeros(len(same)), where=other > 0)
        terms: Floats = self.share * same / 2 * np.clip(2 * lead, -1, 1)
        return terms


@dataclass(frozen=True, eq=False)
class Pricing:
    """Any other change to E makes a new one, so nothing worked out here can go stale."""

    policy: Policy
    evaluation: EvaluationSet
    weights: Floats | None
    doubts: Floats | None  # of E's rows, under a policy that uses them
    outgrown: Outgrown | None

    def own_terms(self, points: Points, codes: Codes) -> Floats | float:
        if self.outgrown is None:
            return 0.0
        return self.outgrown.own_terms(*radii(points, codes, *self.outgrown.train))

    def totals(self, table: InfluenceTable) -> Floats:
        return self.policy.totals(table, self.evaluation, self.weights)

    def worth(self, values: Values, points: Points) -> tuple[Codes, Floats]:
        """Samples' predictions, and what F estimates of them: the CIP, or a score of doubt."""
        if self.doubts is None:
            codes = self.policy.classifier.predict(values)
            return codes, self.evaluation.cips(points, codes)
        codes, doubts = self.policy.rate(values, points)
        totals = self.evaluation.sums(points, codes, None, self.totals)
        return codes, self.policy.scores(doubts, totals)

    def targets(self) -> tuple[Points, Floats]:
        """What F learns: rows of E with what each would be worth as a sample."""
        own, table = self._own_rows, self._own_table
        if table is not None:
            totals = self.totals(table)
        else:
            parts = np.array_split(own, len(own) * len(self.evaluation) // MOST_PAIRS + 1)
            totals = np.concatenate([self.totals(self._pairs_of(part)) for part in parts])
        if self.outgrown is not None:
            radius = self.evaluation.same_radius[own], self.evaluation.other_radius[own]
            totals += self.outgrown.own_terms(*radius)
        worth = totals if self.doubts is None else self.policy.scores(self.doubts[own], totals)
        return self.evaluation.points[own], worth

    @cached_property
    def _own_rows(self) -> Indices:
        (rows, width), most = self.evaluation.points.shape, _MOST_TARGETS
        if self.doubts is not None:  # E is then three times as large, and wide rows are dear
            most = min(most, max(_FEWEST_TARGETS, _MOST_DOUBTED_CELLS // width))
        return np.arange(0, rows, rows // (most + 1) + 1)

    @cached_property
    def _own_table(self) -> InfluenceTable | None:
        try:
            return self._pairs_of(self._own_rows, _MOST_KEPT_PAIRS)
        except TooManyPairsError:
            return None

    def _pairs_of(self, own: Indices, limit: int | None = None) -> InfluenceTable:
        """Each row leaves out its own term, which would flatter it."""
        evaluation = self.evaluation
        return evaluation.influence(evaluation.points[own], evaluation.labels[own], own, limit)


class Scores:
    """A block's scores, worked out as they are needed. `trusted` estimates are not checked."""

    def __init__(self, block: Block, pricing: Pricing, trusted: Floats | None) -> None:
        self.pricing, self._block, self._trusted = pricing, block, trusted
        self.values = filled(len(block), np.nan, np.float64)
        self._codes, self._factors = filled(len(block), -1, np.int32), np.empty(len(block))
        self._priced: list[tuple[Indices, InfluenceTable, Floats, Floats | float]] = []

    def work_out(self, rows: Indices) -> None:
        if not len(rows):
            return
        policy, points = self.pricing.policy, self._block.points[rows]
        codes, factors = policy.rate(self._block.values[rows], points)
        self._codes[rows], self._factors[rows] = codes, factors
        if not policy.uses_influence:
            self.values[rows] = factors
        elif self._trusted is not None:
            trusted = self._trusted[rows]
            self.values[rows] = trusted if policy.uses_doubt else policy.scores(factors, trusted)
        else:
            table = self.pricing.evaluation.influence(points, codes)
            self._priced.append((rows, table, factors, self.pricing.own_terms(points, codes)))
            self._price(*self._priced[-1])

    def follow_purchase(self) -> None:
        for priced in self._priced:
            self._price(*priced)

    def code(self, row: int) -> int:
        if self._codes[row] < 0:
            values = self._block.values[row : row + 1]
            self._codes[row] = self.pricing.policy.classifier.predict(values)[0]
        return int(self._codes[row])

    def doubt(self, row: int) -> float | None:
        return float(self._factors[row]) if self.pricing.policy.uses_doubt else None

    def gain(self, row: int) -> float:
        """The plain CIP, whatever is ranked."""
        if self._trusted is not None and not self.pricing.policy.uses_doubt:
            return float(self._trusted[row])
        evaluation = self.pricing.evaluation
        for rows, table, *_ in self._priced:
            if row in rows:  # its pairs are at hand
                return float(table.cips(evaluation)[rows.searchsorted(row)])
        codes = np.array([self.code(row)], np.int32)
        return float(evaluation.cips(self._block.points[row : row + 1], codes)[0])

    def _price(
        self, rows: Indices, table: InfluenceTable, factors: Floats, own: Floats | float
    ) -> None:
        self.values[rows] = self.pricing.policy.scores(factors, self.pricing.totals(table) + own)
