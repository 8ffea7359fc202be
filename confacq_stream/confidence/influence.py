"""The sparse table of which samples fall inside which radii."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices
from confacq_stream._compiled import kernel


class Radii(Protocol):
    """The labels and radii of an evaluation set."""

    @property
    def labels(self) -> Codes: ...
    @property
    def same_radius(self) -> Floats: ...
    @property
    def other_radius(self) -> Floats: ...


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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One table of the samples of one or more tables, in order."""
        if len(parts) == 1:
            return parts[0]
        counts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return cls(
            np.cumsum(counts),
            np.concatenate([part.members for part in parts]),
            np.concatenate([part.distances for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    @classmethod
    def gathered(cls, blocks: Sequence[Indices], parts: Sequence[Self]) -> Self:
        """One table from parts, where `blocks` give each part's samples their places."""
        places = np.concatenate(blocks)
        starts, labels = np.zeros(len(places) + 1, np.int64), np.empty(len(places), np.int32)
        for rows, part in zip(blocks, parts, strict=True):
            starts[rows + 1], labels[rows] = part.starts[1:] - part.starts[:-1], part.labels
        np.cumsum(starts, out=starts)
        members, distances = np.empty(starts[-1], np.int64), np.empty(starts[-1])
        for rows, part in zip(blocks, parts, strict=True):
            shifts = (starts[rows] - part.starts[:-1]).repeat(part.starts[1:] - part.starts[:-1])
            pairs = shifts + np.arange(len(shifts))
            members[pairs], distances[pairs] = part.members, part.distances
        return cls(starts, members, distances, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def cips(self, evaluation: Radii) -> Floats:
        """Each sample's CIP under the radii as they are now."""
        cips = np.empty(len(self.labels))
        _fill_cips(
            self.starts,
            self.members,
            self.distances,
            self.labels,
            evaluation.labels,
            evaluation.same_radius,
            evaluation.other_radius,
            cips,
        )
        return cips

    def shrink(self, evaluation: Radii) -> None:
        """Pull the radii in, as when every sample of the table joins T."""
        radii = evaluation.same_radius, evaluation.other_radius
        _shrink(self.starts, self.members, self.distances, self.labels, evaluation.labels, *radii)

    def transposed(self, evaluation_rows: int) -> tuple[Indices, Indices]:
        """`(starts, samples)`: the samples inside each evaluation row's radii, rising."""
        starts = np.zeros(evaluation_rows + 1, np.int64)
        np.cumsum(np.bincount(self.members, minlength=evaluation_rows), out=starts[1:])
        samples = np.empty_like(self.members)
        _fill_transpose(self.starts, self.members, starts[:-1].copy(), samples)
        return starts, samples


@kernel
def sample_cip(
    sample: int,
    starts: Indices,
    members: Indices,
    distances: Floats,
    labels: Codes,
    evaluation_labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
) -> float:
    """Equation 4 for one row of a table. Pairs that radii have since left add exactly zero."""
    total = 0.0
    for pair in range(starts[sample], starts[sample + 1]):
        member = members[pair]
        if evaluation_labels[member] == labels[sample]:
            total += max(0.0, same_radius[member] - distances[pair])
        else:
            total -= max(0.0, other_radius[member] - distances[pair])
    return total / 2


@kernel
def _fill_cips(
    starts: Indices,
    members: Indices,
    distances: Floats,
    labels: Codes,
    evaluation_labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
    cips: Floats,
) -> None:
    for i in range(len(cips)):
        cips[i] = sample_cip(
            i, starts, members, distances, labels, evaluation_labels, same_radius, other_radius
        )


@kernel
def _shrink(
    starts: Indices,
    members: Indices,
    distances: Floats,
    labels: Codes,
    evaluation_labels: Codes,
    same_radius: Floats,
    other_radius: Floats,
) -> None:
    for sample in range(len(labels)):
        for pair in range(starts[sample], starts[sample + 1]):
            member = members[pair]
            if evaluation_labels[member] == labels[sample]:
                same_radius[member] = min(same_radius[member], distances[pair])
            else:
                other_radius[member] = min(other_radius[member], distances[pair])


@kernel
def _fill_transpose(starts: Indices, members: Indices, ends: Indices, samples: Indices) -> None:
    for sample in range(len(starts) - 1):
        for pair in range(starts[sample], starts[sample + 1]):
            samples[ends[members[pair]]] = sample
            ends[members[pair]] += 1
