"""The same estimates for each value of a column, the worst first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Codes, Values
from confacq_stream._errors import InputError
from confacq_stream.bias.columns import figure, plain, words
from confacq_stream.estimates import current, weighted
from confacq_stream.estimates.cases import FIRST_GIVEN, NUMBER, Fitted
from confacq_stream.estimates.classes import findings, no_findings
from confacq_stream.estimates.estimates import interval
from confacq_stream.features.columns import Column, number, require
from confacq_stream.features.labels import as_text, is_missing

_MOST_SEGMENTS, _MOST_NUMBERS, _BANDS = 50, 20, 5
_OTHERS, _EMPTY = "(others)", "(empty)"

Cells = Sequence[Any]
Segment = dict[str, Any]


class By(NamedTuple):
    """A column to tell segments by: a feature, or else one that is only kept."""

    name: str
    feature: Column | None = None
    place: int = 0

    @classmethod
    def find(cls, name: str, columns: Sequence[Column], kept: Sequence[str]) -> Self:
        features = plain(columns)
        names = [*(column.name for column in features), *kept]
        try:
            [at] = require([name], names)
        except InputError as error:
            raise InputError(f"`by` takes a feature or a kept column, and {error}") from None
        return cls(names[at], features[at], at) if at < len(features) else cls(names[at])

    def cells(self, rows: Sequence[Values] | Values) -> list[Any]:
        """Of a feature. A purchase from before a change of columns has no values."""
        assert self.feature is not None
        values = np.array([row[self.place] if len(row) else np.nan for row in rows], np.float64)
        return values.tolist() if self.feature.kind == "number" else words(self.feature, values)


class _Grouping:
    """A segment for each common value of these cells; or for many numbers, a few bands."""

    def __init__(self, cells: Cells) -> None:
        numbers = [number(cell) for cell in cells if not _is_empty(cell)]
        self._edges, self._bands = np.empty(0), list[str]()
        if None not in numbers and len(set(numbers)) > _MOST_NUMBERS:
            shares = np.linspace(0, 1, _BANDS + 1)[1:-1]
            self._edges = np.unique(np.quantile(np.array(numbers), shares, method="lower"))
            ends = list(map(figure, self._edges))
            middle = [f"over {low}, to {high}" for low, high in pairwise(ends)]
            self._bands = [f"up to {ends[0]}", *middle, f"over {ends[-1]}"]
        counts = Counter(map(self._word, cells))
        self.names = [name for name, _ in counts.most_common(_MOST_SEGMENTS)]
        self.names += [_OTHERS] * (len(counts) > _MOST_SEGMENTS)

    def codes(self, cells: Cells) -> Codes:
        known = {name: code for code, name in enumerate(self.names)}
        return np.array([known.get(self._word(c), known.get(_OTHERS, -1)) for c in cells], np.int32)

    def _word(self, cell: Any) -> str:
        if _is_empty(cell):
            return _EMPTY
        if self._bands and (value := number(cell)) is not None:
            return self._bands[int(self._edges.searchsorted(value))]
        return f"{cell:.15g}" if isinstance(cell, float) else as_text(cell).strip()


def reported(
    by: By, of: str, found: list[Segment], cannot_tell: str | None = None
) -> dict[str, Any]:
    """`estimates.by`. It is `of` the model "now", or of its predictions over the whole "stream"."""
    return {"column": by.name, "of": of, "segments": found, "cannot_tell": cannot_tell}


def over_the_stream(
    by: By, cells: Cells, bought: weighted.Columns | None, costs: Mapping[str, float]
) -> dict[str, Any]:
    """From the purchases alone, each with its cell. `bought` is None if they are no fair draw."""
    if not bought or not any(bought["label"]):
        return reported(by, "stream", [], "no labels were bought at random")
    grouping, weights = _Grouping(cells), 1 / np.array(bought["probability"], np.float64)
    groups, found = grouping.codes(cells), []
    for code, name in enumerate(grouping.names):
        own = weighted.part_of(bought, groups == code)
        about = {"value": name, "share": float(weights[groups == code].sum() / weights.sum())}
        found.append(about | weighted.by_weights_alone(own) | weighted.by_class(own, costs))
    return reported(by, "stream", _worst_first(found))


class Known(NamedTuple):
    """The column's cells in the rows that cases come from. Either may be empty, if unknown."""

    given: Cells
    bought: Cells


def as_they_are(
    fitted: Fitted,
    rows: current.Rows,
    cells: Cells,
    known: Known,
    names: Sequence[str],
    costs: Mapping[str, float],
    overall: Mapping[str, float],
) -> list[Segment]:
    """For the model as it is now. `cells` are of the rows that `rows` were taken from."""
    grouping, numbers = _Grouping(cells), fitted.behind[:, NUMBER].astype(np.int64)
    groups, of_cases = grouping.codes(cells)[rows.places], np.full(len(numbers), -1, np.int32)
    for own, places in (known.bought, numbers), (known.given, FIRST_GIVEN - numbers):
        theirs = (places >= 0) & (places < len(own))
        of_cases[theirs] = grouping.codes([own[at] for at in places[theirs]])
    means, variances = current.by_group(fitted, rows.signals, groups, of_cases, len(grouping.names))
    shares, found = np.bincount(groups, None, len(means)) / len(groups), []
    means = 1 - (1 - means) * (1 - overall["estimate"]) / (shares @ (1 - means) + 1e-12)
    variances = np.maximum(variances, ((overall["high"] - overall["low"]) / 4) ** 2)
    for code in np.flatnonzero(shares):
        own_cases = of_cases == code
        accuracy = interval(means[code], variances[code], fitted.weights[own_cases].sum())
        within = fitted._replace(behind=fitted.behind[own_cases], weights=fitted.weights[own_cases])
        found.append(
            {
                "value": grouping.names[code],
                "share": float(shares[code]),
                "labelled": len(set(numbers[own_cases].tolist())),
                "accuracy": accuracy | {"rough": weighted.is_rough(accuracy)},
                **about_rows(within, rows.part(groups == code), names, costs, accuracy),
            }
        )
    return _worst_first(found)


def about_rows(
    fitted: Fitted,
    rows: current.Rows,
    names: Sequence[str],
    costs: Mapping[str, float],
    overall: dict[str, Any] | None,
) -> dict[str, Any]:
    """The findings by class for a model's predictions on these rows, if their accuracy is known."""
    if not overall:
        return no_findings()
    return findings(current.tally(fitted, rows, len(names)).levelled(overall), names, costs)


def _is_empty(cell: Any) -> bool:
    return is_missing(cell) or not as_text(cell).strip()


def _worst_first(segments: list[Segment]) -> list[Segment]:
    """By cost, if there are costs. Those with no figure come last."""

    def badness(segment: Segment) -> float:
        if segment["cost"]:
            return float(segment["cost"]["estimate"])
        return 1 - segment["accuracy"]["estimate"] if segment["accuracy"] else -1

    return sorted(segments, key=badness, reverse=True)
