"""The seam between what is worth buying and everything else, for a stream and for a pool.

A score has two parts. A row's *factor* depends on that row alone, and holds until the next refit.
Its *total* is a sum over its pairs in the influence table, and moves with every purchase.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points, Values, filled
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.records.purchase import Purchase
from confacq_stream.records.snapshot import Part

if TYPE_CHECKING:  # `status` reads a policy's words, and must not wait for scikit-learn
    from confacq_stream.estimates.assessment import Assessment
    from confacq_stream.learning.classifier import Classifier


class Rated(NamedTuple):
    codes: Codes  # M's predictions; -1 where the policy had no need of one
    factors: Floats


class Known(NamedTuple):
    """The labelled rows as of the last refit."""

    points: Points
    codes: Codes  # true labels
    cap: float  # the radius where no row has the needed label


class Policy(Part):
    """As it stands, this ranks by the CIP. A policy overrides what it does differently."""

    basis: ClassVar[str]  # ends "It was bought for its score of 0.3 (...)"
    aim: ClassVar[str] = "for the confidence they would add"  # ends "The labels were bought ..."
    fair: ClassVar[bool] = False  # every purchase is a uniform draw
    uses_influence: ClassVar[bool] = True  # if not, the factor is the score, and there is no F

    # The factor is a doubt: it needs `know`, it weighs E's rows too, and F learns the score.
    uses_doubt: ClassVar[bool] = False
    only_falls: ClassVar[bool] = False  # a purchase never raises another row's score
    # The score multiplies the even chance of being bought, is at most `most`, and is not ranked.
    proportional: ClassVar[bool] = False
    most: ClassVar[float] = 1.0
    refits: ClassVar[bool] = True  # whether M learns from the labels, unless the user says
    known: Known
    assessment: "Assessment"  # given to a proportional policy

    def __init__(self, classifier: "Classifier") -> None:
        self.classifier = classifier

    def rate(self, values: Values, points: Points) -> Rated:
        """A row's result must not depend on the rows beside it."""
        return Rated(self.classifier.predict(values), filled(len(values), 1.0, np.float64))

    def know(self, known: Known) -> None:
        self.known = known

    def weigh(self, factors: Floats, nearest: Floats) -> Floats:
        """Weights for rows of E, from their factors and their distances to T as they are rated."""
        return factors

    def totals(self, table: InfluenceTable, rows: EvaluationSet, weights: Floats | None) -> Floats:
        """Each sample's total under the radii as they are now, with a weight for each row of E."""
        if weights is None:
            return table.cips(rows)
        # A term is a radius less a distance, so scaling both weighs it.
        radii = rows.same_radius * weights, rows.other_radius * weights
        scaled = replace(table, distances=table.distances * weights[table.members])
        return scaled.cips(Balls(rows.points, rows.labels, *radii))

    def scores(self, factors: Floats, totals: Floats) -> Floats:
        return totals * factors

    def on_purchase(self, point: Points, code: int) -> None:
        """A row was bought. To be free of batching, `rate` may heed that only after a refit."""

    def on_refit(self) -> None:
        """M has changed, and every row will be rated again."""

    @classmethod
    def explain(cls, purchase: Purchase) -> str:
        """Why a sample that was not bought at random was bought."""
        return (
            f"It was bought for its score of {purchase.score:.4g} ({cls.basis}): "
            f"{100 * purchase.rank:.3g}% of recent samples scored higher, "
            f"and the budget then allowed for the best {100 * purchase.rate:.3g}%."
        )
