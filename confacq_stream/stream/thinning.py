"""A fair draw from the stream, for the upkeep between purchases.

Upkeep comes every so many expected purchases, and the stream is thinned to match. So its cost
follows the budget rather than the traffic.
"""

import math
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream.books.settings import Settings
from confacq_stream.records.block import Block
from confacq_stream.records.draws import KEEP, draws
from confacq_stream.records.snapshot import Part
from confacq_stream.stream.window import LEAST_ROWS

_ROWS_PER_UPKEEP = 25
_PURCHASES_PER_UPKEEP = 2.0
_WINDOW_ROWS_PER_PURCHASE = 50
_IDLE_RATE = 1e-4  # upkeep is rare once nothing more can be bought


class Thinned(NamedTuple):
    """All the samples since the last upkeep whose draw was under `share`."""

    values: Values
    draws: Floats
    share: float
    idle: bool  # nothing could be bought from them


class Thinning(Part):
    STORED = {"due": "due", "share": "_share", "kept": "_kept", "draws": "_draws", "idle": "_idle"}

    def __init__(self, settings: Settings, columns: int, moving: bool) -> None:
        self._settings, self.moving = settings, moving  # whether the draw feeds a window
        self.due = 0  # the sample before which upkeep comes next
        self._share, self._idle = 1.0, False
        self._kept, self._draws = np.empty((0, columns)), np.empty(0)

    def keep(self, block: Block) -> None:
        drawn = draws(self._settings.seed, KEEP, block.numbers)
        if block.candidate is not None:
            self._share = min(self._share, block.uniform_share)
            drawn = np.where(block.uniform, drawn * block.uniform_share, 1.0)
        rows = (drawn < self._share).nonzero()[0]
        if len(rows):
            self._kept = np.concatenate([self._kept, block.values[rows]])
            self._draws = np.concatenate([self._draws, drawn[rows]])

    def take(self) -> Thinned:
        thinned = Thinned(self._kept, self._draws, self._share, self._idle)
        self._kept, self._draws = self._kept[:0], self._draws[:0]
        return thinned

    def bring_forward(self, number: int) -> None:
        self.due = number

    def schedule(
        self, number: int, rate: float, idle: bool, evaluation_rows: int, purchases_a_move: float
    ) -> None:
        self._idle, rate = idle, min(rate, _IDLE_RATE) if idle else rate
        length = (purchases_a_move if self.moving else _PURCHASES_PER_UPKEEP) / rate
        if self._settings.per is not None:
            length = min(length, number)  # early guesses at the traffic are poor
        length = max(_ROWS_PER_UPKEEP, math.ceil(length))
        rows = purchases_a_move * _WINDOW_ROWS_PER_PURCHASE if self.moving else _ROWS_PER_UPKEEP
        self._share = min(1.0, rows / length)
        if self.moving and evaluation_rows < min(LEAST_ROWS, self._settings.window):
            # Scores mean little until the window fills, so it takes every sample until then.
            length, self._share = min(length, LEAST_ROWS // 4), 1.0
        self.due = number + length
