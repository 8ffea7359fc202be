"""A run of samples that the engine works on together."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask, Points, Values, filled
from confacq_stream.features.space import FeatureSpace
from confacq_stream.records.purchase import Samples

_ONE_ROW = np.ones(1, np.bool_)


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
        space: FeatureSpace,
    ) -> Self:
        rows = slice(places.start, places.stop) if isinstance(places, range) else places
        values, forwarded = samples.values[rows], samples.forwarded
        placed = places, values, space.points(values), numbers, times
        if forwarded is None:
            return cls(*placed, filled(len(values), True, np.bool_))
        uniform = forwarded.uniform[rows].copy()
        return cls(*placed, uniform, forwarded.uniform_share, forwarded.candidate[rows])

    @classmethod
    def of_one(cls, values: Values, number: int, space: FeatureSpace) -> Self:
        return cls(range(1), values, space.points(values), np.array([number]), None, _ONE_ROW)

    def __len__(self) -> int:
        return len(self.numbers)

    def time(self, row: int) -> float | None:
        return None if self.times is None else float(self.times[row])
