"""Findings in words, for `status` and the report. No figure has more digits than it has earned."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from math import ceil, floor
from typing import Any

from confacq_stream._text import listed, shown

TOO_SCARCE = "most classes have only one or two labels, and it takes more to test the model"

_TENTHS_UNDER, _SAYS_NOTHING = 0.03, 0.85  # widths of an interval
_A_REAL_LEAD, _NO_LEAD = 0.8, 0.9  # a model's loss, as a share of a constant answer's


def point(estimate: Mapping[str, Any]) -> str:
    if estimate.get("rough"):
        return f"about {estimate['estimate']:.0%}"
    text = f"{estimate['estimate']:.{_digits(estimate)}%}"
    return {"100%": "over 99%", "100.0%": "over 99.9%"}.get(text, text)


def span(estimate: Mapping[str, Any]) -> str:
    digits = _digits(estimate)
    steps = 100 * 10**digits
    low, high = floor(estimate["low"] * steps), ceil(estimate["high"] * steps)
    return f"{low / steps:.{digits}%} to {high / steps:.{digits}%}"


def in_full(estimate: Mapping[str, Any]) -> str:
    if estimate.get("rough"):
        return f"{point(estimate)}, but anywhere from {span(estimate)}"
    return f"{point(estimate)} (95% interval {span(estimate)})"


def brief(estimate: Mapping[str, Any] | None) -> str:
    """For a table's cell. An interval that allows nearly anything gets no figure."""
    if estimate is None or estimate["high"] - estimate["low"] > _SAYS_NOTHING:
        return "cannot tell"
    return f"{estimate['estimate']:.{_digits(estimate)}%} ({span(estimate)})"


def amount(cost: Mapping[str, Any]) -> str:
    return "{estimate:.3g} ({low:.3g} to {high:.3g})".format_map(cost)


def constant(always: Mapping[str, Any], measure: str = "accuracy") -> str:
    """What the best constant answer would score, or cost."""
    result = f"cost {always['estimate']:.3g}" if measure == "cost" else f"score {point(always)}"
    return f"always answering {shown(always['class'])} would {result}"


def no_better(estimates: Mapping[str, Any]) -> str:
    """Says so, if the model does little or no better than a constant answer."""
    cost, always, classes = estimates["cost"], estimates["baseline"], estimates["classes"]
    overall = estimates["accuracy" if estimates["classes_of"] == "stream" else "current_accuracy"]
    if not overall or len(classes) < 2:
        return ""
    best = cost["baseline"] if cost else always
    loss, usual = (
        (cost["estimate"], best["estimate"])
        if cost
        else (1 - overall["estimate"], 1 - best["estimate"])
    )
    # A model that seems far better is not called useless for want of labels.
    if loss <= (_NO_LEAD if best["beaten"] else _A_REAL_LEAD) * usual:
        return ""
    better = (
        "hardly better"
        if best["beaten"]
        else "no better"
        if loss > _NO_LEAD * usual
        else "not clearly better"
    )
    verdict = f"the model is {better} than always answering {shown(best['class'])}"
    if cost:
        return verdict
    missed = max(
        classes, key=lambda name: classes[name]["share"]["estimate"] * (name != best["class"])
    )
    found = f"it finds {point(classes[missed]['recall'])} of {shown(missed)}"
    return f"{verdict}: {found}. If a miss is worse than a false alarm, say so with --cost"


def classes(estimates: Mapping[str, Any]) -> list[list[str]]:
    """A table, with its header. Dear classes come first, and then those found least often."""
    found, rows = estimates["classes"], [["class", "share", "precision", "recall"]]
    for name in sorted(found, key=lambda n: (-found[n]["cost"], _rank(found[n]["recall"]), n)):
        own = found[name]
        precision = brief(own["precision"]) if own["predicted"] else "not predicted"
        rows.append([name, f"{own['share']['estimate']:.1%}", precision, brief(own["recall"])])
    return rows


def _rank(recall: Mapping[str, Any]) -> float:
    return float(recall["estimate"] + (recall["high"] - recall["low"] > _SAYS_NOTHING))


def segments(by: Mapping[str, Any], measure: str) -> list[list[str]]:
    """A table, with its header."""
    has_costs = any(segment["cost"] for segment in by["segments"])
    rows = [[by["column"], "share", "labels", measure, *["cost a row"] * has_costs]]
    for own in by["segments"]:
        cost = [amount(own["cost"]) if own["cost"] else "cannot tell"] * has_costs
        rows.append(
            [
                own["value"],
                f"{own['share']:.0%}",
                f"{own['labelled']:,}",
                brief(own["accuracy"]),
                *cost,
            ]
        )
    return rows


def next_round(estimates: Mapping[str, Any]) -> str:
    gain = estimates["next_round"]
    labels = f"another {gain['labels']:,} labels would probably"
    if estimates["cost"]:
        return (
            f"{labels} take {{estimate:.2g}} off the cost ({{low:.2g}} to {{high:.2g}})".format_map(
                gain
            )
        )
    estimate, low, high = (
        f"{round(100 * gain[key], 1) + 0:.1f}" for key in ("estimate", "low", "high")
    )
    return f"{labels} add {estimate} points ({low} to {high})"


def change(found: Mapping[str, Any]) -> str:
    """What changed and when; or "", if no column did."""
    if not (names := [column["name"] for column in found["columns"]]):
        return ""
    if found["sample"]:
        return f"{listed(names, 5)} changed {when(found['sample'], found['time'])}"
    return f"the stream differs from the training rows in {listed(names, 5)}"


def fall(found: Mapping[str, Any] | None) -> str:
    """By all the labels on each side of the change, if they bear it out. The alarm had fewer."""
    before, after = (
        found and found[side] and found[side]["accuracy"] for side in ("before", "after")
    )
    if not (found and before and after and after["high"] < before["estimate"]):
        return ""
    levels = f"about {after['estimate']:.0%} from {before['estimate']:.0%}"
    return f"accuracy has fallen, to {levels}, {when(found['sample'], found['time'])}"


def sides(found: Mapping[str, Any], measure: str) -> list[list[str]]:
    """A table, with its header, of how the model did before and after a change."""
    rows = [["", "labels", measure, "commonest mistakes"]]
    for name in filter(found.get, ("before", "after")):
        own = found[name]
        mistakes = (
            "{label} taken for {predicted} ({share:.0%})".format_map(c) for c in own["confusions"]
        )
        rows.append([name, f"{own['labelled']:,}", brief(own["accuracy"]), ", ".join(mistakes)])
    return rows


def when(sample: int, time: float | None) -> str:
    """An estimated place in the stream, by its date if samples have times."""
    place = f"near sample {sample:,}"
    with suppress(OverflowError, OSError, ValueError):  # outside the calendar
        if time is not None:
            return f"around {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC, {place}"
    return place


def latest_labels(added: Mapping[str, Any]) -> str:
    """What the latest labels did to the accuracy on the test rows."""
    change, reach = 100 * added["change"], 100 * (added["high"] - added["change"])
    verb = "added" if change >= 0 else "took away"
    return f"the latest {added['labels']:,} labels {verb} {abs(change):.1f} ± {reach:.1f} points"


def left_out(learnt: int, copies: int) -> str:
    """The labelled rows that were no fair test, or "" if there were none."""
    counts = {"that the model has learnt": learnt, "that repeat another": copies}
    parts = [f"{count:,} {which}" for which, count in counts.items() if count]
    return f"left out {' and '.join(parts)}" if parts else ""


def _digits(estimate: Mapping[str, Any]) -> int:
    return int(estimate["high"] - estimate["low"] < _TENTHS_UNDER and not estimate.get("rough"))


def agreement(found: Mapping[str, Any]) -> str:
    alpha = "" if found["alpha"] is None else f" (Krippendorff's α {found['alpha']:.2f})"
    share = f"{found['agreement'] or 0:.0%} of the time, on {found['shared']:,} shared requests"
    return f"{share}{alpha}; {found['tied']:,} are tied"


def annotators(found: Mapping[str, Any]) -> list[list[str]]:
    """A table, with its header."""
    rows = [["annotator", "labelled", "skipped", "agrees with others"]]
    for name, own in found["annotators"].items():
        agrees = "–" if own["agreement"] is None else f"{own['agreement']:.0%}"
        rows.append([name or "(no name)", f"{own['labelled']:,}", f"{own['skipped']:,}", agrees])
    return rows


def empty_columns(status: Mapping[str, Any]) -> str:
    """What the guard on the input's shape has found, if anything."""
    columns, barred = list(status["empty_columns"]), status["barred"]
    parts = [f"far emptier than in training: {listed(columns)}"] if columns else []
    return "; ".join(parts + [f"{barred:,} samples were too empty to buy"] * bool(barred))
