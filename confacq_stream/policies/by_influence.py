"""Buyers that value a sample by what it does for the evaluation rows near it."""

from collections.abc import Callable
from math import inf
from typing import ClassVar

from confacq_stream._arrays import Floats
from confacq_stream.policies.base import Policy, Screened

_PAPERS_METHODS = "sa ba ba-independent knn-sa knn-ba da random equal"


class ByInfluence(Policy):
    """As it stands, this ranks by the CIP times a factor, for which the paper's tools are exact.

    A policy that overrides `totals` or `scores` names other routines in `in_a_pool`.
    """

    aim = "for the confidence they would add"
    in_a_pool = {name: name for name in [*_PAPERS_METHODS.split(), "auto", "dominance", "certify"]}
    timed_methods: ClassVar[tuple[str, ...]] = ("sa", "knn-sa", "ba", "knn-ba")
    least_evaluation_rows = inf
    screened = Screened(verified=25, drawn=15)

    def scores(self, factors: Floats, totals: Callable[[], Floats]) -> Floats:
        return totals() * factors
