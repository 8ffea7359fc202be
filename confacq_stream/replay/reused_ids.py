"""Keeping a further log's rows and labels away from what was bought under the same ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.batches import Batch
from confacq_stream.formats.tables.sameness import same_features
from confacq_stream.replay.bookmarks import Bookmarks, with_first_row
from confacq_stream.store.carrying import bought_features, cells_of
from confacq_stream.store.ledger.view import LedgerView


def refuse_reused_ids(
    log: Path, batches: Iterator[Batch], ledger: LedgerView, space: FeatureSpace
) -> None:
    """A log may repeat an id with other features, if it also has the row that was bought."""
    logs, (first, batches) = ledger.facts().get("logs", {}), with_first_row(log, batches)
    is_only_log = logs.keys() <= {Bookmarks(log, space, logs).name(first)}
    if is_only_log or first.ids[0] == str(first.rows[0]):
        return  # the bookmarks refuse a log that has changed, and a second one with no ids
    bought, met, matched = bought_features(ledger, space), set(), set()
    wanted = pl.Series(list(bought), dtype=pl.String).implode()
    for batch in batches:
        for at in np.flatnonzero(batch.ids.cells.is_in(wanted).to_numpy()).tolist():
            met.add(id := batch.ids[at])
            cells = cells_of(batch.features(at), batch.payload(at))
            if same_features(bought[id], cells | space.likenesses(batch.values[at])):
                matched.add(id)
    if reused := sorted(met - matched):
        raise InputError(
            f"{log} has other features under ids that were bought already: {listed(reused)}. "
            "Give its rows ids of their own, or give another `state`"
        )
