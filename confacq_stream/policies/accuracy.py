"""Buy a doubtful sample that brings many doubtful rows nearer to a label.

    score(s) = U(s) · [0.3 · U(s) + Σₑ U(e) · max(0, r(e) − d(e, s)) / r₀(e)]

U is doubt, r(e) the distance from a row of E to the nearest row of T, and r₀(e) its value at the
last refit. The idea is that of Bae, Oliveira and Sutherland, "Uncertainty Herding: One Active
Learning Method for All Label Budgets", in one pass and with no bandwidth.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values
from confacq_stream._compiled import kernel
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.evaluation import EvaluationSet, radii
from confacq_stream.geometry.influence import InfluenceTable, Pairs
from confacq_stream.policies.base import Known, Moving, Rated, Screened
from confacq_stream.policies.budget import BudgetManager
from confacq_stream.policies.by_influence import ByInfluence
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Stored

if TYPE_CHECKING:
    from confacq_stream.features.metric import LabelledRows

_MOST_FOR_RARITY = 3
_SCALED_TO = 2000  # evaluation rows, so that a window that grows changes no score


class Accuracy(ByInfluence):
    basis = "how doubtful it was, and how many doubtful samples it brought nearer to a label"
    aim = "for the accuracy they would add"
    in_a_pool = {name: name for name in ("ba", "ba-independent", "knn-ba", "random", "equal")} | {
        "sa": "greedy",
        "knn-sa": "knn-greedy",
        "da": "da-by-score",
        "auto": "auto",
    }
    # The other methods were timed only for the CIP, so a part of the pool is the safer cut.
    timed_methods = ("sa",)
    least_evaluation_rows = 8000
    screened = Screened(verified=50, drawn=30)  # the regressor smooths over thin regions of doubt
    window_per_label = 24  # only the doubtful rows count, so more are needed
    # So large a window is slow to follow, and half as many steps and regrowths buy as well.
    moving = Moving(purchases=1.0, per_regrow=0.25)
    fewest_between_refits = 5
    own_worth = 0.3  # a sample's worth to itself, which matters where no evaluation row is near it

    def rate(self, values: Values, points: Points) -> Rated:
        codes, margins = self.classifier.predict_with_margin(values)
        if not self.classifier.ready:
            return Rated(codes, np.ones(len(codes)))  # which leaves plain coverage
        same, other = radii(points, codes, *self._known)
        ratios = np.divide(same, other, out=np.ones(len(codes)), where=same < other)
        doubts = (1 - margins + ratios**4) / 2
        return Rated(codes, np.minimum(1, doubts * self._rarity.take(codes, mode="clip")))

    def know(self, labelled: Callable[[], Known]) -> None:
        """A class with under a quarter of the mean count of labels is doubted more."""
        self._known = known = labelled()
        counts = np.append(np.bincount(known.codes), 0)  # the last stands for any later class
        mean = len(known.codes) / max(1, int(np.count_nonzero(counts)))
        self._rarity = np.sqrt(mean / (4 * np.maximum(counts, 1))).clip(1, _MOST_FOR_RARITY)

    def learn_metric(self, count: int, labelled: "LabelledRows", seed: int) -> bool:
        return self.metric.learn(count, labelled, seed)

    def state(self) -> Stored:
        return {"weights": self.metric.weights, "weighed_at": self.metric.labels}

    def restore(self, stored: Stored) -> None:
        self.metric.set(stored["weights"], stored["weighed_at"])

    def rate_evaluation(self, values: Values, points: Points) -> Rated:
        return self.rate(values, points) if len(values) else super().rate_evaluation(values, points)

    def weigh(self, factors: Floats, nearest: Floats) -> Floats:
        weights: Floats = np.divide(factors, nearest, out=np.zeros(len(factors)), where=nearest > 0)
        return weights

    def totals(self, table: InfluenceTable, rows: EvaluationSet, weights: Floats) -> Floats:
        return _covered(table.pairs, rows.balls, weights) * (_SCALED_TO / max(1, len(rows)))

    def totals_of(
        self,
        points: Points,
        codes: Codes,
        own: Indices | None,
        rows: EvaluationSet,
        weights: Floats,
    ) -> Floats:
        return rows.sums(points, codes, own, lambda table: self.totals(table, rows, weights))

    def scores(self, factors: Floats, totals: Callable[[], Floats]) -> Floats:
        return self.targets(factors, totals())

    def targets(self, factors: Floats, totals: Floats) -> Floats:
        """The regressor learns the whole score."""
        return factors * (self.own_worth * factors + totals)

    def trusting(self, factors: Floats, estimates: Floats) -> Floats:
        return estimates

    def as_gain(self, figure: float) -> None:
        return None

    def as_doubt(self, factor: float) -> float:
        return factor

    def own_share(self, lacking: float) -> float:
        return 0.0  # every score has a term of the sample's own already

    def on_unlearnt_labels(self, rate_again: Callable[[], None]) -> None:
        rate_again()  # doubt also rests on the radii to labelled rows

    def on_upkeep(self, budget: BudgetManager) -> None:
        budget.forget_if_behind()

    @classmethod
    def explain(cls, purchase: Bought) -> str:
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
