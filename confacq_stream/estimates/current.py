"""The accuracy of the model as it is now: the mean chance over recent samples, and its error."""

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream.estimates.cases import Fitted
from confacq_stream.estimates.chance import NEAREST, RIGHT, Chance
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


def current_accuracy(
    fitted: Fitted,
    recent: Floats,
    scarcity: Scarcity,
    bought: tuple[Floats, WeightedSample] | None = None,
) -> dict[str, float]:
    """From the signals of `recent` samples.

    `bought` are the cases of a sample of the stream. The more there are, the more they count.
    """
    (chance, cases), chances = fitted, fitted.chance.of(recent)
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
