"""Which columns differ between two sets of rows, and where in a sequence of rows they change.

Each column gives a few scores between 0 and 1: a number's rank, how far that is from the middle,
whether the cell is empty, whether it holds a common value. A change is a difference in the mean of
a score. The tests are corrected for the number of scores, and for the places that were tried.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import log, pi
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Floats, Mask, Values
from confacq_stream._text import shown
from confacq_stream.features.columns import Column
from confacq_stream.features.dates import as_iso
from confacq_stream.features.stored_space import StoredSpace

_FALSE_ALARMS = 0.02
_FEWEST_A_SIDE = 25
_CATEGORIES_TESTED, _COMPONENTS_TESTED, _BARS = 12, 10, 10
_CLEARLY_ELSEWHERE = 25.0  # how much better, in z², a column's own date must fit than the others'


class Changed(NamedTuple):
    name: str
    first: int  # the place of the first row after the change
    effect: float  # the greatest share of the rows that has moved across some line
    how: str
    bars: dict[str, tuple[float, float]]  # each range or category's share, before and after


class Layout(NamedTuple):
    """Where each column is in a row of values. Unlike a feature space, it is quick to load."""

    columns: Sequence[Column]
    vectors: dict[str, slice]  # of the embedded columns

    @classmethod
    def of(cls, space: Mapping[str, Any]) -> Self:
        """From a feature space in its plain form."""
        stored, vectors = StoredSpace.model_validate(space), {}
        start = len(plain(stored.columns))
        for column in stored.columns:
            own = stored.image_embedder if column.is_image else stored.embedder
            if own and column.kind == "embedded":
                vectors[column.name], start = slice(start, start + own.width), start + own.width
        return cls(stored.columns, vectors)


class _Score(NamedTuple):
    column: Column
    cells: Floats  # for an embedded column, along one of its principal components
    kind: str
    value: float  # the one that it marks, if it does
    scores: Floats


def differing(layout: Layout, before: Values, after: Values) -> list[Changed]:
    """Most changed first."""
    width = min(before.shape[1], after.shape[1])
    scores = [*_scores(layout, np.vstack([before[:, :width], after[:, :width]]))]
    at = np.array([len(before)])
    found = [(_evidence(score.scores, at)[0], len(before), score) for score in scores]
    return _described([each for each in found if each[0] > _at_one_place(len(scores))])


def changing(layout: Layout, rows: Values) -> tuple[int, list[Changed]]:
    """The place of the clearest change in a sequence of rows, and the columns that changed."""
    places = np.arange(_FEWEST_A_SIDE, len(rows) - _FEWEST_A_SIDE + 1)
    if not len(places) or not (scores := [*_scores(layout, rows)]):
        return 0, []
    evidence = np.array([_evidence(score.scores, places) for score in scores], np.float32)
    clear = evidence.max(axis=1) > _at_any_place(len(scores), len(rows))
    if not clear.any():
        return 0, []
    common, found = int(evidence[clear].sum(axis=0).argmax()), []
    strongest: dict[str, int] = {}
    for at in np.argsort(evidence.max(axis=1)):
        strongest[scores[at].column.name] = at
    for score, own in zip(scores, evidence, strict=True):
        best = evidence[lead := strongest[score.column.name]]
        apart = clear[lead] and best.max() > 1.25 * best[common] + _CLEARLY_ELSEWHERE
        at = best.argmax() if apart else common
        if own[at] > _at_one_place(len(scores)):
            found.append((own[at], int(places[at]), score))
    changed = _described(found)
    return min(
        (each.first for each in changed), key=lambda at: abs(at - places[common]), default=0
    ), changed


def plain(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.kind not in ("embedded", "probability")]


def words(column: Column, values: Floats) -> list[str]:
    """Cells as a person would read them."""
    named = column.categories[: len(column.categories) - column.spare]
    other = column.categories[-1] if column.spare == 1 else "(new)"  # the rare ones, or late ones

    def word(value: float) -> str:
        if value != value:
            return "(empty)"
        if column.kind == "text":
            return named[int(value)] if 0 <= value < len(named) else other
        if column.kind == "date":
            return as_iso(value)
        return str(bool(value)).lower() if column.kind == "boolean" else figure(value)

    return list(map(word, values.tolist()))


def figure(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def _scores(layout: Layout, rows: Values) -> Iterator[_Score]:
    columns, parts = layout
    for column, cells in zip(plain(columns), rows.T, strict=False):
        if not column.unused and column.kind != "date":  # Ids and times always change.
            yield from _of_cells(column, cells.astype(np.float64))
    for column in (column for column in columns if column.name in parts):
        vectors = rows[:, parts[column.name]] - rows[:, parts[column.name]].mean(axis=0)
        axes = np.linalg.svd(vectors[:: len(vectors) // 1000 + 1], full_matrices=False)[2]
        for cells in axes[:_COMPONENTS_TESTED] @ vectors.T:
            yield from _of_cells(column, cells.astype(np.float64))


def _of_cells(column: Column, cells: Floats) -> Iterator[_Score]:
    known = ~np.isnan(cells)
    values, groups, counts = np.unique(cells[known], return_inverse=True, return_counts=True)
    found = [("empty", np.nan, ~known * 1.0)]
    marked = _CATEGORIES_TESTED if column.kind == "text" and len(values) > 2 else 1
    for at in np.argsort(-counts, kind="stable")[:marked]:
        found += [("value", values[at], (cells == values[at]) * 1.0)] * int(counts[at] >= 5)
    if column.kind != "text" and len(values) > 2:
        ranks = ((np.cumsum(counts) - counts / 2) / known.sum())[groups]
        for kind, own in ("level", ranks), ("spread", (2 * ranks - 1) ** 2):
            scores = np.full(len(cells), own.mean())
            scores[known] = own
            found.append((kind, np.nan, scores))
    return (_Score(column, cells, *each) for each in found if np.ptp(each[2]) > 1e-9)


def _evidence(scores: Floats, places: np.ndarray) -> Floats:
    """z² for a change in the mean just before each of these places."""
    sums, rest, mean = np.cumsum(scores)[places - 1], len(scores) - places, scores.mean()
    before, after = sums / places, (scores.sum() - sums) / rest
    # A few rare values that fall together would look sure by the pooled variance alone.
    own = (before * (1 - before) / places + after * (1 - after) / rest) / (mean * (1 - mean))
    return np.asarray(
        (before - after) ** 2 / (scores.var() * np.maximum(own, 1 / places + 1 / rest))
    )


def _at_one_place(tests: int) -> float:
    return NormalDist().inv_cdf(_FALSE_ALARMS / 2 / tests) ** 2


def _at_any_place(tests: int, rows: int) -> float:
    """By the tail of the greatest z², z · φ(z) · log(span²), after Miller and Siegmund."""
    tries, squared = tests * 2 * log(max(rows / _FEWEST_A_SIDE - 1, 2)), 20.0
    for _ in range(5):
        squared = 2 * log(tries / _FALSE_ALARMS * (squared / (2 * pi)) ** 0.5)
    return squared


def _described(found: list[tuple[float, int, _Score]]) -> list[Changed]:
    """Each column is described by its clearest score."""
    clearest = {each[2].column.name: each[1:] for each in sorted(found, key=lambda each: each[0])}
    changed = [
        Changed(name, first, _effect(score, first), _how(score, first), _bars(score, first))
        for name, (first, score) in clearest.items()
    ]
    return sorted(changed, key=lambda each: -each.effect)


def _effect(score: _Score, first: int) -> float:
    values, groups = np.unique(score.cells, return_inverse=True)  # gaps come last, as one value
    before, after = (
        np.bincount(side, None, len(values)) / len(side) for side in np.split(groups, [first])
    )
    if score.column.kind == "text":
        return float(abs(before - after).sum() / 2)
    return float(np.ptp(np.cumsum(before - after)))  # Kuiper's, which sees a change of spread too


def _how(score: _Score, first: int) -> str:
    column, sides = score.column, np.split(score.cells, [first])
    if column.kind == "embedded":
        return "its content has shifted"
    if score.kind in ("empty", "value"):
        before, after = (side.mean() for side in np.split(score.scores, [first]))
        [word] = words(column, np.array([score.value]))
        word = {"(empty)": "empty", "(new)": "a new category"}.get(word) or (
            shown(word) if column.kind == "text" else word
        )
        return f"{word} in {after:.0%} of rows (was {before:.0%})"
    (low, middle, high), (new_low, new_middle, new_high) = (
        map(figure, np.nanquantile(side, [0.1, 0.5, 0.9])) if (side == side).any() else "???"
        for side in sides
    )
    if score.kind == "level" and middle != new_middle:
        return f"median {new_middle} (was {middle})"
    return f"mostly {new_low} to {new_high} (was {low} to {high})"


def _bars(score: _Score, first: int) -> dict[str, tuple[float, float]]:
    column, cells = score.column, score.cells
    known = ~np.isnan(cells)
    if column.kind == "embedded":
        return {}
    marks: dict[str, Mask] = {}
    if column.kind == "number" and len(np.unique(cells[known])) > _BARS:
        least, most = np.quantile(cells[known], [0.02, 0.98]).tolist()
        edges = np.linspace(least, most, _BARS + 1)
        bins = np.where(known, edges[1:-1].searchsorted(cells, "right"), -1)
        for at, (low, high) in enumerate(pairwise(edges)):
            name = f"{figure(low)} to {figure(high)}"  # Narrow ranges may share one.
            marks[name] = (bins == at) | marks.get(name, False)
        marks |= {} if known.all() else {"(empty)": ~known}
    else:
        values, counts = np.unique(cells, return_counts=True)
        texts: Any = np.array(words(column, cells), object)
        commonest = values[np.sort(np.argsort(-counts, kind="stable")[:_BARS])]
        marks = {word: texts == word for word in words(column, commonest)}
    return {
        name: (float(own[:first].mean()), float(own[first:].mean())) for name, own in marks.items()
    }
