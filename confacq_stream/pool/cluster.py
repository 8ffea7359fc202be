"""A pool whose rows stay on the workers of a Dask cluster.

A row's pairs do not depend on the rows beside it, so tables built block by block join into the very
table that one machine builds, and the methods run unchanged on this side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from confacq_stream._arrays import Codes, Floats, Indices, Points, Values
from confacq_stream._progress import Progress, no_progress
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.geometry.influence import Gatherer, InfluenceTable, TooManyPairsError
from confacq_stream.policies.base import Policy
from confacq_stream.pool.copies import Fingerprints, fingerprints
from confacq_stream.pool.pool import Pool, WeighedPolicy, totals_of

# A part of the pool this small is fetched and handled here.
_MOST_FETCHED = 1024
# A block may hold this many times its share of the pool's pairs before it counts as dense.
_UNEVENNESS = 8


@dataclass(frozen=True)
class Scattered:
    """The rows of an array that is held in blocks on workers. Indexing fetches them."""

    client: Any
    blocks: Sequence[Any]  # futures, in order
    starts: Indices  # each block's first row, counting through all the blocks
    rows: Indices  # the rows that this array shows

    def __len__(self) -> int:
        return len(self.rows)

    def view(self, rows: Indices) -> Self:
        return replace(self, rows=self.rows[rows])

    def __getitem__(self, rows: Indices) -> Values:
        return _in_order(*zip(*self.view(rows).map(np.asarray), strict=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        return np.asarray(self._whole, dtype, copy=copy)

    @cached_property
    def _whole(self) -> Values:
        return self[np.arange(len(self))]

    def map(
        self, work: Callable[..., Any], columns: Sequence[Any] = (), shared: Sequence[Any] = ()
    ) -> Iterator[tuple[Indices, Any]]:
        """`work(rows, *their part of columns, *shared)` where each block is, with the rows' places.

        Results come as they are ready. Work that is not yet done is dropped if the caller stops.
        """
        from distributed import as_completed

        homes = np.searchsorted(self.starts, self.rows, side="right") - 1
        order = np.argsort(homes, kind="stable")
        sent = self.client.scatter(list(shared), hash=False) if shared else []
        places = {}
        for here in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1):
            home = homes[here[0]] if len(here) else 0
            rows = self.blocks[home], self.rows[here] - self.starts[home]
            given = *(column[here] for column in columns), *sent
            places[self.client.submit(_on_rows, work, *rows, *given, pure=False)] = here
        for done in as_completed(list(places), loop=self.client.loop):
            yield places.pop(done), done.result()

    def converted(self, convert: Callable[[Values], Values]) -> Self:
        """The same rows, with every block converted where it is."""
        return replace(self, blocks=self.client.map(convert, self.blocks, pure=False))


@dataclass(frozen=True)
class ClusterPool(Pool):
    """Labels and factors are kept here. `points` is `Scattered`, and is searched where it is."""

    @classmethod
    def rated(cls, values: Values, policy: Policy) -> Self:
        scattered, classifier = cast(Scattered, values), policy.classifier
        places, parts = zip(*scattered.map(_rate, shared=(policy,)), strict=True)
        # A worker's copy of the classifier numbers for itself any class that is new to it.
        known = [np.array([*map(classifier.code, part[0])] or [0], np.int32) for part in parts]
        codes = [ours[part[1]] for ours, part in zip(known, parts, strict=True)]
        labels, factors = _in_order(places, codes), _in_order(places, [part[2] for part in parts])
        points = cast(Points, scattered.converted(policy.metric.points))
        return cls(points, labels, factors, np.full(len(values), -1))

    @property
    def _scattered(self) -> Scattered:
        return cast(Scattered, self.points)

    def subset(self, rows: Indices) -> Pool:
        if len(rows) <= _MOST_FETCHED:
            return super().subset(rows)
        points = cast(Points, self._scattered.view(rows))
        return ClusterPool(points, self.labels[rows], self.factors[rows], self.own[rows])

    def influence(
        self, evaluation: EvaluationSet, limit: int | None = None, progress: Progress = no_progress
    ) -> InfluenceTable:
        a_row = None if limit is None else _UNEVENNESS * limit / len(self)
        gatherer = Gatherer(limit, progress)
        for here, table in self._search(_influence, evaluation, a_row):
            if table is None:
                raise TooManyPairsError
            gatherer.take(here, table)
        return gatherer.table()

    def totals(self, evaluation: EvaluationSet, pricing: WeighedPolicy | None = None) -> Floats:
        return _in_order(*zip(*self._search(totals_of, evaluation, pricing), strict=True))

    def fingerprints(self) -> Fingerprints:
        return _in_order(*zip(*self._scattered.map(fingerprints), strict=True))

    def _search(self, work: Callable[..., Any], *shared: Any) -> Iterator[tuple[Indices, Any]]:
        return self._scattered.map(work, (self.labels, self.own), shared)


def _in_order(places: Sequence[Indices], parts: Sequence[Any]) -> NDArray[Any]:
    whole = np.empty((sum(map(len, places)), *parts[0].shape[1:]), parts[0].dtype)
    for here, part in zip(places, parts, strict=True):
        whole[here] = part
    return whole


def _on_rows(work: Callable[..., Any], block: Values, rows: Indices, *given: Any) -> Any:
    return work(block[rows], *given)


def _rate(values: Values, policy: Policy) -> tuple[list[str], Codes, Floats]:
    pool = Pool.rated(values, policy)
    return list(policy.classifier.classes), pool.labels, pool.factors


def _influence(
    points: Points, labels: Codes, own: Indices, evaluation: EvaluationSet, a_row: float | None
) -> InfluenceTable | None:
    """None rather than an error, which the worker would log as a failure."""
    limit = None if a_row is None else int(a_row * len(points))
    try:
        return evaluation.influence(points, labels, own, limit)
    except TooManyPairsError:
        return None
