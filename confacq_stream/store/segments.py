"""A ledger's estimates for each value of a column."""

from typing import Any

from confacq_stream.estimates.segments import By
from confacq_stream.estimates.status import Standing
from confacq_stream.estimates.weighted import COLUMNS
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import read_rounds


def standing(ledger: LedgerView, status: dict[str, Any]) -> Standing:
    explores = ledger.settings().explores and not read_rounds(ledger)
    return Standing(status, ledger.purchase_columns(*COLUMNS), explores)


def read_segments(ledger: LedgerView, column: str, may_refit: bool = True) -> dict[str, Any]:
    """`estimates.by`. The model is fitted again only if the purchases cannot speak for the rest."""
    facts, found = ledger.facts(), standing(ledger, ledger.status())  # before the ledger grows
    payloads = [each.payload if isinstance(each.payload, dict) else {} for each in ledger.sources()]
    columns = ledger.layout().columns
    embedded = {each.name for each in columns if each.kind == "embedded"}
    kept = dict.fromkeys(
        [*facts.get("flags", {}).get("keep", ()), *(n for p in payloads for n in p)]
    )
    by = By.find(column, columns, [name for name in kept if name not in embedded])
    if by.feature:
        cells = by.cells([purchase.values for purchase in ledger.purchases()])
    else:
        cells = [payload.get(by.name) for payload in payloads]
    in_pool = facts.get("kept_in_pool", {}).get(by.name)

    def as_it_is() -> dict[str, Any]:
        from confacq_stream.store.given import stored_books

        return stored_books(ledger).assessment.segments(by, cells, in_pool)

    # A model file runs as code, so it is loaded only where the user names it.
    can_refit = may_refit and not ledger.fixed().get("model_digest") and (by.feature or in_pool)
    return found.segments(by, cells, as_it_is if can_refit else None)
