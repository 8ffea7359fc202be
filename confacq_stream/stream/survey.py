"""Rows from all along the stream, from which `status` tells what changed in it, and when."""

import numpy as np

from confacq_stream.records.snapshot import Part, Stored
from confacq_stream.stream.thinning import Thinned

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 3000, 600, 2**18
_KEPT_WHEN_FULL = 0.8


class Survey(Part):
    """A row's chance of staying falls with the root of its age, so that however long the run,
    there are rows both from its start and from its last day."""

    def __init__(self, width: int) -> None:
        room = int(np.clip(_MOST_CELLS // width, _FEWEST_ROWS, _MOST_ROWS))
        self._rows = np.empty((room, width), np.float32)
        self._places = np.empty((room, 3))  # sample, time, draw
        self._count = 0
        self._last = np.full(2, np.nan)  # the sample and time of the last look

    def state(self) -> Stored:
        count = self._count
        return {"rows": self._rows[:count], "places": self._places[:count], "last": self._last}

    def restore(self, stored: Stored) -> None:
        self._count, self._last = len(stored["rows"]), stored["last"]
        self._rows[: self._count], self._places[: self._count] = stored["rows"], stored["places"]

    def add(self, fair: Thinned, sample: int, time: float | None) -> None:
        """The rows are taken to be evenly spread since the last look, which was not long ago."""
        now = np.array([sample, np.nan if time is None else time])
        before, self._last = np.where(np.isnan(self._last), now, self._last), now
        spare = int(len(self._rows) * (1 - _KEPT_WHEN_FULL))
        for start in range(0, total := len(fair.values), spare):
            stop = min(start + spare, total)
            if self._count + stop - start > len(self._rows):
                self._thin(sample)
            new = slice(self._count, self._count + stop - start)
            self._rows[new] = fair.values[start:stop, : self._rows.shape[1]]
            self._places[new, :2] = before + np.arange(start, stop)[:, None] / total * (
                now - before
            )
            self._places[new, 2], self._count = fair.draws[start:stop], new.stop

    def _thin(self, sample: int) -> None:
        samples, _, draws = self._places[: self._count].T
        self._count = int(len(self._rows) * _KEPT_WHEN_FULL)
        kept = np.sort(np.argsort(draws * np.sqrt(sample + 1 - samples))[: self._count])
        self._rows[: self._count], self._places[: self._count] = (
            self._rows[kept],
            self._places[kept],
        )
