"""The estimates of `status`, from the purchases and from what the engine has assessed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from confacq_stream.bias.estimates import stream_estimates
from confacq_stream.bias.weights import effective_sample_size
from confacq_stream.estimates.classes import Mistakes, Tally, findings, no_findings
from confacq_stream.estimates.estimates import Totals, WeightedSample

COLUMNS = ("probability", "explore_chance", "probability_correct", "predicted", "label")
PROMISED = 0.95  # the accuracy at which the share that can go unchecked is given
_HANDFUL = 10
_WIDEST = 0.3

Columns = Mapping[str, Sequence[Any]]
Estimate = dict[str, Any]

_NOT_ASSESSED = "it is judged from the next time that the run is resumed"


def summarise(status: Mapping[str, Any], bought: Columns, explored: bool) -> dict[str, Any]:
    """`status` is the engine's, and `bought` has the `COLUMNS` of every purchase."""
    assessed = status.get("assessment") or {}
    plain = (bought[name] for name in ("probability", "predicted", "label"))
    found = stream_estimates(*plain, explored=explored, closed=status["closed"])
    if assessed.get("unpaired"):
        found["accuracy"], assessed = None, {**assessed, "periods": [], "test": None}
    if found["accuracy"] and (stream := assessed.get("stream")):
        totals = Totals(*stream["totals"])
        found["accuracy"] = accuracy_of(bought, totals)
        found["class_shares"] = _class_shares(bought, totals, stream["by_class"])
    for estimate in filter(None, [found["accuracy"], *found["class_shares"].values()]):
        estimate["rough"] = is_rough(estimate, found["effective_sample_size"])
    current, curve = assessed.get("current_accuracy"), assessed.get("by_share")
    return (
        found
        | by_class(assessed, bought)
        | {
            "current_accuracy": current and current | {"rough": is_rough(current)},
            "cannot_tell": assessed.get("cannot_tell", _NOT_ASSESSED),
            "accuracy_by_share": curve,
            "unchecked": curve and sum(accuracy >= PROMISED for accuracy in curve) / len(curve),
            # A run that was stored before rows were left out has no counts of them.
            "test": (test := assessed.get("test")) and {"learnt": 0, "copies": 0} | test,
            "periods": _periods(assessed.get("periods", []), bought),
        }
    )


def by_class(assessed: Mapping[str, Any], bought: Columns) -> dict[str, Any]:
    """An audit's figures are of the whole stream. Any other run's are of the model as it is now."""
    costs = assessed.get("costs", {})
    if assessed.get("audited") and not assessed["unpaired"]:
        return as_it_ran(bought, costs, assessed["stream"])
    if not (assessed.get("tally") and assessed["current_accuracy"]):
        return no_findings()
    tally = Tally.from_plain(assessed["tally"]).levelled(assessed["current_accuracy"])
    return findings(tally, list(assessed["tally"]), costs)


def as_it_ran(
    bought: Columns, costs: Mapping[str, float], stream: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The findings by class from weighted purchases, sharpened by the stream's sums if given."""
    if not any(map(all, zip(bought["label"], bought["predicted"], strict=True))):
        return no_findings()
    sample, chances, predicted, labels = _answered(bought)
    totals = Totals(*stream["totals"]) if stream else Totals()
    # A run that an earlier release began has no counts for its first part.
    rows = stream["rows"] if stream and sum(stream["rows"].values()) > 0.999 * totals.weight else {}
    names = sorted({*predicted, *labels, *rows} - {""})
    codes, truths = (np.searchsorted(np.array(names, object), each) for each in (predicted, labels))
    codes[predicted == ""] = -1
    precision, variance = np.zeros(len(names)), np.full(len(names), 0.25)
    for code, name in enumerate(names):
        mean = stream["by_class"].get(name, 0) / rows[name] if stream and name in rows else None
        precision[code] = mean or 0
        if (own := codes == code).any():
            weights = sample.weights[own]
            guesses = chances[own]
            if mean is None:
                guesses = np.full(len(weights), mean := weights @ guesses / weights.sum())
            # A class that is bought more often than others has no purchase as heavy as theirs.
            heaviest = min(sample.heaviest, 2 * weights.max())
            error, variance[code] = WeightedSample(weights, heaviest).error(
                truths[own] == code, guesses
            )
            precision[code] = min(max(mean + error, 0), 1)
    if rows:
        shares, size = (
            np.array([rows.get(name, 0) for name in names]),
            totals.weight**2 / (totals.spread + totals.weight),
        )
    else:
        shares = np.bincount(codes[codes >= 0], sample.weights[codes >= 0], len(names))
        size = effective_sample_size(sample.weights)
    wrong = (codes != truths) & (codes >= 0)
    mistakes = Mistakes(codes[wrong], truths[wrong], sample.weights[wrong], np.ones(wrong.sum()))
    return findings(
        Tally.of(shares / shares.sum(), size, precision, variance, mistakes), names, costs
    )


def is_rough(estimate: Estimate, labels: float = np.inf) -> bool:
    """Whether it rests on so little that only its interval should be shown."""
    return bool(labels < _HANDFUL or estimate["high"] - estimate["low"] > _WIDEST)


def accuracy_of(bought: Columns, stream: Totals) -> Estimate | None:
    if not stream.weight or all(label is None for label in bought["label"]):
        return None
    sample, chances, predicted, labels = _answered(bought)
    found = sample.accuracy(predicted == labels, chances, stream)
    return found | {"rough": is_rough(found, len(labels))}


def _answered(bought: Columns) -> tuple[WeightedSample, Any, Any, Any]:
    answered = np.array([label is not None for label in bought["label"]])
    chances = np.array([chance or 0.0 for chance in bought["probability_correct"]])
    predicted, labels = (np.array(bought[name], object) for name in ("predicted", "label"))
    sample = WeightedSample.of(bought["probability"], bought["explore_chance"], answered)
    return sample, chances[answered], predicted[answered], labels[answered]


def _class_shares(
    bought: Columns, stream: Totals, by_class: Mapping[str, float]
) -> dict[str, Estimate]:
    """Guess that a row is of its predicted class by its chance, and otherwise like the stream."""
    sample, chances, predicted, labels = _answered(bought)
    shares = {}
    for name in sorted({*labels, *by_class}):
        mean = by_class.get(name, 0) / (stream.chance or 1)
        guesses = chances * (predicted == name) + (1 - chances) * mean
        shares[name] = sample.share(labels == name, guesses, mean, stream.variance(mean - mean**2))
    return shares


def _periods(periods: list[list[float]], bought: Columns) -> list[dict[str, Any]]:
    """Each has its start, its first purchase's number and its `Totals`."""
    spans = pairwise([*(int(period[1]) for period in periods), len(bought["label"])])
    found = []
    for (start, _, *totals), span in zip(periods, spans, strict=True):
        own = {name: column[slice(*span)] for name, column in bought.items()}
        labelled = sum(label is not None for label in own["label"])
        accuracy = accuracy_of(own, Totals(*totals))
        found.append({"start": start, "labelled": labelled, "accuracy": accuracy})
    return found
