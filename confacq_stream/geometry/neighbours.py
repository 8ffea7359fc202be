"""Exact nearest neighbours by label."""

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.geometry.distance import Balls
from confacq_stream.geometry.influence import InfluenceTable, Pairs
from confacq_stream.geometry.search import Search, checked


def nearest_same_label(
    queries: Points, query_labels: Codes, rows: Points, row_labels: Codes, k: int
) -> Indices:
    """Each query's k nearest rows with its label: ties to the lower row, padded with -1."""
    nearest = np.full((len(queries), k), -1)
    if not k:
        return nearest
    gaps, radius = np.full(nearest.shape, np.inf), np.full(len(queries), np.inf)

    def shrink(found: Indices, table: InfluenceTable) -> None:
        _insert(found, table.pairs, nearest, gaps, radius)

    centres = checked(queries, query_labels, queries.shape[1])
    Search(Balls(*centres, radius, np.zeros(len(queries)))).close_in(rows, row_labels, shrink)
    return nearest


@kernel
def _insert(rows: Indices, pairs: Pairs, nearest: Indices, gaps: Floats, radius: Floats) -> None:
    (starts, members, distances, _), k = pairs, nearest.shape[1]
    for i in range(len(starts) - 1):
        for pair in range(starts[i], starts[i + 1]):
            query, gap, row = members[pair], distances[pair], rows[i]
            place = k
            while place and (gap, row) < (gaps[query, place - 1], nearest[query, place - 1]):
                place -= 1
            for later in range(k - 1, place, -1):
                gaps[query, later] = gaps[query, later - 1]
                nearest[query, later] = nearest[query, later - 1]
            if place < k:
                gaps[query, place], nearest[query, place] = gap, row
                # Just past the last, so that a lower row at the same distance is still found.
                radius[query] = np.nextafter(gaps[query, k - 1], np.inf)
