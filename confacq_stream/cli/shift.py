from pathlib import Path

import click

from confacq_stream._settings import SpaceSettings
from confacq_stream.bias.settings import ShiftSettings
from confacq_stream.cli._command import command
from confacq_stream.cli._findings import changed_columns
from confacq_stream.cli._options import Flags, settings_options
from confacq_stream.cli._output import emit, facts, progress, with_notes
from confacq_stream.formats.tables.options import TableOptions

FILE_OR_STATE = click.Path(exists=True, path_type=Path)


@command(
    example="""
    confacq shift train.csv log.csv
    confacq shift state log.csv --json
    """
)
@click.argument("first", type=FILE_OR_STATE)
@click.argument("second", type=FILE_OR_STATE)
@settings_options(ShiftSettings, "settings", "Testing")
@settings_options(SpaceSettings, "scaling", "Testing")
@settings_options(TableOptions, "reading", "Reading files")
def shift(
    first: Path,
    second: Path,
    settings: Flags[ShiftSettings],
    scaling: Flags[SpaceSettings],
    reading: Flags[TableOptions],
) -> None:
    """Test whether two tables come from one distribution, and name the columns that differ.

    The p-value is the share of random splits of the same rows that differ as much, taking all the
    columns together. Each is also tested alone. Label and id columns are left out.
    FIRST may be a state folder, which stands for its purchases.
    """
    from confacq_stream.jobs.shift import compare_tables

    with progress("Comparing", total=1) as advance:
        result = compare_tables(
            first, second, reading.build(), scaling.build(), settings.build(), advance
        )
    lines = {
        "rows": " and ".join(f"{count:,}" for count in result["rows"]),
        "features": result["features"],
        "verdict": "they differ"
        if result["changed_columns"] or result["p_value"] <= 0.05
        else "no difference is shown",
        "all columns together": f"p-value {result['p_value']:.2g}",
    }
    text = "\n\n".join(filter(None, [facts(lines), changed_columns(result["columns"])]))
    emit(result, with_notes(text, result))
