"""Rows that no policy could buy, on which `compare` and `calibrate` judge what was bought."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from confacq_stream._arrays import Floats, Indices, Values
from confacq_stream.books.settings import Settings
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.tables.reading import Batch
from confacq_stream.geometry.evaluation import radii, radius_cap
from confacq_stream.learning.classifier import Classifier

_MOST_HELD_OUT = 5000
# Buying at random is tried with these multiples of the budget.
_MULTIPLES = (0.5, 1, 1.5, 2, 3, 5, 8)

# How many rows of each true class were given each predicted one.
Confusion = Counter[tuple[str, str]]


class HeldOut(NamedTuple):
    rows: Batch
    places: Indices

    def between(self, start: int, stop: int) -> "HeldOut":
        return HeldOut(self.rows, self.places[slice(*np.searchsorted(self.places, [start, stop]))])

    def confidences(self, model: Classifier, train: Values, *bought: Values) -> Floats:
        points, values = model.space.points, self.rows.values[self.places]
        joined, cap = np.vstack([train, *bought]), radius_cap(points(train))
        codes, joined_codes = model.predict(values), model.predict(joined)
        same, other = radii(points(values), codes, points(joined), joined_codes, cap)
        return (other - same) / 2

    def confusion(self, model: Classifier) -> Confusion:
        """Of the rows that have a label."""
        codes = model.predict(self.rows.values[self.places]).tolist()
        truths = true_classes(self.rows, self.places, model)
        pairs = zip(truths, map(model.name, codes), strict=True)
        return Counter((truth, predicted) for truth, predicted in pairs if truth is not None)


def split(rows: Batch, count: int, seed: int) -> tuple[Indices, HeldOut]:
    """The places of the first `count` rows that are left to buy from, and the others."""
    held = np.random.default_rng(seed).choice(count, min(_MOST_HELD_OUT, count // 4), replace=False)
    return np.delete(np.arange(count), held), HeldOut(rows, np.sort(held))


def true_classes(rows: Batch, places: Iterable[int], model: Classifier) -> list[str | None]:
    """Labels, under the model's spelling of their class."""
    labels = [rows.label(int(place)) for place in places]
    names = {label: label for label in labels}
    for label in names:
        with suppress(RefusedLabel):
            names[label] = model.resolve(label)
    return [names[label] for label in labels]


class Outcome(NamedTuple):
    """How one run left the classifier, and the classes of the labels that it bought."""

    confusion: Confusion
    found: Sequence[str | None] = ()

    @property
    def accuracy(self) -> float | None:
        right = sum(count for (truth, given), count in self.confusion.items() if truth == given)
        return right / self.confusion.total() if self.confusion else None

    @property
    def macro_f1(self) -> float | None:
        """Over the classes that the held-out rows have."""
        actual, predicted = self._totals(0), self._totals(1)
        scores = [2 * self.confusion[c, c] / (rows + predicted[c]) for c, rows in actual.items()]
        return fmean(scores) if scores else None

    @property
    def recalls(self) -> dict[str, float]:
        return {name: self.confusion[name, name] / rows for name, rows in self._totals(0).items()}

    def _totals(self, side: int) -> Counter[str]:
        return Counter(pair[side] for pair in self.confusion.elements())


# For one seed: the outcome of buying at random, by the number bought. It starts at none.
Curve = Mapping[int, Outcome]


def is_frozen(settings: Settings, model: Classifier) -> bool:
    every = settings.refit_every
    return not model.can_refit or (model.prefitted and model.ready if every is None else not every)


def random_budgets(budget: int, most: int) -> list[int]:
    return sorted({min(most, max(1, round(budget * times))) for times in _MULTIPLES})


def starting_figures(curves: Sequence[Curve]) -> dict[str, Any]:
    starts = [curve[0] for curve in curves]
    sizes = [start._totals(0) for start in starts]
    classes = _by_class(starts, rows=sizes)
    return {
        "accuracy": spread(start.accuracy for start in starts),
        "macro_f1": spread(start.macro_f1 for start in starts),
        "classes": classes,
    }


def figures(outcomes: Sequence[Outcome], curves: Sequence[Curve], known: int) -> dict[str, Any]:
    """What a way of buying did over the seeds, which started with `known` labels."""

    def gain(name: str) -> dict[str, Any] | None:
        pairs = zip(outcomes, curves, strict=True)
        ends = [(getattr(outcome, name), getattr(curve[0], name)) for outcome, curve in pairs]
        return spread(after - before for after, before in ends if after is not None)

    return {
        "accuracy_gain": gain("accuracy"),
        "macro_f1_gain": gain("macro_f1"),
        "random_labels": _random_labels(outcomes, curves, known),
        "classes": _by_class(outcomes, found=[Counter(outcome.found) for outcome in outcomes]),
    }


def _by_class(outcomes: Sequence[Outcome], **counted: Sequence[Counter[Any]]) -> dict[str, Any]:
    ((title, counts),) = counted.items()
    recalls = [outcome.recalls for outcome in outcomes]
    names: set[Any] = set().union(*recalls, *counts) - {None}
    return {
        name: {
            "recall": spread(each.get(name) for each in recalls),
            title: spread(each[name] for each in counts),
        }
        for name in sorted(names)
    }


def _random_labels(
    outcomes: Sequence[Outcome], curves: Sequence[Curve], known: int
) -> dict[str, Any] | None:
    """How many random labels reach the mean accuracy, and a standard deviation either side.

    Figures stop at `most`, the most that were tried. None if those did not raise accuracy.
    """
    judged = [pair for pair in zip(outcomes, curves, strict=True) if pair[0].confusion]
    if not judged or min(len(curve) for _, curve in judged) < 2:
        return None
    sizes = np.mean([[len(at.found) for at in curve.values()] for _, curve in judged], axis=0)
    reached = np.array([[at.accuracy for at in curve.values()] for _, curve in judged])
    levels = isotonic_regression(reached.mean(axis=0)).x
    if levels[-1] <= levels[0]:
        return None
    # Easy or hard held-out rows move all of a seed's runs alike, so that part is taken out.
    luck = reached[:, 1:].mean(axis=1) - reached[:, 1:].mean()
    accuracies = np.array([outcome.accuracy for outcome, _ in judged]) - luck
    # Accuracy is nearly linear in the logarithm of the labels. Interpolating in the labels
    # themselves would overstate how many are needed.
    offset = max(1, known)
    logs = np.log(sizes + offset)

    def needed(accuracy: float) -> int:
        first = int(np.clip(np.searchsorted(levels, accuracy), 1, len(levels) - 1))
        ends = slice(first - 1, first + 1)
        if accuracy <= levels[0]:
            return 0
        return round(float(np.exp(np.interp(accuracy, levels[ends], logs[ends]))) - offset)

    mean, sd = accuracies.mean(), accuracies.std(ddof=1) if len(judged) > 1 else None
    return {
        "estimate": needed(mean),
        "low": None if sd is None else needed(mean - sd),
        "high": None if sd is None else needed(mean + sd),
        "most": round(sizes[-1]),
    }


def spread(runs: Iterable[float | None]) -> dict[str, Any] | None:
    """The mean and standard deviation of a figure over the seeds that have it."""
    values = [value for value in runs if value is not None]
    deviation = stdev(values) if len(values) > 1 else None
    return {"mean": fmean(values), "sd": deviation, "runs": values} if values else None
