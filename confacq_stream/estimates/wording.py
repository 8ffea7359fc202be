"""Findings in words, for `status` and the report. No figure has more digits than it has earned."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from math import ceil, floor
from typing import Any

from confacq_stream._text import listed

TOO_SCARCE = "most classes have only one or two labels, and it takes more to test the model"

_TENTHS_UNDER = 0.03  # the width of an interval


def point(estimate: Mapping[str, Any]) -> str:
    if estimate.get("rough"):
        return "too few labels"
    text = f"{estimate['estimate']:.{_digits(estimate)}%}"
    return {"100%": "over 99%", "100.0%": "over 99.9%"}.get(text, text)


def span(estimate: Mapping[str, Any]) -> str:
    digits = _digits(estimate)
    steps = 100 * 10**digits
    low, high = floor(estimate["low"] * steps), ceil(estimate["high"] * steps)
    return f"{low / steps:.{digits}%} to {high / steps:.{digits}%}"


def in_full(estimate: Mapping[str, Any]) -> str:
    if estimate.get("rough"):
        return f"anywhere from {span(estimate)}, on so few labels"
    return f"{point(estimate)} (95% interval {span(estimate)})"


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
