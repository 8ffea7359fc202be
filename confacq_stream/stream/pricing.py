"""Exact scores, for as long as the evaluation rows stay and their radii only shrink."""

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
_MOST_WEIGHED_CELLS, _FEWEST_TARGETS = 64 * _MOST_TARGETS, 2048
_MOST_KEPT_PAIRS = 2_000_000


class Outgrown(NamedTuple):
    """With more labels than window rows, most samples fall inside no radius.

    So each sample also stands for the neighbours that the window lacks.
    """

    train: Known  # under the classifier's predictions
    share: float  # of its neighbours that the window lacks

    def own_terms(self, same: Floats, other: Floats) -> Floats:
        """A sample's gain to itself, fading to a loss as another class lies as near."""
        lead = np.divide(other - same, other, out=np.zeros(len(same)), where=other > 0)
        terms: Floats = self.share * same / 2 * np.clip(2 * lead, -1, 1)
        return terms


@dataclass(frozen=True, eq=False)
class Pricing:
    """Any other change to the evaluation set makes a new one, so nothing here can go stale."""

    policy: Policy
    evaluation: EvaluationSet
    # One for each evaluation row, or none at all where the rows count alike.
    weights: Floats
    factors: Floats
    outgrown: Outgrown | None

    def totals(self, table: InfluenceTable) -> Floats:
        return self.policy.totals(table, self.evaluation, self.weights)

    def worth(self, values: Values, points: Points) -> tuple[Codes, Floats]:
        """Samples' predictions, and the exact values of what the regressor estimates."""
        codes, factors = self.policy.rate_evaluation(values, points)
        totals = self.policy.totals_of(points, codes, None, self.evaluation, self.weights)
        return codes, self.policy.targets(factors, totals)

    def targets(self) -> tuple[Points, Floats]:
        """What the regressor learns: evaluation rows, with what each would be worth as a sample."""
        own, table = self._own_rows, self._own_table
        if table is not None:
            totals = self.totals(table)
        else:
            parts = np.array_split(own, len(own) * len(self.evaluation) // MOST_PAIRS + 1)
            totals = np.concatenate([self.totals(self._pairs_of(part)) for part in parts])
        if self.outgrown is not None:
            same, other = self.evaluation.same_radius[own], self.evaluation.other_radius[own]
            totals += self.outgrown.own_terms(same, other)
        factors = self.factors[own] if len(self.factors) else self.factors
        return self.evaluation.points[own], self.policy.targets(factors, totals)

    @cached_property
    def _own_rows(self) -> Indices:
        (rows, width), most = self.evaluation.points.shape, _MOST_TARGETS
        if len(self.factors):  # such a window is three times as large, and wide rows are slow
            most = min(most, max(_FEWEST_TARGETS, _MOST_WEIGHED_CELLS // width))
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


@dataclass
class _Priced:
    """Some rows of a block. Their pairs are found once, when a policy first asks for totals."""

    pricing: Pricing
    rows: Indices
    points: Points
    codes: Codes
    table: InfluenceTable | None = None
    own_terms: Floats | float = 0.0

    def totals(self) -> Floats:
        if self.table is None:
            self.table = self.pricing.evaluation.influence(self.points, self.codes)
            if outgrown := self.pricing.outgrown:
                same, other = radii(self.points, self.codes, *outgrown.train)
                self.own_terms = outgrown.own_terms(same, other)
        return self.pricing.totals(self.table) + self.own_terms


class Scores:
    """A block's scores, worked out as they are needed. `trusted` estimates are not checked."""

    def __init__(self, block: Block, pricing: Pricing, trusted: Floats | None) -> None:
        self._pricing, self._policy = pricing, pricing.policy
        self._block, self._trusted = block, trusted
        self.values = filled(len(block), np.nan, np.float64)
        self._codes, self._factors = filled(len(block), -1, np.int32), np.empty(len(block))
        self._moving: list[_Priced] = []  # the rows whose scores a purchase may change

    def work_out(self, rows: Indices) -> None:
        if not len(rows):
            return
        points = self._block.points[rows]
        codes, factors = self._policy.rate(self._block.values[rows], points)
        self._codes[rows], self._factors[rows] = codes, factors
        if self._trusted is not None:
            self.values[rows] = self._policy.trusting(factors, self._trusted[rows])
            return
        priced = _Priced(self._pricing, rows, points, codes)
        self.values[rows] = self._policy.scores(factors, priced.totals)
        if priced.table is not None:
            self._moving.append(priced)

    def follow_purchase(self) -> None:
        for each in self._moving:
            self.values[each.rows] = self._policy.scores(self._factors[each.rows], each.totals)

    def code(self, row: int) -> int:
        if self._codes[row] < 0:
            self._codes[row] = self._policy.classifier.predict(self._block.values[row : row + 1])[0]
        return int(self._codes[row])

    def doubt(self, row: int) -> float | None:
        return self._policy.as_doubt(float(self._factors[row]))

    def gain(self, row: int) -> float:
        """The plain CIP, whatever is ranked; or the regressor's estimate, where that is trusted."""
        trusted = None if self._trusted is None else self._policy.as_gain(float(self._trusted[row]))
        if trusted is not None:
            return trusted
        evaluation = self._pricing.evaluation
        for each in self._moving:
            if each.table is not None and row in each.rows:  # its pairs are at hand
                return float(each.table.cips(evaluation)[each.rows.searchsorted(row)])
        codes = np.array([self.code(row)], np.int32)
        return float(evaluation.cips(self._block.points[row : row + 1], codes)[0])
