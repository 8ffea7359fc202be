from pathlib import Path

import click

from confacq_stream._settings import SpaceSettings
from confacq_stream.bias.settings import ShiftSettings
from confacq_stream.cli._command import command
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
    """Test whether the features of two tables come from one distribution.

    MMD² is the size of the difference: about 0 for none, and at most 2. The p-value is the share
    of random splits of the same rows that differ as much. Label and id columns are left out.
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
        "bandwidth": result["bandwidth"],
        "MMD²": result["mmd2"],
        "p-value": f"{result['p_value']:.4g} ({result['permutations']:,} permutations)",
        "at the 5% level": "they differ" if result["p_value"] <= 0.05 else "no difference is shown",
    }
    emit(result, with_notes(facts(lines), result))
