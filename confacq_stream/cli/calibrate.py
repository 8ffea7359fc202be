from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from confacq_stream._settings import AS_IN_THE_PAPER
from confacq_stream.books.settings import Settings
from confacq_stream.cli._command import command
from confacq_stream.cli._config import VERSION
from confacq_stream.cli._options import (
    IN_FILE_OR_STDIN,
    Flags,
    eval_option,
    out_option,
    settings_options,
    train_option,
)
from confacq_stream.cli._output import cell, emit, progress, table, with_notes
from confacq_stream.cli.compare import JUDGED, classes_text, judged_cells, spread_text, start_text
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.pool.settings import CalibrationSettings

_USUAL_OUT = Path("confacq.toml")


@command(example="confacq calibrate log.csv --train train.csv --budget 50 --seeds 2")
@click.argument("log", type=IN_FILE_OR_STDIN)
@train_option(required=False)
@eval_option("a window over the stream, or the pool itself")
@out_option(f"The config file to write.  [default: {_USUAL_OUT}]", required=False)
@settings_options(CalibrationSettings, "calibrating", "Calibrating")
@settings_options(Settings, "settings", "Buying", without=("policy", "predict", "by"))
@settings_options(TableOptions, "reading", "Reading files")
def calibrate(
    log: Path,
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    out: Path | None,
    calibrating: Flags[CalibrationSettings],
    settings: Flags[Settings],
    reading: Flags[TableOptions],
) -> None:
    """Measure what each way of buying gains and costs on a log, and write a config file.

    The stream's scorers are set against the exact methods of `confacq select`, and --delta-b, k,
    --verify-share and the budget are swept. The classifier stays frozen while rows are bought. If
    LOG has labels, it is then refitted and judged by accuracy too. The objective is the paper's
    confidence unless you name another. The config file keeps it, and the settings that you give.
    """
    from confacq_stream._threads import using
    from confacq_stream.formats.tables.output import check_output
    from confacq_stream.jobs.calibrate import calibrate as calibrate_on
    from confacq_stream.jobs.calibrate import refuse_to_replace, write_config
    from confacq_stream.jobs.select import read_usable
    from confacq_stream.replay.log import paced
    from confacq_stream.store.given import Files

    options, table_options = calibrating.build(), reading.build()
    values = AS_IN_THE_PAPER | settings.values
    chosen = paced(values, 1)
    if out is None:
        refuse_to_replace(out := _USUAL_OUT)
    check_output(out, table=False, inputs=(log, *(train or ()), evaluation))
    with progress("Reading") as advance, using(chosen.threads):
        given = Files(train, evaluation, None, table_options).read(chosen, log)
        rows = read_usable(log, given, table_options)
        result = calibrate_on(rows, given, values, options, advance)
    write_config(out, VERSION, values | reading.values, result["recommended"])
    emit(result | {"config": out}, with_notes(_text(result, out), result))


def _text(result: Mapping[str, Any], out: Path) -> str:
    rows: list[tuple[object, ...]] = []
    before = result["before"]
    judged = JUDGED if before["accuracy"] else ()
    for name, trials in result["sweeps"].items():
        for place, trial in enumerate(trials):
            gain, spread, share = trial["gain"], trial["gain_sd"], trial["share"]
            rows.append(
                (
                    "" if place else name.replace("_", "-"),
                    _name(trial, name),
                    round(trial["spent"]),
                    *(judged_cells(trial) if judged else ()),
                    spread_text(
                        None if gain is None else {"mean": gain, "sd": spread}, "+.3g", ".2g"
                    ),
                    None if share is None else f"{share:.2f}",
                    f"{trial['seconds']:.3f}",
                )
            )
    header = ("sweep", "buying by", "spent", *judged, "confidence", "share of SA", "CPU seconds")
    chosen = " ".join(f"--{_flag(*setting)}" for setting in result["recommended"].items())
    parts = [table(header, rows)]
    if judged:
        parts += start_text(before), classes_text(before, {"recommended": result["outcome"]})
    return "\n\n".join(parts) + (
        "\n\n"
        f"Bought from {result['seen']:,} rows and judged on {result['held_out']:,} others, "
        f"over {result['seeds']} split(s).\n"
        f"The cheapest settings that gain as much {result['judged_by']} as the best: {chosen}\n"
        f"They are in {cell(out)}, for --config."
    )


def _name(trial: Mapping[str, Any], swept: str) -> str:
    settings = trial["settings"]
    name = f"{trial['mode']} {settings.get('method') or settings['scorer']}"
    return f"{name}, {_flag(swept, settings[swept])}" if swept != "method" else name


def _flag(name: str, value: object) -> str:
    return f"{name.replace('_', '-')} {cell(value)}"
