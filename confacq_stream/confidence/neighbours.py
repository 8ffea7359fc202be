"""Exact nearest neighbours by label."""

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Points
from confacq_stream._compiled import kernel
from confacq_stream.confidence.distance import distance


@kernel
def distances_to(queries: Points, query: int, rows: Points) -> Floats:
    found = np.empty(len(rows))
    for row in range(len(rows)):
        found[row] = distance(queries, query, rows, row)
    return found


def nearest_same_label(
    queries: Points, query_labels: Codes, rows: Points, row_labels: Codes, k: int
) -> Indices:
    """Each query's k nearest rows with its label: ties to the lower row, padded with -1."""
    nearest = np.full((len(queries), k), -1, np.int64)
    for query, label in enumerate(query_labels):
        alike = np.flatnonzero(row_labels == label)
        best = alike[np.argsort(distances_to(queries, query, rows)[alike], kind="stable")[:k]]
        nearest[query, : len(best)] = best
    return nearest
