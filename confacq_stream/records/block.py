"""Samples as a driver offers them, and the runs of them that the engine works on together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points, Values, filled

_ONE_ROW = np.ones(1, np.bool_)


class Ids(Protocol):
    """Read only for rows that are bought, so ids may be made on demand."""

    def __getitem__(self, position: int, /) -> str: ...


@dataclass(frozen=True, slots=True)
class Forwarded:
    """How a worker picked the rows of a batch out of a longer run of the stream."""

    total: int  # samples in the run, forwarded or not
    positions: Indices  # each row's place in the run, rising
    candidate: Mask  # the regressor put the row above the cut-off
    uniform: Mask  # the row was drawn at random, whatever its estimate
    uniform_share: float  # the chance of that draw


@dataclass(frozen=True, slots=True)
class Samples:
    values: Values
    ids: Ids
    times: Floats | None = None  # event time, in seconds since 1970 UTC
    forwarded: Forwarded | None = None
    barred: Mask | None = None  # rows that are counted, but never bought or learnt from


@dataclass(slots=True)
class Block:
    places: range | Indices  # in the batch
    values: Values
    points: Points
    numbers: Indices  # places in the stream; there are gaps behind workers
    times: Floats | None  # never falling
    uniform: Mask  # the rows that are a fair draw from the stream: all, but behind workers
    uniform_share: float = 1.0
    candidate: Mask | None = None  # set where a worker has already screened
    remaining: Floats = field(init=False)  # samples that the budget must last for, from each on

    @classmethod
    def of(
        cls,
        samples: Samples,
        places: range | Indices,
        numbers: Indices,
        times: Floats | None,
        to_points: Callable[[Values], Points],
    ) -> Self:
        rows = slice(places.start, places.stop) if isinstance(places, range) else places
        values, forwarded = samples.values[rows], samples.forwarded
        uniform = filled(len(values), True, np.bool_)
        block = cls(places, values, to_points(values), numbers, times, uniform)
        if forwarded is not None:
            block.uniform, block.candidate = (
                forwarded.uniform[rows].copy(),
                forwarded.candidate[rows],
            )
            block.uniform_share = forwarded.uniform_share
        return block

    @classmethod
    def of_one(cls, values: Values, points: Points, number: int) -> Self:
        return cls(range(1), values, points, np.array([number]), None, _ONE_ROW)

    def __len__(self) -> int:
        return len(self.numbers)

    def time(self, row: int) -> float | None:
        return None if self.times is None else float(self.times[row])


@dataclass(slots=True)
class Shortlist:
    """The rows of a block that are to be scored."""

    listed: Mask
    share: float = 1.0  # of the stream that is listed
    estimates: Floats | None = None
    untied: Floats | None = None
    cutoff: float = -np.inf
    random_share: float = 1.0  # the chance of a row under the cut-off
    trusted: Floats | None = None  # the estimates, where they are not to be verified

    def chance(self, row: int) -> float:
        return 1.0 if self.untied is None or self.untied[row] > self.cutoff else self.random_share
