"""The sparse table of which samples fall inside which radii."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices
from confacq_stream._compiled import inlined_kernel, kernel
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.distance import Balls


class HasBalls(Protocol):
    @property
    def balls(self) -> Balls: ...


class Pairs(NamedTuple):
    """An influence table, as kernels take it."""

    starts: Indices
    members: Indices
    distances: Floats
    labels: Codes


class TooManyPairsError(Exception):
    """The table would pass the caller's limit."""


@dataclass(slots=True)
class InfluenceTable:
    """Sample i lies inside a radius of the evaluation rows `members[starts[i]:starts[i + 1]]`.

    Members rise within a sample. The table stays valid for as long as radii only shrink.
    """

    starts: Indices
    members: Indices
    distances: Floats
    labels: Codes

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def pairs(self) -> Pairs:
        return Pairs(self.starts, self.members, self.distances, self.labels)

    def part(self, samples: Indices) -> "InfluenceTable":
        counts = self.starts[samples + 1] - self.starts[samples]
        starts = np.concatenate([[0], np.cumsum(counts)])
        pairs = np.repeat(self.starts[samples] - starts[:-1], counts) + np.arange(starts[-1])
        members, distances = self.members[pairs], self.distances[pairs]
        return InfluenceTable(starts, members, distances, self.labels[samples])

    def cips(self, evaluation: HasBalls, weights: Floats | None = None) -> Floats:
        """Each sample's CIP under the radii as they are now, with any weights on their rows."""
        cips, pairs, balls = np.empty(len(self.labels)), self.pairs, evaluation.balls
        if weights is not None and len(weights):
            # A term is a radius less a distance, so scaling both weighs it.
            pairs = pairs._replace(distances=self.distances * weights[self.members])
            same, other = balls.same_radius * weights, balls.other_radius * weights
            balls = Balls(balls.points, balls.labels, same, other)
        _fill_cips(pairs, balls, cips)
        return cips

    def shrink(self, evaluation: HasBalls) -> None:
        """Pull the radii in, as when every sample of the table joins T."""
        _shrink(self.pairs, evaluation.balls)

    def transposed(self, evaluation_rows: int) -> tuple[Indices, Indices]:
        """`(starts, samples)`: the samples inside each evaluation row's radii, rising."""
        from scipy.sparse import csr_array

        cells = np.ones(len(self.members), np.bool_), self.members, self.starts
        columns = csr_array(cells, (len(self), evaluation_rows)).tocsc()
        return np.asarray(columns.indptr, np.int64), np.asarray(columns.indices, np.int64)


class Gatherer:
    """Joins the tables of blocks of samples, which come in any order with their places."""

    def __init__(self, limit: float | None = None, progress: Progress = no_progress) -> None:
        self._room, self._progress, self._done = np.inf if limit is None else limit, progress, 0
        self._parts: list[tuple[Indices, InfluenceTable]] = []

    def take(self, rows: Indices, table: InfluenceTable) -> None:
        self._room, self._done = self._room - len(table.members), self._done + len(rows)
        if self._room < 0:
            raise TooManyPairsError
        self._parts.append((rows, table))
        self._progress(self._done)

    def table(self) -> InfluenceTable:
        rows, part = self._parts[0]
        if len(self._parts) == 1 and (len(rows) < 2 or (rows[1:] > rows[:-1]).all()):
            return part
        starts, labels = np.zeros(self._done + 1, np.int64), np.empty(self._done, np.int32)
        for rows, part in self._parts:
            starts[rows + 1], labels[rows] = part.starts[1:] - part.starts[:-1], part.labels
        np.cumsum(starts, out=starts)
        whole = InfluenceTable(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]), labels)
        for rows, part in self._parts:
            _copy_into(whole.pairs, rows, part.pairs)
        return whole


@kernel
def _copy_into(whole: Pairs, rows: Indices, part: Pairs) -> None:
    for sample in range(len(rows)):
        shift = whole.starts[rows[sample]] - part.starts[sample]
        for pair in range(part.starts[sample], part.starts[sample + 1]):
            whole.members[pair + shift] = part.members[pair]
            whole.distances[pair + shift] = part.distances[pair]


@inlined_kernel
def sample_cip(sample: int, pairs: Pairs, balls: Balls) -> float:
    """Equation 4 for one row of a table. Pairs that radii have since left add exactly zero."""
    total = 0.0
    for pair in range(pairs.starts[sample], pairs.starts[sample + 1]):
        member = pairs.members[pair]
        if balls.labels[member] == pairs.labels[sample]:
            total += max(0.0, balls.same_radius[member] - pairs.distances[pair])
        else:
            total -= max(0.0, balls.other_radius[member] - pairs.distances[pair])
    return total / 2


@kernel
def _fill_cips(pairs: Pairs, balls: Balls, cips: Floats) -> None:
    for sample in range(len(cips)):
        cips[sample] = sample_cip(sample, pairs, balls)


@kernel
def _shrink(pairs: Pairs, balls: Balls) -> None:
    (starts, members, distances, labels), (_, ball_labels, same_radius, other_radius) = pairs, balls
    for sample in range(len(labels)):
        for pair in range(starts[sample], starts[sample + 1]):
            member = members[pair]
            if ball_labels[member] == labels[sample]:
                same_radius[member] = min(same_radius[member], distances[pair])
            else:
                other_radius[member] = min(other_radius[member], distances[pair])
