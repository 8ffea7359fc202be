"""Precision and recall for each class, the expected cost, and what a constant answer would score.

All follow from three things: how often each class is predicted, how often that prediction is right,
and which classes the wrong ones really were.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats
from confacq_stream.bias.estimates import Z

_UNSEEN_MISTAKES = 1.0  # of each predicted class, so that a confusion never seen is still possible
_DRAWS, _MOST_CELLS = 2000, 4_000_000  # With thousands of classes there are fewer draws.
_NEAR_AN_END = 0.03  # as a share of an interval's width
_LEAST_DOUBT = 0.5  # the share of its own width that an interval keeps when it is levelled
_TINY = 1e-12


class Mistakes(NamedTuple):
    predicted: Codes
    truth: Codes
    weights: Floats  # how much of the stream each stands for, in any unit
    counts: Floats  # how much evidence each is: 1, or less for an older model's


class Tally(NamedTuple):
    """One figure for each class. Shares are of all the rows."""

    predicted: Floats  # the share that is given this class
    predicted_variance: Floats
    precision: Floats
    precision_variance: Floats
    missed: Floats  # the share that is of this class, and is given another
    missed_variance: Floats

    @classmethod
    def of(
        cls,
        predicted: Floats,
        rows: float,
        precision: Floats,
        variance: Floats,
        mistakes: Mistakes,
        unlike: float = 0.0,
    ) -> Self:
        """`predicted` was counted on so many `rows`. `mistakes` may be `unlike` the true ones."""
        size = len(predicted)
        sums, squares, counts = (
            np.bincount(mistakes.predicted, each, size)
            for each in (mistakes.weights, mistakes.weights**2 / mistakes.counts, mistakes.counts)
        )
        worth = np.minimum(sums**2 / (squares + _TINY), counts)[:, None]  # in fair mistakes
        spread = predicted * (1 - predicted) / rows
        wrong = predicted * (1 - precision)
        wrong_variance = predicted**2 * variance + (1 - precision) ** 2 * spread
        given, (missed, missed_variance) = np.flatnonzero(predicted), np.zeros((2, size))
        # A few predicted classes at a time, as a table of every pair can take gigabytes.
        for some in np.array_split(given, len(given) * size // _MOST_CELLS + 1):
            own, seen = np.isin(mistakes.predicted, some), np.zeros((len(some), size))
            said, truth = mistakes.predicted[own], mistakes.truth[own]
            np.add.at(seen, (some.searchsorted(said), truth), mistakes.weights[own] / sums[said])
            unseen = (predicted + 1 / size) * (some[:, None] != np.arange(size))
            unseen /= unseen.sum(axis=1, keepdims=True) + _TINY
            # What the wrong predictions of a class really were has a Dirichlet distribution.
            known = worth[some] + _UNSEEN_MISTAKES
            really = (worth[some] * seen + _UNSEEN_MISTAKES * unseen) / known
            doubt = really * (1 - really) / (known + 1) + (unlike * really * (1 - really)) ** 2
            missed += wrong[some] @ really
            missed_variance += wrong[some] ** 2 @ doubt + wrong_variance[some] @ (really**2 + doubt)
        spread += rows**-2  # A class that was never predicted on these rows may be on others.
        return cls(predicted, spread, precision, variance, missed, missed_variance)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Sequence[float]]) -> Self:
        return cls(*np.array(list(plain.values())).T)

    def to_plain(self, names: Sequence[str]) -> dict[str, list[float]]:
        return dict(zip(names, np.array(self).T.tolist(), strict=True))

    def levelled(self, accuracy: Mapping[str, float]) -> Self:
        """With its errors scaled to an overall `accuracy`, and no surer of them than that is."""
        scale = (1 - accuracy["estimate"]) / (self.missed.sum() + _TINY)
        reach = (accuracy["high"] - accuracy["low"]) / (2 * Z * (1 - accuracy["estimate"] + 1e-3))
        # A class that is often wrong cannot become many times more so.
        wrong, missed = (1 - self.precision) * scale, self.missed * scale
        wrong = np.minimum(wrong, 1 - self.precision / max(scale, 1))
        # A check that finds few mistakes, or none, does not show that no class is ever missed.
        doubt = self.missed_variance * max(scale, _LEAST_DOUBT) ** 2
        return self._replace(
            precision=1 - wrong,
            precision_variance=np.maximum(
                self.precision_variance, (reach * np.minimum(wrong, 0.5)) ** 2
            ),
            missed=missed,
            missed_variance=np.maximum(doubt, (reach * missed) ** 2),
        )

    def loss(self, accuracy: Mapping[str, float], costs: Floats) -> list[float]:
        """The expected cost and a quick interval. With `costs` of 1, it is the error rate."""
        if (costs == 1).all():
            return [1 - accuracy[key] for key in ("estimate", "high", "low")]
        tally = self.levelled(accuracy)
        cost = float(costs @ tally.missed)
        reach = Z * float(costs**2 @ tally.missed_variance) ** 0.5
        return [cost, cost - reach, cost + reach]


def no_findings() -> dict[str, Any]:
    return {"classes": {}, "baseline": None, "cost": None}


def findings(tally: Tally, names: Sequence[str], costs: Mapping[str, float]) -> dict[str, Any]:
    """`classes`, `baseline` and `cost`, as `estimates` has them. A class not in `costs` costs 1."""
    rng, found = np.random.default_rng(0), tally.predicted * tally.precision
    precisions = _shares(rng, tally.precision, tally.precision_variance)
    hits = precisions * _amounts(rng, tally.predicted, tally.predicted_variance)
    misses = _amounts(rng, tally.missed, tally.missed_variance)
    shares, all_of = found + tally.missed, hits + misses + _TINY
    figures = {
        "precision": _spanned(tally.precision, precisions),
        "recall": _spanned(found / (shares + _TINY), hits / all_of),
        "share": _spanned(shares, np.minimum(all_of, 1)),
    }
    classes: dict[str, dict[str, Any]] = {
        name: {key: figures[key][at] for key in figures} for at, name in enumerate(names)
    }
    for at, own in enumerate(classes.values()):
        own |= {"predicted": float(tally.predicted[at]), "cost": costs.get(names[at], 1.0)}
        if not own["predicted"]:  # It is undefined, and scikit-learn too calls that 0.
            own["precision"] = {"estimate": 0.0, "low": 0.0, "high": 1.0}

    def constant(prices: Floats) -> tuple[int, dict[str, Any]]:
        """The best class to answer always, and whether the model surely does better."""
        best = int((prices * shares).argmax())
        saved, lost = np.delete(hits * prices, best, 1).sum(axis=1), misses[:, best] * prices[best]
        # The two rise and fall against each other, so each is taken at its worst.
        beaten = bool(np.quantile(saved, 0.05) > np.quantile(lost, 0.95))
        return best, {"class": names[best], "beaten": beaten}

    commonest, verdict = constant(np.ones(len(names)))
    result = {"classes": classes, "baseline": figures["share"][commonest] | verdict, "cost": None}
    if costs:
        prices = np.array([costs.get(name, 1.0) for name in names])
        best, verdict = constant(prices)
        [cost] = _spanned(np.array([prices @ tally.missed]), (misses @ prices)[:, None])
        always = float(np.delete(prices * shares, best).sum())
        result["cost"] = cost | {"baseline": {"estimate": always} | verdict}
    return result


def _shares(rng: np.random.Generator, means: Floats, variances: Floats) -> Floats:
    """Draws from Jeffreys' distribution, for as many fair labels as would give these variances."""
    labels = np.maximum(means * (1 - means), np.sqrt(variances)) / (variances + _TINY)
    return rng.beta(labels * means + 0.5, labels * (1 - means) + 0.5, _shape(means))


def _amounts(rng: np.random.Generator, means: Floats, variances: Floats) -> Floats:
    """The same for an amount that may be near 0: it is counted in units of one label's worth."""
    unit = variances / (np.maximum(means, np.sqrt(variances)) + _TINY) + _TINY
    return rng.gamma(means / unit + 0.5, unit, _shape(means))


def _shape(means: Floats) -> tuple[int, int]:
    return min(_DRAWS, _MOST_CELLS // len(means)), len(means)


def _spanned(estimates: Floats, draws: Floats) -> list[dict[str, float]]:
    lows, highs = np.quantile(draws, [0.025, 0.975], axis=0)
    # Draws never quite reach 0 or 1, though a class may well be always missed, or never.
    near = _NEAR_AN_END * (highs - lows)
    lows = np.where(lows < near, 0, lows)
    highs = np.where(abs(1 - highs) < near, np.maximum(highs, 1), highs)
    ends = zip(estimates, np.minimum(lows, estimates), np.maximum(highs, estimates), strict=True)
    return [dict(zip(("estimate", "low", "high"), map(float, row), strict=True)) for row in ends]
