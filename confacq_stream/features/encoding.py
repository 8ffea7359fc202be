"""From the values of number, boolean, category and date columns to points, and back to cells."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from confacq_stream._arrays import Floats, Indices, Points, Values
from confacq_stream._compiled import kernel
from confacq_stream.features import dates
from confacq_stream.features.columns import FARTHEST, UNSEEN, Column


class Encoding:
    """Text becomes one 0-or-1 coordinate a category, unscaled: two categories then lie √2 apart,
    as two standardised numbers typically do. A category that training lacked sets a spare one,
    or else none.

    Every method reads the first columns of the values, and passes over any that follow.
    """

    def __init__(self, columns: Sequence[Column], named: bool) -> None:
        self._columns, self._named = columns, named
        self._names = [column.name for column in columns]
        self.all_numbers = all(column.kind == "number" for column in columns)
        self._categories = np.array([len(column.categories) for column in columns], np.int64)
        self._named_categories = self._categories - [column.spare for column in columns]
        ends = np.cumsum([0, *(column.width for column in columns)]).tolist()
        self.width = int(ends[-1])
        self._dates = [(at, slice(*ends[at : at + 2])) for at, c in enumerate(columns) if c.cycles]
        # The kernel leaves room for a date's coordinates as if they were categories.
        self._slots = self._categories + np.array([2 * len(c.cycles) for c in columns], np.int64)
        self._fill = np.array([column.fill for column in columns], np.float64)
        self._centre = np.array([column.centre for column in columns], np.float64)
        self._inverse_scale = np.array(
            [0 if column.unused else 1 / column.scale for column in columns], np.float64
        )
        self._gap_numbers = [(at, mark) for at, c in enumerate(columns) for mark in c.gap_numbers]
        self._always_given = np.array([not column.has_gaps for column in columns], bool)

    def place(self, values: Values, points: Points) -> None:
        """Fill, encode, centre and scale. Centring in float64 keeps large offsets harmless."""
        scaling = self._fill, self._centre, self._inverse_scale
        _place(for_kernel(self._blanked(values)), scaling, self._slots, points)
        for at, axes in self._dates:
            seconds = np.nan_to_num(values[:, at].astype(np.float64), nan=self._fill[at])
            points[:, axes] = dates.on_circles(seconds, self._columns[at].cycles)

    def filled(self, values: Values) -> Values:
        """With the training rows' fill for every gap and every category they lack."""
        filled = self._blanked(values).copy()
        ours = filled[:, : len(self._fill)]
        unseen = ((ours == UNSEEN) | (ours >= self._named_categories)) & (self._categories > 0)
        np.copyto(ours, self._fill, where=np.isnan(ours) | unseen, casting="same_kind")
        return filled

    def cells(self, values: Values) -> dict[str, list[Any]]:
        """Each column unscaled, with text as text, a date as seconds and NaN for a gap."""
        by_column = zip(self._columns, values[:, : len(self._fill)].T.tolist(), strict=True)
        return {column.name: _cells(column, cells) for column, cells in by_column}

    def row_cells(self, row: Values) -> dict[str, Any]:
        if self.all_numbers:
            return dict(zip(self._names, row.tolist(), strict=False))
        cells = {name: column[0] for name, column in self.cells(row[None]).items()}
        for name in (column.name for column in self._columns if column.kind == "date"):
            cells[name] = None if math.isnan(cells[name]) else dates.as_iso(cells[name])
        return cells

    def as_given(self, values: Values) -> Any:
        """Features for a user's own model: unscaled, text as text, in a frame if they have names.

        A gap stays a gap only in columns where training had some, as the model copes with those.
        """
        values = self._without_new_gaps(values)
        if not self._named and not self._categories.any():
            return values
        import pandas as pd  # slow to import, and seldom needed

        if self.all_numbers:
            return pd.DataFrame(values, columns=self._names)
        frame = pd.DataFrame(self.cells(values))
        return frame if self._named else frame.to_numpy(object)

    def as_array(self, values: Values) -> NDArray[Any]:
        """`as_given` without names, sparing the cost of a frame where all are numbers."""
        if self.all_numbers:
            return self._without_new_gaps(values)
        return np.asarray(self.as_given(values))

    def records(self, values: Values) -> list[dict[str, Any]]:
        """`as_given` for river, which takes a dict a sample and has no key for a gap."""
        values = self._without_new_gaps(values)
        rows: Iterable[Sequence[Any]] = (
            values.tolist() if self.all_numbers else zip(*self.cells(values).values(), strict=True)
        )
        return [
            {name: cell for name, cell in zip(self._names, row, strict=True) if cell == cell}
            for row in rows
        ]

    def _blanked(self, values: Values) -> Values:
        """Numbers that mark a gap are blanked here, which every format and fast path leads to."""
        if self._gap_numbers:
            values = values.copy()
            for place, mark in self._gap_numbers:
                values[values[:, place] == mark, place] = np.nan
        return values

    def _without_new_gaps(self, values: Values) -> Values:
        values = self._blanked(values)
        gaps = np.isnan(values) & self._always_given
        return np.where(gaps, self._fill, values).astype(values.dtype) if gaps.any() else values


def _cells(column: Column, values: list[float]) -> list[Any]:
    if column.kind == "text":
        words = (*column.categories, "(unseen)")
        return [code if math.isnan(code) else words[int(code)] for code in values]
    return [bool(x) if column.kind == "boolean" and not math.isnan(x) else x for x in values]


def for_kernel(values: NDArray[Any]) -> Values:
    """The same array where possible, so that kernels are compiled for two types at most."""
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    if values.dtype == dtype and values.flags.carray:
        return values
    return np.array(values, dtype, order="C")


@kernel
def _place(
    values: Values, scaling: tuple[Floats, Floats, Floats], categories: Indices, points: Points
) -> None:
    fill, centre, inverse_scale = scaling
    has_text = False
    for count in categories:
        has_text |= count > 0
    for row in range(values.shape[0]):
        if not has_text:  # a loop of its own, which the compiler can vectorise
            for column in range(len(fill)):
                value = np.float64(values[row, column])
                value = value if value == value else fill[column]
                scaled = (value - centre[column]) * inverse_scale[column]
                points[row, column] = min(max(scaled, -FARTHEST), FARTHEST)
            continue
        axis = 0
        for column in range(len(fill)):
            value = np.float64(values[row, column])
            value = value if value == value else fill[column]
            for code in range(categories[column]):
                points[row, axis + code] = value == code
            if categories[column] == 0:
                scaled = (value - centre[column]) * inverse_scale[column]
                points[row, axis] = min(max(scaled, -FARTHEST), FARTHEST)
            axis += max(categories[column], 1)
