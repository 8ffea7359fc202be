from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream.cli._command import command
from confacq_stream.cli._options import json_option, out_option, state_option
from confacq_stream.cli._output import emit, facts

spreadsheet_option = click.option(
    "--spreadsheet",
    is_flag=True,
    help="In CSV and TSV, put ' before text that a spreadsheet would run as a formula.",
)


@command(
    example="""
    confacq export --state state --out purchases.csv --weights
    confacq export --state state --what training --out enlarged.csv
    """
)
@state_option()
@out_option("Where to write. A table takes the format of its extension.")
@click.option(
    "--what",
    type=click.Choice(["purchases", "training", "model", "regressor"]),
    default="purchases",
    show_default=True,
    help="The purchases; the training set with the bought labels added; the current classifier, "
    "saved by joblib; or the regressor, for confacq screen.",
)
@click.option(
    "--weights",
    type=click.Choice(["inverse", "surrogate", "post-stratified"]),
    is_flag=False,
    flag_value="inverse",
    help="Add a weight column that corrects the purchases' skew. Alone, the flag means inverse.",
)
@spreadsheet_option
@click.option(
    "--model",
    metavar="FILE",
    help="The model file that the run started from, if it did. Needed for its model and regressor.",
)
@json_option()
def export(
    state: Path,
    out: Path,
    what: str,
    weights: Any,
    spreadsheet: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Write what a run has bought, or what it has learnt. The run may still be going."""
    from confacq_stream.runtime import export as exports
    from confacq_stream.runtime.ledger_view import LedgerView
    from confacq_stream.runtime.status import read_totals

    tables = {"purchases": exports.export_purchases, "training": exports.export_training}
    models = {"model": exports.export_model, "regressor": exports.export_regressor}
    if what in models and weights is not None:
        raise InputError(f"`weights` are a column of a table, and the {what} is not one")
    with LedgerView.open(state) as ledger:
        exports.check_target(out, state, table=what in tables)
        result = read_totals(ledger) | {"what": what, "out": out}
        if what in tables:
            result |= tables[what](ledger, out, weights, spreadsheet)
        else:
            models[what](ledger, out, model)
    shown = {f"{what} in": out} | {
        name.replace("_", " "): result[name]
        for name in ("rows", "weights", "effective_sample_size")
        if name in result
    }
    emit(result, as_json, "\n".join([facts(shown), *result.get("notes", [])]))
