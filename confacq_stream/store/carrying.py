"""Bought rows as values of another feature space, for `--carry-over`."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.features.columns import locate
from confacq_stream.features.space import FeatureSpace, Row
from confacq_stream.records.purchase import Bought, row_key
from confacq_stream.store.ledger.records import Given, Source
from confacq_stream.store.ledger.view import LedgerView


def carry(
    purchases: list[Bought],
    sources: list[Source],
    old: Given,
    new: Given,
    read_again: Mapping[str, Any],
) -> list[str]:
    """Give each purchase its new values, or none if it must not be learnt. Returns remarks.

    `read_again` has the cells of bought rows, by id, that a log could still supply.
    """
    space, received, values = new.space, dict[int, Row](), dict[int, Values]()
    # Cells come first, as values have lost the text of unseen categories.
    for purchase, source in zip(purchases, sources, strict=True):
        if (
            row := _row(
                space, read_again.get(purchase.id) or cells_of(source.features, source.payload)
            )
        ) is not None:
            received[purchase.number] = row
    if received:
        unread: dict[int, str] = {}
        found = zip(received, space.from_rows(list(received.values()), unread), strict=True)
        values.update(pair for place, pair in enumerate(found) if place not in unread)
    rest = [p for p in purchases if p.number not in values and len(p.values)]
    if rest and (rows := space.carried(old.space, np.stack([p.values for p in rest]))) is not None:
        values.update(zip((purchase.number for purchase in rest), rows, strict=True))
    lacking, absorbed = len(purchases) - len(values), 0
    added = _added_rows(old, new)
    for purchase in purchases:
        purchase.values = np.asarray(values.get(purchase.number, ()), np.float64)
        if added[key := _key(purchase.values, purchase.label)] > 0:
            added[key] -= 1
            purchase.values, absorbed = np.empty(0), absorbed + 1
    remarks = {
        f"{lacking:,} bought rows lack the columns, so they stay spent but teach nothing": lacking,
        f"{absorbed:,} bought rows are in the training file now, and count once": absorbed,
    }
    return [remark for remark, count in remarks.items() if count]


def cells_of(features: Any, payload: Any) -> dict[str, Any]:
    """A row by name. Embedded text travels as payload."""
    parts = [part for part in (payload, features) if isinstance(part, dict)]
    return {name: cell for part in parts for name, cell in part.items()}


def bought_features(ledger: LedgerView, space: FeatureSpace) -> dict[str, dict[str, Any]]:
    """Each bought id's feature cells, by which a row that reuses the id is told from the first.

    Kept remarks and a model's outputs are left out, as they may change while the row stays.
    """
    names, found = [*(column.name for column in space.plain), *space.embedded], {}
    for id, source in zip(ledger.purchase_columns("id")["id"], ledger.sources(), strict=True):
        cells = cells_of(source.features, source.payload)
        if isinstance(source.features, list):
            cells |= zip(names, source.features, strict=False)
        found[id] = {n: cells[n] for n in names if n in cells and n not in space.images}
    for purchase in ledger.purchases() if space.images else ():
        found[purchase.id] |= space.likenesses(purchase.values)
    return found


def _row(space: FeatureSpace, cells: dict[str, Any]) -> Row | None:
    if None not in locate(space.columns, list(cells)):
        with suppress(InputError):
            return space.read_row(cells)
    return None


def _added_rows(old: Given, new: Given) -> Counter[tuple[bytes, str | None]]:
    """The training rows that are new: `export` puts the bought rows among them."""
    rows = Counter(map(_key, new.train, new.labels))
    before = new.space.carried(old.space, old.train) if old.labels else None
    return rows if before is None else rows - Counter(map(_key, before, old.labels))


def _key(values: Values, label: str | None) -> tuple[bytes, str | None]:
    return row_key(values), label
