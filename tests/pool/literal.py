"""The selection methods as the paper writes them: every CIP afresh from T, every time."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from confacq_stream import Selector
from confacq_stream.features.metric import Metric
from confacq_stream.features.space import FeatureSpace
from confacq_stream.geometry.evaluation import radius_cap
from confacq_stream.policies.accuracy import Accuracy
from confacq_stream.policies.base import Known
from tests import reference

METHODS = ("sa", "ba", "ba-independent", "knn-sa", "knn-ba", "da", "random", "equal")


class Stripes(ClassifierMixin, BaseEstimator):
    """A frozen classifier with many borders, so that penalties are common."""

    def __init__(self, classes=3, width=1.0):
        self.classes, self.width = classes, width

    def fit(self, X, y=None):
        self.classes_ = np.arange(
            max(2, self.classes)
        )  # it knows two, even if it predicts only one
        return self

    def predict_proba(self, X):
        place = np.asarray(X)[:, 0] / self.width
        top = 0.55 + 0.4 * (place % 1)
        probabilities = np.repeat(
            (1 - top)[:, None] / max(1, self.classes - 1), max(2, self.classes), 1
        )
        probabilities[np.arange(len(X)), np.floor(place).astype(int) % self.classes] = top
        return probabilities

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@dataclass
class Case:
    model: object
    train: np.ndarray
    evaluation: np.ndarray | None
    pool: np.ndarray

    def __post_init__(self):
        space = FeatureSpace.fit(self.train, "none")
        rows = self.pool if self.evaluation is None else self.evaluation
        self.T, self.E, self.D = (
            space.points(space.values(x)) for x in (self.train, rows, self.pool)
        )
        self.t, self.e, self.d = map(self.model.predict, (self.train, rows, self.pool))
        self.cap = radius_cap(self.T)

    def selector(self, budget, **settings):
        settings.setdefault("objective", "confidence")
        selector = Selector(budget, model=self.model, scale="none", **settings)
        return selector.fit(self.train, self.t, self.evaluation)

    def select(self, budget, **settings):
        return self.selector(budget, **settings).select(self.pool)

    def confidences(self, bought):
        """Equation 1, row by row, with `bought` in T. A row never shrinks its own radius."""
        same, other = reference.radii(self.E, self.e, self.T, self.t, self.cap)
        for row in bought:
            found = reference.distances(self.D[row], self.E)
            if self.evaluation is None:
                found[row] = np.inf
            same = np.where(self.e == self.d[row], np.minimum(same, found), same)
            other = np.where(self.e != self.d[row], np.minimum(other, found), other)
        return (other - same) / 2

    def gain(self, bought):
        return (self.confidences(bought) - self.confidences([])).sum()

    def terms(self, bought, rows):
        now = self.confidences(bought)
        return {row: self.confidences([*bought, row]) - now for row in rows if row not in bought}

    def cips(self, bought, rows):
        # Rounded, so that equal sums tie whatever the order of their terms.
        return {row: round(term.sum(), 10) for row, term in self.terms(bought, rows).items()}

    @property
    def rows(self):
        """Those that copy neither a training row nor an earlier one."""
        seen = [*map(tuple, self.T), *map(tuple, self.D)]
        return [
            row for row, point in enumerate(self.D) if seen.index(tuple(point)) == len(self.T) + row
        ]


def random_case(seed, pool=24, evaluation=16, train=5, classes=3, repeats=True):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(train + pool + (evaluation or 0), 2))
    offered = rows[train : train + pool]
    if repeats:
        offered[rng.integers(pool, size=pool // 4)] = offered[rng.integers(pool, size=pool // 4)]
        offered[-1] = rows[0]
    model = Stripes(classes).fit(rows)
    return Case(model, rows[:train], rows[train + pool :] if evaluation else None, offered)


def ranked(cips, factors=None):
    scores = {row: cip * (1 if factors is None else factors[row]) for row, cip in cips.items()}
    return sorted((row for row in cips if cips[row] > 0), key=lambda row: (-scores[row], row))


def ba(case, budget, rows=None, factors=None):
    return ranked(case.cips([], case.rows if rows is None else rows), factors)[:budget]


def overlap(terms, one, other):
    return bool((terms[one] * terms[other]).any())


def ba_independent(case, budget):
    terms, bought = case.terms([], case.rows), []
    for row in ba(case, len(case.pool)):
        if not any(overlap(terms, row, taken) for taken in bought):
            bought.append(row)
    return bought[:budget]


def top_b_independent(case, budget):
    terms = case.terms([], case.rows)
    return not any(overlap(terms, *pair) for pair in combinations(ba(case, budget), 2))


def sa(case, budget, rows=None, factors=None, dominance=False):
    """The rows, and whether every round had a dominating one."""
    rows, bought, always = case.rows if rows is None else rows, [], True
    while len(bought) < budget and (order := ranked(case.cips(bought, rows), factors)):
        terms = case.terms(bought, rows)
        dominating = [
            row
            for row in order
            if sum((terms[row] >= terms[other]).all() for other in terms if other != row)
            >= len(rows) - budget
        ]
        always &= bool(dominating)
        bought.append((dominating if dominance and dominating else order)[0])
    return bought, always


def candidates(case, budget, k):
    offered = set(case.rows)
    while True:
        found = set()
        for place, (point, label) in enumerate(zip(case.E, case.e, strict=True)):
            order = np.argsort(reference.distances(point, case.D), kind="stable")
            itself = place if case.evaluation is None else None
            order = [row for row in order if row in offered]
            found.update([row for row in order if case.d[row] == label and row != itself][:k])
        if len(found) >= budget or k >= len(case.pool):
            return sorted(found)
        k += 1


def da(case, budget, delta_b, fit, paper):
    """Algorithm 4. `fit(points, targets)` returns the regressor's predict function."""
    points, labels, own = case.E, case.e, np.arange(len(case.E))
    if paper:
        points, labels, own = np.vstack([case.T, case.E]), np.concatenate([case.t, case.e]), None
    bought, estimates = [], []
    while len(bought) < budget:
        train = np.vstack([case.T, case.D[bought]]), np.concatenate([case.t, case.d[bought]])
        targets = reference.cips(points, labels, case.E, case.e, *train, case.cap, own)
        scores = fit(points, targets)(case.D)
        rows = sorted((row for row in case.rows if row not in bought), key=lambda row: -scores[row])
        rows = rows[: min(delta_b, budget - len(bought))]
        bought += rows
        estimates += [scores[row] for row in rows]
    return bought, estimates


def optimum(case, budget):
    sizes = range(budget + 1)
    return max(case.gain(rows) for size in sizes for rows in combinations(case.rows, size))


def for_accuracy(case, budget):
    """Greedy under the accuracy policy, with every radius, weight and sum taken afresh."""
    problem = case.selector(budget, objective="accuracy")._problem(case.pool)
    policy, values = (
        Accuracy(problem.classifier, Metric(problem.classifier.space)),
        problem.evaluation,
    )
    policy.know(lambda: Known(case.T, problem.classifier.predict(problem.train), case.cap))
    doubts = policy.rate(problem.pool, case.D).factors
    nearest = np.array([reference.distances(point, case.T).min() for point in case.E])
    weights = policy.weigh(
        doubts if values is None else policy.rate(values, case.E).factors, nearest
    )
    distances = np.array([reference.distances(point, case.E) for point in case.D])
    if case.evaluation is None:
        np.fill_diagonal(distances, np.inf)
    bought, scores = [], []
    for _ in range(budget):
        sums = np.maximum(0, nearest - distances) @ weights * 2000 / len(case.E)
        now = policy.targets(doubts, sums).round(9)
        bought.append(max((row for row in case.rows if row not in bought), key=now.__getitem__))
        scores.append(now[bought[-1]])
        nearest = np.minimum(nearest, reference.distances(case.D[bought[-1]], case.E))
    return bought, scores
