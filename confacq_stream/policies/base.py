"""The seam between what is worth buying and everything else, for a stream and for a pool.

A policy is one of three kinds of buyer, each with a file of its own: `ByInfluence`, `ByOwnScore`
and `InProportion`. The engine and `select` call the methods here, and never ask which kind it is.

A score has two parts. A row's *factor* depends on that row alone, and holds until the next refit.
Its *total* is a sum over its pairs in the influence table, and moves with every purchase.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values, filled
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import InfluenceTable
from confacq_stream.policies.budget import BudgetManager
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part

if TYPE_CHECKING:  # `status` reads a policy's words, and must not wait for scikit-learn
    from confacq_stream.estimates.assessment import Assessment
    from confacq_stream.features.metric import LabelledRows, Metric
    from confacq_stream.learning.classifier import Classifier


class Rated(NamedTuple):
    codes: Codes  # the classifier's predictions; -1 where the policy had no need of one
    factors: Floats


class Known(NamedTuple):
    """Training rows, for radii to be measured to."""

    points: Points
    codes: Codes
    cap: float  # the radius where no row has the needed label


class Screened(NamedTuple):
    """How many samples get past the regressor, for each planned purchase."""

    verified: int  # the best by its estimates, which get their exact scores
    drawn: int  # those that a worker forwards at random
    most: float = 0.5  # the share of the stream that may be verified


class Moving(NamedTuple):
    """How closely the window and the regressor follow the stream."""

    purchases: float = 0.5  # expected between two moves of the window
    per_regrow: float = 0.1  # the share of the window that is replaced before the trees regrow


class Policy(Part):
    basis: ClassVar[str]  # ends "It was bought for its score of 0.3 (...)"
    aim: ClassVar[str]  # ends "The labels were bought ..."
    # What `select` may be asked for, each with the routine in `pool.methods` that serves it.
    in_a_pool: ClassVar[Mapping[str, str]] = {}
    timed_methods: ClassVar[tuple[str, ...]] = ("sa",)  # what `--method auto` tries, best first
    least_evaluation_rows: ClassVar[float] = 8000  # of a larger pool, a sample stands in for it
    screened: ClassVar[Screened | None] = None  # None leaves a regressor nothing to estimate
    window_per_label: ClassVar[int] = 8  # most gains are zero once the labels outgrow the window
    moving: ClassVar[Moving] = Moving()
    fewest_between_refits: ClassVar[int] = 25  # labels
    usual_refit_every: ClassVar[int | None] = None  # where the user does not say

    def __init__(self, classifier: "Classifier", metric: "Metric") -> None:
        self.classifier, self.metric = classifier, metric

    def leader(self, coverage: "Policy") -> "Policy":
        """Until two classes are known there is nothing to be unsure of, so coverage leads."""
        return self if self.classifier.ready else coverage

    def budget_manager(self, seed: int, explore: float) -> BudgetManager:
        return BudgetManager(seed, explore)

    def rate(self, values: Values, points: Points) -> Rated:
        """A row's result must not depend on the rows beside it."""
        return Rated(self.classifier.predict(values), filled(len(values), 1.0, np.float64))

    def scores(self, factors: Floats, totals: Callable[[], Floats]) -> Floats:
        """Totals are costly, so they are worked out only if they are called for."""
        return factors

    def rate_evaluation(self, values: Values, points: Points) -> Rated:
        """Rate evaluation rows. With no factors, each of them counts alike."""
        return Rated(self.classifier.predict(values), np.empty(0))

    def weigh(self, factors: Floats, nearest: Floats) -> Floats:
        """Weights for evaluation rows, from their factors and their distances to a label."""
        return np.empty(0)

    def totals(self, table: InfluenceTable, rows: EvaluationSet, weights: Floats) -> Floats:
        """Each sample's total under the radii as they are now. By default it is the CIP."""
        return table.cips(rows, weights)

    def totals_of(
        self,
        points: Points,
        codes: Codes,
        own: Indices | None,
        rows: EvaluationSet,
        weights: Floats,
    ) -> Floats:
        """Totals for more samples than one influence table could hold."""
        return rows.cips(points, codes, own)

    def targets(self, factors: Floats, totals: Floats) -> Floats:
        """What the regressor learns to estimate, given the factors of `rate_evaluation`."""
        return totals

    def trusting(self, factors: Floats, estimates: Floats) -> Floats:
        """Scores from the regressor's estimates, where those are not to be verified."""
        return self.scores(factors, lambda: estimates)

    def as_gain(self, figure: float) -> float | None:
        """An estimate by the regressor, or a score in a pool, if such figures are gains."""
        return figure

    def as_doubt(self, factor: float) -> float | None:
        return None

    def own_share(self, lacking: float) -> float:
        """How far a sample stands for its neighbours, when the window lacks this share of them."""
        return lacking

    def know(self, labelled: Callable[[], Known]) -> None:
        """Labels have been learnt. `labelled` gives their rows, under their true labels."""

    def learn_metric(self, count: int, labelled: "LabelledRows", seed: int) -> bool:
        """Whether `count` labels have changed the metric. The paper's distance never changes."""
        return False

    def on_unlearnt_labels(self, rate_again: Callable[[], None]) -> None:
        """Labels have come which the classifier, being frozen, will not learn."""

    def on_purchase(self, point: Points, code: int) -> None:
        """A row was bought. To be free of batching, `rate` may heed that only after a refit."""

    def on_refit(self) -> None:
        """The classifier has changed, and every row will be rated again."""

    def on_upkeep(self, budget: BudgetManager) -> None: ...

    def assess_with(self, assessment: "Assessment") -> None: ...

    @classmethod
    def gives_all_a_chance(cls) -> bool:
        """Whether any sample may be bought even with no exploration, as fair estimates require."""
        return False

    @classmethod
    def is_uniform_draw(cls, reason: str) -> bool:
        return reason == "explore"

    @classmethod
    def explain(cls, purchase: Bought) -> str:
        """Why a sample that was not bought to explore was bought."""
        return (
            f"It was bought for its score of {purchase.score:.4g} ({cls.basis}): "
            f"{100 * purchase.rank:.3g}% of recent samples scored higher, "
            f"and the budget then allowed for the best {100 * purchase.rate:.3g}%."
        )

    @classmethod
    def explain_briefly(cls, rank: float) -> str:
        if not rank:
            return "No recent sample scored higher"
        return f"Only {rank:.1%} of recent samples scored higher"
