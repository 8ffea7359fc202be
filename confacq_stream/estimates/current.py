"""The accuracy of the model as it is now: the mean chance over recent samples, and its error."""

from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Mask
from confacq_stream.bias.estimates import Z
from confacq_stream.estimates.cases import PREDICTED, TRUTH, Fitted
from confacq_stream.estimates.chance import NEAREST, RIGHT, Chance
from confacq_stream.estimates.classes import Mistakes, Tally
from confacq_stream.estimates.estimates import WeightedSample, interval
from confacq_stream.estimates.scarcity import Scarcity

# Folds share their training rows, so their cases tell less than as many fresh ones would.
_OVERLAP = 2.0
# Four coefficients cannot fit the chances exactly. This is their error, in units of √(p (1 − p)).
_MISFIT = 0.025
_CLEAR_ERROR = 2.5  # in standard errors
_STRETCHES = (25, 50, 100, 200, 400)
_SURPRISING = 3.5  # in standard errors
_WORTH_TELLING = 0.06
_COLLAPSE, _COLLAPSE_CASES, _CLEAR_COLLAPSE = 0.3, 40, 3.8
_LATEST_LABELS, _CLEAR_CHANGE = (12, 18, 25, 35, 50, 70, 100), 4.0
_LEAST_SPREAD = 0.25  # or a few errors in a row would be news where most labels fit
_CURVE_STEPS = 50
SETTLED = 50  # labels since a change, from which on the chances can be gone by again
# How far accuracy moves from one stretch of a drifting stream to the next. This was the usual size
# on the four drifting sets of the benchmarks.
_SWINGS, _LATEST_CASES = 0.15, (30, 10)
# How far the odds of being right in one class or segment stray from the chances, as a logarithm.
_GROUPS_DIFFER, _NEWTON_STEPS = 1.0, 6
# How far a model's confusions, and its precisions, stray from those of the lesser models that made
# the cases. These too are logarithms of odds.
_CONFUSIONS_DIFFER, _MODELS_DIFFER = 0.5, 0.4
_FEWEST_IN_A_GROUP = 4  # as if so many cases were of each group


class Rows(NamedTuple):
    """Unlabelled rows that stand for the stream."""

    codes: Codes
    signals: Floats
    places: Indices  # among the rows that they were taken from

    def part(self, kept: Mask) -> "Rows":
        return Rows(self.codes[kept], self.signals[kept], self.places[kept])


def current_accuracy(
    fitted: Fitted,
    recent: Floats,
    scarcity: Scarcity,
    bought: tuple[Floats, WeightedSample] | None = None,
) -> dict[str, float]:
    """From the signals of `recent` samples.

    `bought` are the cases of a sample of the stream. The more there are, the more they count.
    """
    chance, cases, chances = fitted.chance, fitted.cases, fitted.chance.of(recent)
    mean = float(chances.mean())
    unseen_gain, its_variance = scarcity.correction(mean, cases)
    mean += unseen_gain
    variance = _OVERLAP * chance.variance_of_mean(recent) + chances.var() / len(chances)
    variance += _MISFIT**2 * mean * (1 - mean) + its_variance + cases**-2
    if bought is not None:
        checked, sample = bought
        error, noise = sample.error(checked[:, RIGHT], chance.of(checked))
        doubt = variance + max(0, error**2 - _CLEAR_ERROR**2 * noise)
        trust = doubt / (doubt + noise)
        mean, variance = mean + trust * error, max(variance, trust * noise)
    return interval(mean, variance, cases)


def unsettled(
    settled: dict[str, float] | None, fitted: Fitted, recent: Floats, latest: Floats
) -> dict[str, float]:
    """The accuracy soon after a change, when the stream may well go on changing.

    The chances are then too sure, and the `latest` purchases are harder than most samples, so the
    truth is looked for between them. As labels come, this gives way to the `settled` estimate.
    """
    mean, variance = float(fitted.chance.of(recent).mean()), 0.0
    if settled:
        mean, variance = settled["estimate"], ((settled["high"] - settled["low"]) / (2 * Z)) ** 2
    # The shorter stretch shows a sudden fall sooner.
    right = min((latest[-count:, RIGHT] for count in _LATEST_CASES), key=np.mean)
    hard, sway = (right.sum() + 1) / (len(right) + 2), min(1, SETTLED / max(fitted.cases, 1)) ** 2
    own = _SWINGS**2 + ((hard - mean) ** 2 / 2 + hard * (1 - hard) / len(right)) / 4
    return interval(mean + sway * (hard - mean) / 2, max(variance, sway * own), len(right))


def by_group(
    fitted: Fitted, signals: Floats, groups: Codes, of_cases: Codes, size: int
) -> tuple[Floats, Floats]:
    """The accuracy in each of `size` groups of rows, and its variance.

    It is the group's mean chance, with the odds moved as far as the group's own cases call for.
    `of_cases` has the group of each case behind the chances, or -1.
    """
    known = of_cases >= 0
    own, weights, right = of_cases[known], fitted.weights[known], fitted.behind[known, RIGHT]
    guessed, shifts = fitted.chance.of(fitted.behind[known]), np.zeros(size)
    for _ in range(_NEWTON_STEPS):
        moved = _moved(guessed, shifts[own])
        firmness = np.bincount(own, weights * moved * (1 - moved), size) + _GROUPS_DIFFER**-2
        pull = np.bincount(own, weights * (right - moved), size) - shifts / _GROUPS_DIFFER**2
        shifts += (pull / firmness).clip(-1, 1)
    chances = _moved(fitted.chance.of(signals), shifts[groups])
    rows = np.maximum(np.bincount(groups, None, size), 1)
    means = np.bincount(groups, chances, size) / rows
    slopes = np.bincount(groups, chances * (1 - chances), size) / rows
    between_rows = ((means * (1 - means) - slopes).clip(0) + 0.25 / rows) / rows
    variances = slopes**2 / firmness + between_rows + _MISFIT**2 * means * (1 - means)
    variances += fitted.chance.variances_of_means(signals, groups, size) * _OVERLAP
    # Chances near 1 claim more than so few cases can show.
    variances += (np.bincount(own, weights, size) + _FEWEST_IN_A_GROUP) ** -2.0
    is_seen = np.bincount(groups, None, size) > 0
    return np.where(is_seen, means, 0.5), np.where(is_seen, variances, 0.25)


def tally(fitted: Fitted, rows: Rows, classes: int) -> Tally:
    predicted, truth = fitted.behind[:, [PREDICTED, TRUTH]].astype(np.int32).T
    precision, variance = by_group(fitted, rows.signals, rows.codes, predicted, classes)
    if not fitted.of_this_model:
        variance += (_MODELS_DIFFER * precision * (1 - precision)) ** 2
    wrong = (predicted != truth) & (predicted >= 0) & (truth >= 0) & (truth < classes)
    weights = fitted.weights[wrong] + 1e-9
    shares = np.bincount(rows.codes, None, classes) / len(rows.codes)
    mistakes = Mistakes(predicted[wrong], truth[wrong], weights, weights / _OVERLAP)
    return Tally.of(shares, len(rows.codes), precision, variance, mistakes, _CONFUSIONS_DIFFER)


def _moved(chances: Floats, shifts: Floats) -> Floats:
    return np.asarray(chances / (chances + (1 - chances) * np.exp(-shifts)))


def accuracy_by_share(chances: Floats, overall: float) -> Floats:
    """The accuracy of the surest fiftieth of the rows, of the surest two, and so on up to all."""
    errors = np.cumsum(np.sort(1 - chances)) / np.arange(1, len(chances) + 1)
    places = np.ceil(np.arange(1, _CURVE_STEPS + 1) * len(chances) / _CURVE_STEPS).astype(int) - 1
    return np.asarray(1 - errors[places] * (1 - overall) / errors[-1]).clip(0, 1)


def is_surprising(chance: Chance, cases: Floats) -> bool:
    """Whether the latest cases are right far more or less often than their chances allow."""
    chances = chance.of(cases)
    errors, variances = cases[:, RIGHT] - chances, chances * (1 - chances)
    return any(
        abs(errors[-count:].mean()) > _WORTH_TELLING
        and errors[-count:].sum() ** 2 > _SURPRISING**2 * (variances[-count:].sum() + 1)
        for count in (*_STRETCHES, len(cases))
        if _STRETCHES[0] <= count <= len(cases)
    )


def has_collapsed(chance: Chance, cases: Floats) -> bool:
    """Whether the last few cases are mostly wrong, although their chances were high."""
    latest = cases[::-1][:_COLLAPSE_CASES]
    chances = chance.of(latest)
    lost, variances = np.cumsum(chances - latest[:, RIGHT]), np.cumsum(chances * (1 - chances))
    large = lost > _COLLAPSE * np.arange(1, len(latest) + 1)
    return bool((large & (lost**2 > _CLEAR_COLLAPSE**2 * (variances + 1))).any())


def has_changed_meaning(strangeness: Floats) -> bool:
    """Whether the labels that least fit their neighbours crowd among the latest, by a rank test.

    Purchases are hard cases, which are often wrong anyway, so a changed concept shows here well
    before it shows in their accuracy.
    """
    count = len(strangeness)
    scores = (np.sort(strangeness).searchsorted(strangeness) / max(count, 1)) ** 4
    return any(
        (scores[-size:] - scores.mean()).sum()
        > _CLEAR_CHANGE * max(scores.std(), _LEAST_SPREAD) * (size * (1 - size / count)) ** 0.5
        for size in _LATEST_LABELS
        if 2 * size <= count
    )


def is_foreign(rows: Floats, cases: Floats) -> bool:
    """Whether rows lie so much farther from the labels than the cases did that those say little."""
    if len(rows) < 100 or len(cases) < 50:
        return False
    return bool((rows[:, NEAREST] > np.quantile(cases[:, NEAREST], 0.9)).mean() > 0.3)
