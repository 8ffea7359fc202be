"""The chance that a prediction is right: a logistic regression on its signals.

A *case* is a row of signals followed by 1 if the prediction was right, else 0. It is fair if the
classifier had not learnt from that row.
"""

from typing import NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats

# logit(top probability), logit(gap), (Ḡ − G) / (Ḡ + G), min(G, Ḡ); and a case's outcome.
TOP, GAP, CONTRAST, NEAREST, RIGHT = range(5)

# With no cases, the chance is the classifier's own top probability.
_PRIOR = np.array([0.0, 1.0, 0.0, 0.0])
_PRIOR_SPREAD = np.array([5.0, 1.5, 0.4, 30.0])
_MOST_STEPS = 50


class Chance(NamedTuple):
    coefficients: Floats = _PRIOR
    covariance: Floats = np.diag(_PRIOR_SPREAD**2)

    def of(self, signals: Floats) -> Floats:
        """A row's result does not depend on the rows beside it."""
        intercept, top, gap, contrast = self.coefficients.tolist()
        odds = top * signals[:, TOP] + gap * signals[:, GAP] + contrast * signals[:, CONTRAST]
        return _sigmoid(intercept + odds)

    def variances_of_means(self, signals: Floats, groups: Codes, size: int) -> Floats:
        """What the doubt about the coefficients does to the mean chance in each group of rows."""
        chances, rows = self.of(signals), np.maximum(np.bincount(groups, None, size), 1)
        terms = _terms(signals).T * (chances * (1 - chances))
        slopes = np.array([np.bincount(groups, term, size) / rows for term in terms])
        return np.asarray(np.einsum("ig,ij,jg->g", slopes, self.covariance, slopes))

    def variance_of_mean(self, signals: Floats) -> float:
        return float(self.variances_of_means(signals, np.zeros(len(signals), np.int32), 1)[0])

    def updated(self, cases: Floats, weights: Floats | float = 1.0) -> Self:
        """The most probable fit to these cases, with this one as prior, by Newton's method."""
        terms, right = _terms(cases), cases[:, RIGHT]
        precision = np.linalg.inv(self.covariance)

        def loss(coefficients: Floats) -> float:
            odds, moved = np.einsum("ij,j", terms, coefficients), coefficients - self.coefficients
            fit = (weights * (np.logaddexp(0, odds) - right * odds)).sum()
            return float(fit + moved @ precision @ moved / 2)

        best = np.zeros(len(_PRIOR))
        least = loss(best)
        for _ in range(_MOST_STEPS):
            chances = _sigmoid(np.einsum("ij,j", terms, best))
            weighted = terms * (weights * chances * (1 - chances))[:, None]
            curvature = np.einsum("ij,ik", weighted, terms) + precision
            slope = np.einsum("ij,i", terms, weights * (right - chances))
            step = np.linalg.solve(curvature, slope - precision @ (best - self.coefficients))
            while (found := loss(best + step)) > least + 1e-9:
                step /= 2
            best, gained, least = best + step, least - found, found
            if gained < 1e-4:
                break
        return type(self)(best, np.linalg.inv(curvature))

    def loosened(self, factor: float) -> Self:
        """As a prior that counts for `factor` times fewer cases."""
        precision = np.linalg.inv(self.covariance) / factor + np.diag(_PRIOR_SPREAD**-2)
        return self._replace(covariance=np.linalg.inv(precision))


def _terms(signals: Floats) -> Floats:
    return np.column_stack([np.ones(len(signals)), signals[:, :NEAREST]])


def _sigmoid(odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-odds.clip(-30, 30))))
