"""What purchases say of the predictions as they were made, once each is weighted by its chance."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Mask
from confacq_stream.bias.estimates import stream_estimates
from confacq_stream.bias.weights import effective_sample_size
from confacq_stream.estimates.classes import Mistakes, Tally, findings, no_findings
from confacq_stream.estimates.estimates import Totals, WeightedSample

COLUMNS = ("probability", "explore_chance", "probability_correct", "predicted", "label", "sample")
_HANDFUL = 10
_WIDEST = 0.3
_CONFUSIONS = 3

Columns = Mapping[str, Sequence[Any]]
Estimate = dict[str, Any]


def is_rough(estimate: Estimate, labels: float = np.inf) -> bool:
    """Whether it rests on so little that its interval says more than its figure."""
    return bool(labels < _HANDFUL or estimate["high"] - estimate["low"] > _WIDEST)


def part_of(bought: Columns, kept: Mask) -> Columns:
    return {name: np.array(column, object)[kept].tolist() for name, column in bought.items()}


def accuracy_of(bought: Columns, stream: Totals) -> Estimate | None:
    if not stream.weight or all(label is None for label in bought["label"]):
        return None
    sample, chances, predicted, labels = _answered(bought)
    found = sample.accuracy(predicted == labels, chances, stream)
    return found | {"rough": is_rough(found, len(labels))}


def by_weights_alone(bought: Columns) -> dict[str, Any]:
    """For a part of the stream of which only the purchases are known."""
    found = stream_estimates(*(bought[name] for name in ("probability", "predicted", "label")))
    if accuracy := found["accuracy"]:
        accuracy["rough"] = is_rough(accuracy, found["effective_sample_size"])
    return {"labelled": found["labelled"], "accuracy": accuracy}


def confusions(bought: Columns) -> list[dict[str, Any]]:
    """The commonest mistakes, each with its share of all the predictions."""
    weights: dict[tuple[str, str], float] = defaultdict(float)
    rows = zip(bought["label"], bought["predicted"], bought["probability"], strict=True)
    for label, predicted, probability in rows:
        if label and predicted:
            weights[label, predicted] += 1 / probability
    wrong = sorted((pair for pair in weights if pair[0] != pair[1]), key=lambda p: -weights[p])
    return [
        {"label": pair[0], "predicted": pair[1], "share": weights[pair] / sum(weights.values())}
        for pair in wrong[:_CONFUSIONS]
    ]


def class_shares(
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


def by_class(
    bought: Columns, costs: Mapping[str, float], stream: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The `findings` of each class, which the sums over the `stream` sharpen if they are given."""
    if not any(map(all, zip(bought["label"], bought["predicted"], strict=True))):
        return no_findings()
    sample, chances, predicted, labels = _answered(bought)
    rows, sums, size = {}, {}, effective_sample_size(sample.weights)
    # A run that an earlier release began has no counts of rows for its first part.
    totals = Totals(*stream["totals"]) if stream else Totals()
    if stream and sum(stream["rows"].values()) > 0.999 * totals.weight:
        rows, sums = stream["rows"], stream["by_class"]
        size = totals.weight**2 / (totals.spread + totals.weight)
    names = sorted({*predicted, *labels, *rows} - {""})
    codes, truths = (np.array(names, object).searchsorted(each) for each in (predicted, labels))
    codes[predicted == ""] = -1
    shares, precision, variance = np.zeros((3, len(names)))
    for code, name in enumerate(names):
        own = codes == code
        shares[code] = rows.get(name) or sample.weights[own].sum()
        mean = sums.get(name, 0) / rows[name] if name in rows else None
        precision[code], variance[code] = _precision(sample, own, truths == code, chances, mean)
    wrong = (codes != truths) & (codes >= 0)
    mistakes = Mistakes(codes[wrong], truths[wrong], sample.weights[wrong], np.ones(wrong.sum()))
    tally = Tally.of(shares / shares.sum(), size, precision, variance, mistakes)
    return findings(tally, names, costs)


def _precision(
    sample: WeightedSample, own: Mask, right: Mask, chances: Floats, mean: float | None
) -> tuple[float, float]:
    """With its variance. `mean` is the stream's mean chance for the class, if that is known."""
    if not own.any():
        return mean or 0.0, 0.25
    weights, guesses = sample.weights[own], chances[own]
    if mean is None:
        guesses = np.full(len(weights), mean := float(weights @ guesses / weights.sum()))
    # A class that is bought more often than the others has no purchase as heavy as theirs.
    heaviest = min(sample.heaviest, 2 * weights.max())
    error, variance = WeightedSample(weights, heaviest).error(right[own], guesses)
    return min(max(mean + error, 0), 1), variance


def _answered(bought: Columns) -> tuple[WeightedSample, Any, Any, Any]:
    answered = np.array([label is not None for label in bought["label"]])
    chances = np.array([chance or 0.0 for chance in bought["probability_correct"]])
    predicted, labels = (np.array(bought[name], object) for name in ("predicted", "label"))
    sample = WeightedSample.of(bought["probability"], bought["explore_chance"], answered)
    return sample, chances[answered], predicted[answered], labels[answered]
