from functools import cache
from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.cli._command import command, is_typed
from confacq_stream.cli._findings import next_step, quality
from confacq_stream.cli._options import (
    IN_FILE_OR_STDIN,
    Flags,
    fill_from_state,
    settings_options,
    state_option,
)
from confacq_stream.cli._output import emit, facts
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.settings import KafkaSettings

_LINES = {
    "taken": "taken",
    "taught": "learnt for nothing",
    "sent": "sent",
    "corrected": "corrected",
    "tied": "tied, so still open",
    "withdrawn": "withdrawn",
    "noted": "kept, but not decisive",
    "repeated": "known already",
    "stale": "older than a later answer",
    "empty": "left empty",
    "rejected": "set aside",
    "labelled": "labelled in all",
    "pending": "still pending",
}

model_option = click.option(
    "--model", metavar="FILE", help="The model file that the state was made with, if it was."
)
kafka_options = settings_options(
    KafkaSettings,
    "kafka",
    "Kafka, in place of --state",
    without=["partitions"],
    optional=["brokers", "prefix"],
)


@command(example="confacq label buy.xlsx --state state")
@click.argument("file", type=IN_FILE_OR_STDIN)
@state_option(required=False)
@click.option(
    "--annotator",
    metavar="NAME",
    default="",
    help="Who filled it in, if it has no annotator column. With names, the majority decides.",
)
@click.option(
    "--correct",
    is_flag=True,
    help="Its labels replace those of other sheets. Without it, two sheets with no name that "
    "disagree leave the row open.",
)
@model_option
@settings_options(
    TableOptions,
    "reading",
    "Reading the file",
    only=("label", "id", "separator", "decimal", "date_order", "header_line", "encoding", "sheet"),
)
@kafka_options
def label(
    file: Path,
    state: Path | None,
    annotator: str,
    correct: bool,
    model: str | None,
    reading: Flags[TableOptions],
    kafka: Flags[KafkaSettings],
) -> None:
    """Hand in the id and label columns of a filled-in table.

    An empty cell stays pending, /skip gives a row up, and a changed cell corrects its label.
    Rows that were never asked for are learnt for nothing, if they have the feature columns.
    With --label repeated, each of those columns is an annotator of that name.
    The same file can be handed in as often as you like.
    """
    from confacq_stream.jobs.queues import StateQueue, open_queue
    from confacq_stream.labellers.labeller import serve
    from confacq_stream.labellers.sheet import FilledSheet

    # A config file describes the pool, which our sheets do not resemble, so it is tried second.
    typed = {name: value for name, value in reading.values.items() if is_typed(f"reading_{name}")}
    readings = [TableOptions.checked(**typed), reading.build()]
    if state is not None:  # the file may be a copy of the pool, with its names for id and label
        fill_from_state(state, None, (), reading)
        names = reading.build().model_dump(include={"id", "label", "more_labels"})
        readings.append(readings[1].model_copy(update=names))
    with open_queue(state, model, kafka.values) as queue:
        readings = list(dict.fromkeys(readings))
        taught = set[int]()
        result: dict[str, Any]

        @cache
        def teach() -> set[int]:
            from confacq_stream.jobs.teach import teach_from  # it reads and embeds every row

            if state is not None and isinstance(queue, StateQueue) and file.exists():
                taught.update(teach_from(file, state, readings[-1], model))
            return taught

        try:
            sheet = FilledSheet(queue, file, readings, annotator.strip(), correct, teach)
        except InputError:
            if not teach():
                raise
            result = {"seen": len(taught), "rejected": 0, "corrected_ids": []}  # it has no ids
        else:
            serve(queue, sheet)
            result = sheet.result
        result = queue.totals() | result | {"taught": len(taught)}
    lines = {text: result[name] for name, text in _LINES.items() if result.get(name)}
    if result["corrected_ids"]:
        lines["corrected"] = f"{result['corrected']:,}: {listed(result['corrected_ids'])}"
    lines, step = {"rows": result["seen"], **lines}, ""
    if state is not None and isinstance(queue, StateQueue):
        from confacq_stream.store.ledger.view import LedgerView
        from confacq_stream.store.status import read_status

        with LedgerView.open(state) as ledger:
            status = read_status(ledger)
        lines |= quality(status["estimates"], status["measure"])
        is_unfinished = file.exists() and (result.get("empty") or result["rejected"])
        step = f"\n\n{next_step(status, state, sheet=file if is_unfinished else None)}"
    emit(result, facts(lines) + step)
