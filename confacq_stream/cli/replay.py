from pathlib import Path

import click

from confacq_stream.cli._command import command
from confacq_stream.cli._options import (
    IN_FILE_OR_STDIN,
    Given,
    eval_option,
    json_option,
    out_option,
    settings_options,
    state_option,
    train_option,
)
from confacq_stream.cli._output import emit, progress
from confacq_stream.cli.export import spreadsheet_option
from confacq_stream.cli.status import summary
from confacq_stream.formats.options import TableOptions
from confacq_stream.online.settings import Settings
from confacq_stream.runtime.replay_options import ReplayOptions


@command(example="confacq replay log.csv --train train.csv --budget 50 --state state --out buy.csv")
@click.argument("log", type=IN_FILE_OR_STDIN)
@train_option()
@eval_option("a window over the stream")
@state_option()
@out_option("Where to write the purchases, in the format of its extension.", required=False)
@spreadsheet_option
@json_option()
@settings_options(ReplayOptions, "replaying", "Replaying")
@settings_options(Settings, "settings", "Buying")
@settings_options(TableOptions, "reading", "Reading files")
def replay(
    log: Path,
    train: Path,
    evaluation: Path | None,
    state: Path,
    out: Path | None,
    spreadsheet: bool,
    as_json: bool,
    replaying: Given[ReplayOptions],
    settings: Given[Settings],
    reading: Given[TableOptions],
) -> None:
    """Decide which rows of a log to label, one by one, as if they were arriving.

    LOG is a file, or - for stdin. If it has a label column, a row's label is read once the row is
    bought. The budget is spread over the whole file unless --horizon or --per says otherwise.
    """
    from confacq_stream.runtime.export import check_target, export_purchases
    from confacq_stream.runtime.given import read_given
    from confacq_stream.runtime.ledger_view import LedgerView
    from confacq_stream.runtime.replay import paced
    from confacq_stream.runtime.replay import replay as replay_log

    options, table_options = replaying.build(), reading.build()
    scale = paced(settings.values, 1).scale
    if out is not None:
        check_target(out, state, inputs=(log, train, evaluation))
    with progress("Reading") as advance:
        given = read_given(train, evaluation, table_options, scale, options.time)
        result = replay_log(
            log,
            given,
            table_options,
            state,
            settings.values,
            options,
            lambda done, total: advance(done, total, "Replaying"),
        )
    if out is not None:
        with LedgerView.open(state) as ledger:
            export_purchases(ledger, out, spreadsheet=spreadsheet)
    emit(result, as_json, summary(result, {"seconds": result["seconds"], "purchases in": out}))
