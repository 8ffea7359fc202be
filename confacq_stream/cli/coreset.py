from pathlib import Path

import click

from confacq_stream._errors import InputError
from confacq_stream._settings import SpaceSettings
from confacq_stream.bias.settings import CoresetSettings
from confacq_stream.cli._command import command
from confacq_stream.cli._options import Flags, out_option, settings_options, state_option
from confacq_stream.cli._output import cell, emit, facts, progress, with_notes
from confacq_stream.cli.export import spreadsheet_option
from confacq_stream.cli.shift import FILE_OR_STATE
from confacq_stream.formats.tables.options import TableOptions


@command(
    example="""
    confacq coreset train.csv --size 40 --out coreset.csv
    confacq coreset --state state --size 20 --out coreset.csv
    """
)
@click.argument("file", type=FILE_OR_STATE, required=False)
@state_option(required=False)
@out_option("Where to write the rows and their weights, in the format of its extension.")
@click.option(
    "--probability",
    metavar="COLUMN",
    help="Each row's chance of having been bought. By default `probability`, if FILE has it.",
)
@click.option(
    "--weight-column",
    metavar="NAME",
    default="weight",
    show_default=True,
    help="What to call the weights in the output.",
)
@spreadsheet_option
@settings_options(CoresetSettings, "settings", "Choosing")
@settings_options(SpaceSettings, "scaling", "Choosing")
@settings_options(TableOptions, "reading", "Reading files")
def coreset(
    file: Path | None,
    state: Path | None,
    out: Path,
    probability: str | None,
    weight_column: str,
    spreadsheet: bool | None,
    settings: Flags[CoresetSettings],
    scaling: Flags[SpaceSettings],
    reading: Flags[TableOptions],
) -> None:
    """Draw a small weighted subset of a labelled FILE, or of a run's labelled purchases.

    The subset's weighted logistic loss stays close to that of all the rows. ε is the worst
    relative error found among many parameter vectors round the best fit; it is not a proof.
    """
    from confacq_stream.formats.tables.output import write_table
    from confacq_stream.jobs.coreset import draw_coreset
    from confacq_stream.jobs.export import check_target

    source = file or state
    if source is None:
        raise InputError("give a labelled FILE, or `state`")
    check_target(out, source, inputs=[source])
    scale, chosen = scaling.build(), settings.build()
    with progress("Drawing", total=1) as advance:
        columns, result = draw_coreset(
            source, reading.build(), scale, probability, weight_column, chosen, advance
        )
        write_table(out, columns, bool(spreadsheet))  # they are rows to train on
    lines = {
        "kept": f"{result['size']:,} of {result['rows']:,} rows",
        "method": result["method"],
        "inclusion probabilities": "used" if result["probabilities"] else "none given",
        "measured ε": result["epsilon"],
        "measured on": f"{result['vectors']:,} parameter vectors "
        f"within {cell(result['radius'])} of the best fit",
        "effective sample size": result["effective_sample_size"],
        "written to": out,
    }
    emit(result | {"out": out}, with_notes(facts(lines), result))
