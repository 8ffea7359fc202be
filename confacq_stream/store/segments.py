"""A ledger's estimates for each value of a column."""

from typing import Any

from confacq_stream.estimates import segments
from confacq_stream.estimates.weighted import COLUMNS
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import read_rounds


def read_segments(ledger: LedgerView, column: str, may_refit: bool = True) -> dict[str, Any]:
    """`estimates.by`. The model is fitted again only if the purchases cannot speak for the rest."""
    facts, assessed, settings = (
        ledger.facts(),
        ledger.status().get("assessment", {}),
        ledger.settings(),
    )
    bought = ledger.purchase_columns(*COLUMNS)  # first, as a daemon's own ledger grows meanwhile
    payloads = [each.payload if isinstance(each.payload, dict) else {} for each in ledger.sources()]
    columns = ledger.layout().columns
    embedded = {each.name for each in columns if each.kind == "embedded"}
    kept = dict.fromkeys(
        [*facts.get("flags", {}).get("keep", ()), *(n for p in payloads for n in p)]
    )
    by = segments.By.find(column, columns, [name for name in kept if name not in embedded])
    if by.feature:
        cells = by.cells([purchase.values for purchase in ledger.purchases()])
    else:
        cells = [payload.get(by.name) for payload in payloads]
    in_pool = facts.get("kept_in_pool", {}).get(by.name)
    # A model file runs as code, so it is loaded only where the user names it.
    can_refit = not ledger.fixed().get("model_digest") and not assessed.get("audited")
    if may_refit and can_refit and (by.feature or in_pool):
        from confacq_stream.store.given import stored_books

        return stored_books(ledger).assessment.segments(by, cells, in_pool)
    is_fair = settings.explores and not read_rounds(ledger) and not assessed.get("unpaired")
    cells, costs = cells[: len(bought["label"])], assessed.get("costs", {})
    return segments.over_the_stream(by, cells, bought if is_fair else None, costs)
