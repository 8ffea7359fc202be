"""The coordinates in which the members of the stack see a row."""

from functools import cached_property
from typing import Self

import numpy as np

from confacq_stream._arrays import Floats, Indices, Points
from confacq_stream.geometry.projection import principal_axes
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.metric import learnt_map
from confacq_stream.learning.auto.rows import Rows, thinned

MOST_AXES = 64  # On sentence embeddings, more were no more accurate.
# An embedding spreads this many times as far as all the columns beside it, which would otherwise
# swamp it. The trees and the learnt metric can still give those columns the lead.
_TEXT_LEAD = 2
_BLOCK_ROWS = 4096
FARTHEST = 1e6  # times the usual spread; beyond it, squares could overflow


class View:
    """Some of the columns, centred and brought to a usual size, and then perhaps mapped."""

    def __init__(self, columns: Indices, centre: Points, size: Points, axes: Points) -> None:
        self.arrays = {"columns": columns, "centre": centre, "size": size, "axes": axes}
        self._columns, self._centre, self._size, self._axes = columns, centre, size, axes
        self._farthest = FARTHEST * size

    @classmethod
    def as_given(cls, columns: Indices) -> Self:
        none = np.empty(0, np.float32)
        return cls(columns, none, none, none)

    @classmethod
    def plain(cls, columns: Indices, points: Points, table_width: int) -> Self:
        """Medians are used, so that one wild row moves neither the centre nor the size."""
        some = thinned(points, 200)[:, columns]
        centre = np.median(some, axis=0)
        offsets, in_table = some - centre.astype(np.float64), columns < table_width
        sizes = np.empty(len(columns), np.float32)
        sizes[~in_table] = _usual_length(offsets[:, ~in_table])
        sizes[in_table] = _usual_length(offsets[:, in_table]) * (
            1 if in_table.all() else _TEXT_LEAD
        )
        return cls(columns, centre, sizes, np.empty(0, np.float32))

    def narrowed(self, points: Points) -> "View":
        """A plain view of wide rows, cut to the directions in which they spread the most."""
        axes = np.eye(min(len(self._columns), MOST_AXES), dtype=np.float32)
        if len(self._columns) > MOST_AXES:
            axes = principal_axes(self(points), MOST_AXES)
        return View(self._columns, self._centre, self._size, axes)

    def learnt(self, rows: Rows) -> "View":
        """A narrowed view, under the metric that these rows teach."""
        axes = learnt_map(rows.at(self(rows.points))).T @ self._axes
        return View(self._columns, self._centre, self._size, axes)

    def __call__(self, points: Points) -> Points:
        if not len(self._size):
            every = len(self._columns) == points.shape[1]
            return points if every else points.take(self._columns, axis=1)
        if len(self._axes) and len(points) > _BLOCK_ROWS:
            starts = range(0, len(points), _BLOCK_ROWS)
            return np.concatenate([self(points[at : at + _BLOCK_ROWS]) for at in starts])
        points = points.take(self._columns, axis=1)
        points -= self._centre
        np.minimum(points, self._farthest, out=points)
        np.maximum(points, -self._farthest, out=points)
        points /= self._size
        return np.ascontiguousarray(self._panels.products(points)) if len(self._axes) else points

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self._axes)


def _usual_length(offsets: Floats) -> float:
    lengths = np.linalg.norm(offsets, axis=1)
    return float(np.median(lengths[lengths > 1e-30])) if (lengths > 1e-30).any() else 1.0
