"""The sections that a stream's report and a selection's have in common."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream._text import counted, listed
from confacq_stream.report.charts import Chart, Series
from confacq_stream.report.page import Bar, Grid, Section

CONFIDENCE = (
    "A row's confidence is half of how much nearer it lies to a training row of its predicted "
    "class than to one of any other."
)
_COLOURS = 10  # in style.css
_MOST_CLASSES = 200
_MOST_LISTED = 2000


class Placed(NamedTuple):
    """A purchase on the map."""

    id: str
    predicted: str
    x: float
    y: float
    explored: bool = False


def sentence(text: str) -> str:
    """Lower layers name a setting in backticks, and a reader of the page knows it as a flag."""
    text = re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), text)
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def gain_text(gain: float) -> str:
    return f"{gain:,.0f}" if abs(gain) >= 100 else f"{gain:#.3g}"


def new_classes(train: Collection[str], labels: Iterable[str | None]) -> str:
    """A sentence on the classes that only bought labels have, if there are any."""
    new = sorted(set(filter(None, labels)).difference(train))
    found = f"{counted(len(new), 'class')} that the training file lacks"
    return f"The labels turned up {found}: {listed(new)}." if new and train else ""


def map_section(whole: str, cloud: ArrayLike, placed: Sequence[Placed], total: int) -> Section:
    """`cloud` is a uniform sample of the `whole`, and `placed` some of the `total` purchases."""
    ranked = [name for name, _ in Counter(p.predicted for p in placed).most_common()]
    coloured = sorted(ranked[: _COLOURS if len(ranked) <= _COLOURS else _COLOURS - 1])
    groups = [(name or "no prediction", f"c{n}", {name}) for n, name in enumerate(coloured)]
    if others := set(ranked) - set(coloured):
        groups.insert(0, (f"{len(others):,} other classes", f"c{_COLOURS - 1}", others))
    series = [Series(f"the {whole}", "cloud", "haze", *np.reshape(cloud, (-1, 2)).T)]
    for name, colour, members in groups:
        for explored in (False, True):
            own = [p for p in placed if p.predicted in members and p.explored == explored]
            x, y = [p.x for p in own], [p.y for p in own]
            tips = [f"{p.id}, predicted {p.predicted}" for p in own]
            dots = Series(name, "dots", colour, x, y, tips)
            series.append(replace(dots, name="", shape="rings") if explored else dots)
    text = [
        f"The purchases, coloured by predicted class, over a sample of the {whole}. "
        "The axes are the two directions in which the scaled features vary most."
    ]
    if any(p.explored for p in placed):
        text.append("Hollow ones were bought at random.")
    if len(placed) < total:
        text.append(f"{len(placed):,} of {total:,} are drawn, evenly spaced in order.")
    x_title, y_title = "First principal component", "Second principal component"
    chart = Chart(x_title, y_title, series, height=360, pin_outliers=True)
    return Section("map", "Where the purchases lie", text, chart)


def class_section(
    whole: str, train: Mapping[str, int], predicted: Mapping[str, int], bought: Iterable[str]
) -> Section:
    """`bought` has each purchase's label, or its predicted class while it has none."""
    mixes = [
        {name: count / sum(counts.values()) for name, count in counts.items() if count}
        for counts in (train, predicted, Counter(filter(None, bought)))
    ]
    names = sorted(set().union(*mixes), key=lambda n: (*(-mix.get(n, 0) for mix in mixes[::-1]), n))
    largest = max((share for mix in mixes for share in mix.values()), default=1)
    rows: list[list[str | Bar]] = [[name] for name in names[:_MOST_CLASSES]]
    for mix, colour in zip(mixes, ("haze", "soft", "accent"), strict=True):
        for row, name in zip(rows, names, strict=False):
            row.append(Bar(mix.get(name, 0), mix.get(name, 0) / largest, colour) if mix else "–")
    text = [
        f"The shares of {counted(len(names), 'class')}. The {whole} goes by the classifier's "
        "predictions, and so does a purchase until it has a label."
    ]
    if len(names) > len(rows):
        text.append(f"The {len(rows)} most bought are listed.")
    header = ("Class", "Training file", whole.capitalize(), "Purchases")
    return Section("classes", "Class mix", text, table=Grid(header, rows))


def regressor_section(rows: str, estimate: ArrayLike, exact: ArrayLike) -> Section:
    """`rows` says what the points are."""
    title = "Regressor against exact gain"
    guessed, true = np.asarray(estimate, float), np.asarray(exact, float)
    if not len(true):
        return Section("regressor", title, ["No regressor has estimated any sample's gain."])
    text = [
        "A quick regressor estimates what a sample would add to confidence (its CIP), or its "
        "score when buying for accuracy. "
        f"Each point is one of {len(true):,} {rows}."
    ]
    if np.ptp(guessed) and np.ptp(true):
        text.append(
            f"Estimate and exact value correlate at {np.corrcoef(guessed, true)[0, 1]:.2f}."
        )
    # Only where both have points, so that the line is never bent by an edge of the chart.
    lows, highs = np.quantile([guessed, true], [0.05, 0.95], axis=1)
    ends = [lows.max(), max(lows.max(), highs.min())]
    series = [
        Series("samples", "cloud", "accent", guessed, true),
        Series("a perfect estimate", "dashed", "ink", ends, ends),
    ]
    chart = Chart("Estimated gain", "Exact gain", series, pin_outliers=True)
    return Section("regressor", title, text, chart)


def skew_text(shift: Mapping[str, Any] | None, whole: str) -> str:
    if shift is None:
        return "The test for skew was off."
    if shift["alarmed"]:
        return (
            f"The purchases are a skewed sample of the {whole}, as the test showed after "
            f"{shift['alarmed_at']:,} of them. Choosing does that, so do not read plain averages "
            f"of them as facts about the {whole}."
        )
    return (
        f"The test cannot tell the purchases from a fair sample of the {whole}. "
        "That does not show that they are one."
    )


def purchase_section(
    count: int, row: Callable[[int], list[str]], header: Sequence[str], complete_list: str
) -> Section:
    """`row` gives the cells of a purchase by its number, and `complete_list` where the rest are."""
    text = ["In the order bought. Gain is what a purchase added to the summed confidence."]
    numbers = list(range(count))
    if count > _MOST_LISTED:
        half = _MOST_LISTED // 2
        numbers = numbers[:half] + numbers[-half:]
        text.append(f"These are the first and last {half:,} of {count:,}; {complete_list}.")
    rows = [[f"{number + 1:,}", *row(number)] for number in numbers]
    table = Grid(("#", *header), rows, numeric=("#", "Sample", "Row", "Gain", "So far", "Chance"))
    text = text if count else ["Nothing has been bought."]
    return Section("purchases", "Purchases", text, table=table, wide=True)
