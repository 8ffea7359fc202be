"""Buy a doubtful sample that brings many doubtful rows nearer to a label.

    score(s) = U(s) · [0.3 · U(s) + Σₑ U(e) · max(0, r(e) − d(e, s)) / r₀(e)]

U is doubt, r(e) the distance from a row of E to the nearest row of T, and r₀(e) its value at the
last refit. The idea is that of Bae, Oliveira and Sutherland, "Uncertainty Herding: One Active
Learning Method for All Label Budgets", in one pass and with no bandwidth.
"""

import numpy as np

from confacq_stream._arrays import Floats, Points, Values
from confacq_stream._compiled import kernel
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.evaluation import EvaluationSet, radii
from confacq_stream.geometry.influence import InfluenceTable, Pairs
from confacq_stream.policies.base import Known, Policy, Rated
from confacq_stream.records.purchase import Purchase

_OWN_SHARE = 0.3  # what a sample is worth to itself, which tells where E has no row near it
_MOST_FOR_RARITY = 3
_SCALED_TO = 2000  # rows of E, so that a window that grows changes no score


class Accuracy(Policy):
    basis = "how doubtful it was, and how many doubtful samples it brought nearer to a label"
    aim = "for the accuracy they would add"
    uses_doubt = only_falls = True

    def rate(self, values: Values, points: Points) -> Rated:
        codes, tops, gaps = self.classifier.predict_with_odds(values)
        if not self.classifier.ready:
            return Rated(codes, np.ones(len(codes)))  # which leaves plain coverage
        same, other = radii(points, codes, *self.known)
        ratios = np.divide(same, other, out=np.ones(len(codes)), where=same < other)
        # As a share of the top probability: among many classes every plain gap is small.
        margins = np.divide(gaps, tops, out=np.ones(len(codes)), where=gaps < tops)
        doubts = (1 - margins + ratios**4) / 2
        return Rated(codes, np.minimum(1, doubts * self._rarity.take(codes, mode="clip")))

    def know(self, known: Known) -> None:
        """A class with under a quarter of the mean count of labels is doubted more."""
        super().know(known)
        counts = np.append(np.bincount(known.codes), 0)  # the last stands for any later class
        mean = len(known.codes) / max(1, int(np.count_nonzero(counts)))
        self._rarity = np.sqrt(mean / (4 * np.maximum(counts, 1))).clip(1, _MOST_FOR_RARITY)

    def weigh(self, factors: Floats, nearest: Floats) -> Floats:
        weights: Floats = np.divide(factors, nearest, out=np.zeros(len(factors)), where=nearest > 0)
        return weights

    def totals(self, table: InfluenceTable, rows: EvaluationSet, weights: Floats | None) -> Floats:
        assert weights is not None
        return _covered(table.pairs, rows.balls, weights) * (_SCALED_TO / max(1, len(rows)))

    def scores(self, factors: Floats, totals: Floats) -> Floats:
        return factors * (_OWN_SHARE * factors + totals)

    @classmethod
    def explain(cls, purchase: Purchase) -> str:
        if purchase.doubt is None:
            return super().explain(purchase)
        return f"Its doubt was {purchase.doubt:.2f}, of at most 1. {super().explain(purchase)}"


@kernel
def _covered(pairs: Pairs, balls: Balls, weights: Floats) -> Floats:
    """r is the smaller of a row's two radii, so its pairs are among the table's."""
    totals = np.zeros(len(pairs.labels))
    for sample in range(len(totals)):
        for pair in range(pairs.starts[sample], pairs.starts[sample + 1]):
            member = pairs.members[pair]
            nearest = min(balls.same_radius[member], balls.other_radius[member])
            totals[sample] += weights[member] * max(0.0, nearest - pairs.distances[pair])
    return totals
