"""The workers' cut-off, set from the rows that they forwarded last.

A process that sees every sample can set it from recent estimates. Behind workers, as many
estimates span several versions of the regressor, and a cut-off from them lets through nothing or
a flood. So the rows are kept, and rated again by the version that is about to go out.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from confacq_stream._arrays import Floats, Points
from confacq_stream.records.block import Forwarded
from confacq_stream.stream.engine import Engine
from confacq_stream.stream.screen import Screen, cutoff_for, untied
from confacq_stream.stream.window import LEAST_ROWS

_ROWS_KEPT = 2048
_TIE_DRAWS = 4096


def screen_for_workers(engine: Engine, fills_window: bool) -> Screen:
    """Only a fair draw may fill the window, so at first every sample is forwarded."""
    filling = fills_window and engine.seen < LEAST_ROWS
    return replace(engine.screen(), uniform_share=1.0) if filling else engine.screen()


class RecentRows:
    def __init__(self) -> None:
        self._parts: deque[tuple[Points, Floats]] = deque()  # with the samples each row stands for
        self._rows = 0

    def add(self, points: Points, forwarded: Forwarded) -> None:
        if len(points):
            self._parts.append(
                (points, np.where(forwarded.candidate, 1, 1 / forwarded.uniform_share))
            )
            self._rows += len(points)
            while self._rows - len(self._parts[0][0]) >= _ROWS_KEPT:
                self._rows -= len(self._parts.popleft()[0])

    def with_cutoff(self, screen: Screen, share: float | None) -> Screen:
        """By default as many samples pass by their estimate as pass at random."""
        return replace(screen, cutoff=self.cutoff(screen, share or screen.uniform_share))

    def cutoff(self, screen: Screen, share: float) -> float:
        """The cut-off that lets this share of the stream through `screen`."""
        if not self._parts:
            return screen.cutoff
        points, weights = map(np.concatenate, zip(*self._parts, strict=True))
        estimates = screen.estimate(points)
        edge = cutoff_for(estimates, weights, share)
        if share == 1:
            return edge
        # One row may stand for many samples with its very estimate, of which only some may pass.
        room = share * weights.sum() - weights[estimates > edge].sum()
        ties_passed = np.clip(room / weights[estimates == edge].sum(), 0, 1)
        ties = untied(np.full(_TIE_DRAWS, edge), screen.seed, np.arange(_TIE_DRAWS))
        return float(np.quantile(ties, 1 - ties_passed))
