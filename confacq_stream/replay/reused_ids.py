"""Keeping a further log's rows and labels away from what was bought under the same ids."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_batches
from confacq_stream.formats.tables.sameness import same_features
from confacq_stream.replay.bookmarks import Bookmarks, with_first_row
from confacq_stream.store.carrying import cells_of, features_of
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError


def refuse_reused_ids(
    log: Path, folder: Path, space: FeatureSpace, reading: TableOptions, time: str | None
) -> None:
    """A log may repeat an id with other features, if it also has the row that was bought."""
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        logs, ids = ledger.facts().get("logs", {}), ledger.purchase_columns("id")["id"]
        bought = dict(zip(ids, ledger.sources(), strict=True))
        logging.disable(logging.WARNING)  # the replay's own reading gives the same warnings
        try:
            first, batches = with_first_row(log, read_batches(log, space, reading, time))
            is_only_log = logs.keys() <= {Bookmarks(log, space, logs).name(first)}
            if is_only_log or first.ids[0] == str(first.rows[0]):
                return  # the bookmarks see to both
            met, matched, wanted = set(), set(), pl.Series(ids, dtype=pl.String).implode()
            for batch in batches:
                for at in np.flatnonzero(batch.ids.cells.is_in(wanted).to_numpy()).tolist():
                    met.add(id := batch.ids[at])
                    cells = cells_of(batch.features(at), batch.payload(at))
                    if same_features(features_of(bought[id], space), cells):
                        matched.add(id)
        except InputError:
            return  # the replay refuses it too, and can tell whether the flags are the cause
        finally:
            logging.disable(logging.NOTSET)
        if reused := sorted(met - matched):
            raise InputError(
                f"{log} has other features under ids that were bought already: {listed(reused)}. "
                "Give its rows ids of their own, or give another `state`"
            )
