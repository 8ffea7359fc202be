"""What a selection starts from, and the rounds that it is played in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from confacq_stream._arrays import Codes, Indices, Points, Values
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress, no_progress
from confacq_stream.estimates.folds import coded
from confacq_stream.features.metric import Metric
from confacq_stream.geometry.evaluation import EvaluationSet, radius_cap
from confacq_stream.learning.auto.rows import MOST_UNLABELLED
from confacq_stream.learning.classifier import Classifier
from confacq_stream.policies.accuracy import Accuracy
from confacq_stream.policies.base import Known, Policy
from confacq_stream.pool.cluster import ClusterPool, Scattered
from confacq_stream.pool.copies import fingerprints, originals
from confacq_stream.pool.methods import BY_LOT
from confacq_stream.pool.pool import Pool, WeighedPolicy
from confacq_stream.pool.rounds import Round
from confacq_stream.pool.settings import SelectSettings

# Where the policy allows, a sample of a large pool serves as the evaluation set, as a window would.
_SAMPLED_PER_LABEL, _MOST_REFERENCE_ROWS = 8, 8000
_FEWEST_SAMPLED_COLD = 2000  # at first every row of the pool is inside every radius
_FEWEST_REFERENCE_ROWS = 10
# With no labels, each purchase lowers nearly every row's score, so all are scored again. Coverage
# needs only a row near each dense spot, and a random part of a large pool has one.
_FEWEST_OFFERED_COLD, _OFFERED_PER_LABEL = 20_000, 40


@dataclass(frozen=True)
class Problem:
    """The paper's (M, T, E, D). Without `evaluation`, the pool is the evaluation set."""

    classifier: Classifier
    train: Values
    train_labels: Sequence[Any]
    evaluation: Values | None
    pool: Values
    pending: Values | None = None  # bought but unlabelled: they cover their neighbours all the same
    metric: Metric | None = None  # by default, plain distance in the classifier's space

    def __post_init__(self) -> None:
        if not len(self.pool):
            raise InputError("the pool has no rows")
        if self.evaluation is not None and not len(self.evaluation):
            raise InputError("the evaluation set has no rows")

    def labelled(self, rows: Indices, labels: Sequence[Any]) -> tuple[Values, list[Any]]:
        """The training rows, followed by those of these pool rows that have a label."""
        known = [place for place, label in enumerate(labels) if label is not None]
        values = np.vstack([self.train, self.pool[rows[known]]]) if known else self.train
        return values, [*self.train_labels, *(labels[place] for place in known)]

    def with_pool_seen(self) -> Self:
        """A model that can use unlabelled rows learns from the evaluation set, or the pool."""
        if not self.classifier.uses_unlabelled or (some := self._unlabelled()) is None:
            return self
        return replace(self, classifier=self.classifier.among(self.train, self.train_labels, some))

    def refit(self, rows: Indices, labels: Sequence[Any]) -> None:
        """Change the classifier, or raise whatever the user's model does."""
        values, labels = self.labelled(rows, labels)
        for label in labels[len(self.train) :]:
            self.classifier.code(label)
        self.classifier.refit(values, labels, unlabelled=self._unlabelled())

    def _unlabelled(self) -> Values | None:
        if self.evaluation is not None or not self.classifier.uses_unlabelled:
            return self.evaluation
        drawn = np.random.default_rng(0).permutation(len(self.pool))[:MOST_UNLABELLED]
        return self.pool[np.sort(drawn)]


class Rounds:
    """Sets each round up under the classifier as it then is."""

    def __init__(
        self,
        problem: Problem,
        settings: SelectSettings,
        policy: Policy,
        progress: Progress = no_progress,
    ) -> None:
        self._problem, self._settings, self._progress = problem, settings, progress
        self._chosen, self._rng = policy, np.random.default_rng(settings.seed)
        self._coverage = Accuracy(problem.classifier, policy.metric)
        self._points = policy.metric.points
        self.notes: list[str] = []
        waiting = [] if problem.pending is None else [problem.pending]
        self._held = np.vstack([problem.train, *waiting]) if waiting else problem.train
        self._sample = self._sampled()
        self.pool = self._rated(problem.train, problem.train_labels)
        self.distinct = originals(self.pool.fingerprints(), fingerprints(self._held_points))
        if copies := len(self.pool) - len(self.distinct):
            self.notes.append(
                f"pool rows that are copies of other rows, so not worth buying: {copies:,}"
            )
        self.offered = np.arange(len(self.pool)) if settings.method in BY_LOT else self.distinct

    @property
    def policy(self) -> Policy:
        return self._chosen.leader(self._coverage)

    def opening(self) -> Indices:
        """The rows that the first round offers."""
        settings, rows = self._settings, self.offered
        most = max(_FEWEST_OFFERED_COLD, _OFFERED_PER_LABEL * settings.budget)
        by_default = settings.objective == "accuracy" and settings.method == "sa"
        if self._problem.classifier.ready or not by_default or len(rows) <= most:
            return rows
        return np.sort(np.random.default_rng([settings.seed, 3]).choice(rows, most, False))

    def first(self) -> Round:
        return self._round(self.opening(), self.offered[:0])

    def after_refit(self, bought: Indices, labels: Sequence[Any]) -> tuple[Round, Indices]:
        """The next round, in which the purchases are training rows, and the rows that it offers."""
        self._chosen.on_refit()
        self.pool = self._rated(*self._problem.labelled(bought, labels))
        rows = np.setdiff1d(self.offered, bought, assume_unique=True)
        return self._round(rows, bought), rows

    def evaluation_rows(self) -> tuple[Points, Codes]:
        given, classifier = self._problem.evaluation, self._problem.classifier
        if given is not None:
            return self._points(given), classifier.predict(given)
        rows = self.pool if self._sample is None else self.pool.subset(self._sample)
        return np.asarray(rows.points), rows.labels

    def _sampled(self) -> Indices | None:
        ready, count = self._problem.classifier.ready, len(self._problem.pool)
        fewest = self.policy.least_evaluation_rows if ready else _FEWEST_SAMPLED_COLD
        size = int(
            min(count, max(fewest, _SAMPLED_PER_LABEL * (len(self._held) + self._settings.budget)))
        )
        if self._problem.evaluation is not None or size == count:
            return None
        # These random numbers are separate from those of the methods that draw by lot.
        return np.sort(np.random.default_rng([self._settings.seed, 2]).choice(count, size, False))

    def _radius_cap(self) -> float:
        """With next to no training rows, the pool says how far is far."""
        problem = self._problem
        reference = self._held_points[: len(problem.train)]
        if len(reference) < (1 if problem.classifier.ready else _FEWEST_REFERENCE_ROWS):
            some = np.arange(0, len(problem.pool), 1 + len(problem.pool) // _MOST_REFERENCE_ROWS)
            reference = np.vstack([reference, self._points(problem.pool[some])])
        return radius_cap(reference)

    def _rated(self, values: Values, labels: Sequence[Any]) -> Pool:
        problem, policy = self._problem, self.policy
        self._progress(0, 2, "Predicting labels")

        codes = partial(coded, problem.classifier, labels)
        self._chosen.learn_metric(len(labels), lambda: (values, codes()), self._settings.seed)
        self._held_points = self._points(self._held)
        self._cap = self._radius_cap()
        policy.know(lambda: Known(self._points(values), codes(), self._cap))
        pool = (ClusterPool if isinstance(problem.pool, Scattered) else Pool).rated(
            problem.pool, policy
        )
        if problem.evaluation is None:
            rows = np.arange(len(pool)) if self._sample is None else self._sample
            pool.own[rows] = np.arange(len(rows))
        return pool

    def _round(self, rows: Indices, bought: Indices) -> Round:
        self._progress(1, 2, "Measuring confidence")
        train, train_labels = self._held_points, self._problem.classifier.predict(self._held)
        evaluation = EvaluationSet(*self.evaluation_rows(), train, train_labels, self._cap)
        if len(bought):
            joined = self.pool.subset(bought)
            points = np.asarray(joined.points)
            for point, label, own in zip(points, joined.labels, joined.own, strict=True):
                evaluation.add(point, int(label), int(own))
            train, train_labels = np.vstack([train, points]), np.append(train_labels, joined.labels)
        pricing = self._pricing(evaluation)
        pricing.cover(self.pool.own[bought])
        return Round(
            self._settings,
            pricing,
            min(len(rows), self._settings.budget - len(bought)),
            train,
            train_labels,
            evaluation,
            self.pool if len(rows) == len(self.pool) else self.pool.subset(rows),
            self._rng,
            self._progress,
            self.notes,
        )

    def _pricing(self, evaluation: EvaluationSet) -> WeighedPolicy:
        policy, given = self.policy, self._problem.evaluation
        if given is None:
            doubts = self.pool.factors[self.pool.own >= 0]
        else:
            doubts = policy.rate_evaluation(given, evaluation.points).factors
        nearest = np.minimum(evaluation.same_radius, evaluation.other_radius)
        return WeighedPolicy(policy, policy.weigh(doubts, nearest))
