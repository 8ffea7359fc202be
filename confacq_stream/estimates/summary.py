"""The estimates of `status`, from the purchases and from what the engine has assessed."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from confacq_stream.bias.estimates import stream_estimates
from confacq_stream.estimates import weighted
from confacq_stream.estimates.classes import Tally, findings, no_findings
from confacq_stream.estimates.estimates import Totals
from confacq_stream.estimates.forecast import next_round
from confacq_stream.estimates.weighted import COLUMNS as COLUMNS
from confacq_stream.estimates.weighted import Columns, accuracy_of
from confacq_stream.estimates.weighted import is_rough as is_rough

_FEWEST_IN_A_PERIOD = 5
PROMISED = 0.95  # the accuracy at which the share that can go unchecked is given

_NOT_ASSESSED = "it is judged from the next time that the run is resumed"


def summarise(
    status: Mapping[str, Any], bought: Columns, explored: bool, round_size: int = 0
) -> dict[str, Any]:
    """`status` is the engine's, and `bought` has the `COLUMNS` of every purchase.

    The forecast is for `round_size` more labels, or else for another budget.
    """
    assessed = status.get("assessment") or {}
    plain = (bought[name] for name in ("probability", "predicted", "label"))
    found = stream_estimates(*plain, explored=explored, closed=status["closed"])
    if assessed.get("unpaired"):
        found["accuracy"], assessed = None, {**assessed, "periods": [], "test": None}
    if found["accuracy"] and (stream := assessed.get("stream")):
        totals = Totals(*stream["totals"])
        found["accuracy"] = accuracy_of(bought, totals)
        found["class_shares"] = weighted.class_shares(bought, totals, stream["by_class"])
    for estimate in filter(None, [found["accuracy"], *found["class_shares"].values()]):
        estimate["rough"] = is_rough(estimate, found["effective_sample_size"])
    current, curve = assessed.get("current_accuracy"), assessed.get("by_share")
    found |= by_class(assessed, bought)
    return found | {
        "current_accuracy": current and current | {"rough": is_rough(current)},
        "cannot_tell": assessed.get("cannot_tell", _NOT_ASSESSED),
        "classes_of": "stream" if assessed.get("audited") else "now",
        "next_round": forecast(found, assessed, round_size or status["budget"]),
        "unsettled": assessed.get("unsettled"),
        "accuracy_by_share": curve,
        "unchecked": curve and sum(accuracy >= PROMISED for accuracy in curve) / len(curve),
        # A run that was stored before rows were left out has no counts of them.
        "test": (test := assessed.get("test")) and {"learnt": 0, "copies": 0} | test,
        "periods": _periods(assessed.get("periods", []), bought),
    }


def by_class(assessed: Mapping[str, Any], bought: Columns) -> dict[str, Any]:
    """An audit's figures are of the whole stream. Any other run's are of the model as it is now."""
    costs = assessed.get("costs", {})
    if assessed.get("audited") and not assessed["unpaired"]:
        return weighted.by_class(bought, costs, assessed["stream"])
    if not (assessed.get("tally") and assessed["current_accuracy"]):
        return no_findings()
    tally = Tally.from_plain(assessed["tally"]).levelled(assessed["current_accuracy"])
    return findings(tally, list(assessed["tally"]), costs)


def forecast(
    found: Mapping[str, Any], assessed: Mapping[str, Any], labels: int
) -> dict[str, Any] | None:
    if not found["baseline"] or not assessed["current_accuracy"]:
        return None
    losses, classes = assessed.get("losses", ()), len(found["classes"])
    if cost := found["cost"]:
        always = cost["baseline"]["estimate"]
        return next_round(losses, labels, always, classes, unit=always)
    return next_round(losses, labels, 1 - found["baseline"]["estimate"], classes)


def _periods(periods: list[list[float]], bought: Columns) -> list[dict[str, Any]]:
    """Each has its start, its first purchase's number and its `Totals`."""
    spans = pairwise([*(int(period[1]) for period in periods), len(bought["label"])])
    found = []
    for (start, _, *totals), span in zip(periods, spans, strict=True):
        own = {name: column[slice(*span)] for name, column in bought.items()}
        labelled = sum(label is not None for label in own["label"])
        accuracy = accuracy_of(own, Totals(*totals))
        if accuracy:  # Twenty labels give a wide interval, and still a figure worth seeing.
            accuracy["rough"] = labelled < _FEWEST_IN_A_PERIOD
        found.append({"start": start, "labelled": labelled, "accuracy": accuracy})
    return found
