"""A fair draw from the stream, for the assessment: its latest rows, and sums over all of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Mask, Values
from confacq_stream.estimates.estimates import Totals
from confacq_stream.records.snapshot import Part, Stored

RECENT_ROWS = 1024
_MOST_WAITING = 256


class Sums(NamedTuple):
    totals: Totals
    by_class: Floats  # the weighted sum of chances over the rows predicted to be of each class
    rows: Floats  # the weight of those rows

    def plus(self, codes: Codes, chances: Floats, weights: Floats) -> "Sums":
        def added(sums: Floats, terms: Floats) -> Floats:
            more = np.bincount(codes, terms, len(sums)).astype(np.float64)
            more[: len(sums)] += sums
            return more

        by_class = added(self.by_class, chances * weights), added(self.rows, weights)
        return Sums(self.totals.plus(chances, weights), *by_class)


class StreamSample(Part):
    """Rows wait to be summed together, as a batch is cheap and chances change only at a refresh."""

    recent: Floats
    entered: int  # rows, since the recent ones were last forgotten
    waiting: Floats
    weights: Floats  # of the waiting rows
    _codes: Codes  # of the first waiting rows
    _chances: Floats

    STORED = {name: name for name in ("recent", "entered", "waiting", "weights", "whole")}

    def __init__(self, no_rows: Values, whole: bool) -> None:
        self.sums = Sums(Totals(), np.zeros(0), np.zeros(0))
        self.whole = whole  # whether the sums go back to the first purchase
        self.forget_rows(no_rows)

    @property
    def is_crowded(self) -> bool:
        return len(self.waiting) >= _MOST_WAITING

    def state(self) -> Stored:
        return super().state() | self.sums._asdict() | {"totals": np.array(self.sums.totals)}

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self.sums = Sums(Totals(*stored["totals"].tolist()), stored["by_class"], stored["rows"])

    def add(self, values: Values, weight: float, summed: Mask) -> None:
        self.waiting = np.concatenate([self.waiting, values[summed]])
        self.weights = np.concatenate([self.weights, np.full(summed.sum(), weight)])
        values = values[-RECENT_ROWS:]
        if room := RECENT_ROWS - len(self.recent):
            self.recent = np.concatenate([self.recent, values[:room]])
        # A ring, so that a commit writes only the rows that are new.
        self.recent[(self.entered + np.arange(len(values))) % RECENT_ROWS] = values
        self.entered += len(values)

    def summed(self, chances: Callable[[Values], tuple[Codes, Floats]]) -> Sums:
        """The sums with the waiting rows. Each one's chance is worked out only once."""
        if len(new := self.waiting[len(self._codes) :]):
            codes, found = chances(new)
            self._codes = np.concatenate([self._codes, codes])
            self._chances = np.concatenate([self._chances, found])
        return self.sums.plus(self._codes, self._chances, self.weights)

    def settle(self, sums: Sums) -> None:
        """`sums` take in the waiting rows."""
        self.sums, self.waiting, self.weights = sums, self.waiting[:0], self.weights[:0]
        self._codes, self._chances = np.empty(0, np.int32), np.empty(0)

    def forget_rows(self, no_rows: Values) -> None:
        self.recent = self.waiting = no_rows.astype(np.float64)
        self.entered, self.weights = 0, np.empty(0)
        self.settle(self.sums)

    def forget_recent(self) -> None:
        self.recent, self.entered = self.recent[:0], 0
