"""The regressor with its cut-off: what a worker or a data seller needs in order to screen."""

import math
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from confacq_stream._arrays import Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream._errors import InputError
from confacq_stream.learning.regressor import MAX_AXES, Regressor
from confacq_stream.records.block import Forwarded
from confacq_stream.records.draws import JITTER, VERIFY, draw, draws


@kernel
def untied(estimates: Floats, seed: int, numbers: Indices) -> Floats:
    """Estimates nudged apart at random, so that a cut-off can pass a share of equal ones."""
    nudged = np.empty(len(estimates))
    for row in range(len(estimates)):
        nudge = 1e-9 * abs(estimates[row]) + 1e-60
        nudged[row] = estimates[row] + nudge * draw(seed, JITTER, numbers[row])
    return nudged


def cutoff_for(estimates: Floats, weights: Floats, share: float) -> float:
    """What lets this share through, where each untied estimate stands for `weights` samples."""
    if share == 1 or not len(estimates):
        return -1e300
    if (weights == 1).all():  # as without workers, which spares a sort
        place = len(estimates) - max(1, math.ceil(share * len(estimates)))
        return float(np.partition(estimates, place)[place])
    order = np.argsort(-estimates)
    above = np.cumsum(weights[order])
    return float(estimates[order[above.searchsorted(share * above[-1])]])


class _Plain(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    version: int = Field(ge=0)
    cutoff: float
    uniform_share: float = Field(gt=0, le=1)
    seed: int = Field(ge=0, lt=2**32)
    width: int = Field(ge=1)
    trees: int = Field(ge=1)
    # Little-endian arrays in base64: bytes for the features and float32 for the rest.
    axes: str
    features: str
    thresholds: str
    leaves: str


@dataclass(frozen=True, slots=True)
class Screen:
    version: int
    regressor: Regressor
    cutoff: float
    uniform_share: float
    seed: int

    @property
    def width(self) -> int:
        return int(self.regressor.axes.shape[1])

    def estimate(self, points: Points) -> Floats:
        if points.shape[1] != self.width:
            raise InputError(f"the regressor takes {self.width} features, not {points.shape[1]}")
        return self.regressor.estimate(points)

    def forward(self, points: Points, keys: Indices, stream: int) -> Forwarded:
        """Pick the rows to forward. Draws depend on `stream` and `keys` alone."""
        seed = self.seed + ((stream + 1) << 32)
        candidate = untied(self.estimate(points), seed, keys) > self.cutoff
        uniform = draws(seed, VERIFY, keys) < self.uniform_share
        rows = np.flatnonzero(candidate | uniform)
        return Forwarded(len(points), rows, candidate[rows], uniform[rows], self.uniform_share)

    def to_plain(self) -> dict[str, Any]:
        packed = {
            name: b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
            for name, array in self.regressor.arrays().items()
        }
        return _Plain(
            version=self.version,
            cutoff=self.cutoff,
            uniform_share=self.uniform_share,
            seed=self.seed,
            width=self.width,
            trees=len(self.regressor.leaves),
            **packed,
        ).model_dump()

    @classmethod
    def from_plain(cls, given: Any) -> Self:
        try:
            plain = _Plain.model_validate(given)
            regressor = _unpacked(plain)
        except ValueError as error:
            raise InputError(f"the regressor is damaged: {' '.join(str(error).split())}") from None
        return cls(plain.version, regressor, plain.cutoff, plain.uniform_share, plain.seed)


def _unpacked(plain: _Plain) -> Regressor:
    """Compiled code does not check its indices, so everything that it trusts is checked here."""

    def floats(text: str, *shape: int) -> Points:
        array = np.frombuffer(b64decode(text, validate=True), "<f4").astype(np.float32)
        if not np.isfinite(array).all():
            raise ValueError("it holds a number that is not finite")
        return array.reshape(shape)

    features = np.frombuffer(b64decode(plain.features, validate=True), np.uint8)
    features = features.reshape(plain.trees, -1).copy()
    axes = floats(plain.axes, -1, plain.width)
    if features.shape[1].bit_count() != 1:
        raise ValueError("its trees are not complete")
    if len(axes) > MAX_AXES or features.max() >= (len(axes) or plain.width):
        raise ValueError("a tree splits on a feature that does not exist")
    shape = features.shape
    return Regressor(axes, features, floats(plain.thresholds, *shape), floats(plain.leaves, *shape))
