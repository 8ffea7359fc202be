from pathlib import Path

import click

from confacq_stream.cli._command import command
from confacq_stream.cli._options import state_option
from confacq_stream.cli._output import cell, emit


@command(example="confacq explain digit-0123 --state state")
@click.argument("id")
@state_option()
def explain(id: str, state: Path) -> None:
    """Say why the sample with this ID was bought."""
    from confacq_stream.jobs.explain import explain as explain_purchase
    from confacq_stream.store.ledger.view import LedgerView
    from confacq_stream.store.status import read_totals

    with LedgerView.open(state) as ledger:
        result = read_totals(ledger) | explain_purchase(ledger, id)
    emit(result, "\n".join(map(cell, result["explanation"])))
