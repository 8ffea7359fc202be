from collections.abc import Mapping
from pathlib import Path
from shlex import quote
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream._settings import ClassSettings
from confacq_stream.cli._command import command, is_typed
from confacq_stream.cli._findings import breakdowns, keep_segments, quality
from confacq_stream.cli._options import (
    IN_FILE,
    IN_FILE_OR_STDIN,
    Flags,
    fill_from_state,
    out_option,
    settings_options,
    state_option,
    train_option,
    unset_option,
)
from confacq_stream.cli._output import emit, facts, progress, with_notes
from confacq_stream.cli.export import spreadsheet_option
from confacq_stream.estimates.wording import no_better
from confacq_stream.formats.tables.options import TableOptions


@command(
    example="""
    confacq score log.csv --train train.csv --out scores.csv
    confacq score log.csv --train train.csv --labelled eval.csv --accept 0.95 --out scores.csv
    confacq score tickets.csv --embed text --classes classes.txt --out scores.csv
    """
)
@click.argument("rows", type=IN_FILE_OR_STDIN)
@train_option(required=False)
@state_option(required=False)
@unset_option
@click.option(
    "--labelled",
    type=IN_FILE,
    help="A fair sample of rows like ROWS, with labels that the model has not learnt from.",
)
@click.option(
    "--accept",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="ACCURACY",
    help="Mark the predictions that can go unchecked at this accuracy, such as 0.95. "
    "It is certified on --labelled, or on the state's fair purchases.",
)
@out_option("Where to write the scores, in the format of its extension.")
@spreadsheet_option
@settings_options(ClassSettings, "settings", "Classifying")
@settings_options(TableOptions, "reading", "Reading files")
def score(
    rows: Path,
    train: tuple[Path, ...] | None,
    state: Path | None,
    unset: tuple[str, ...],
    labelled: Path | None,
    accept: float | None,
    out: Path,
    spreadsheet: bool | None,
    settings: Flags[ClassSettings],
    reading: Flags[TableOptions],
) -> None:
    """Give the classifier's prediction for each row, and the chance that it is right.

    The classifier is fitted on --train, or is that of --state. With --embed, the names in --classes
    are enough. The column `confidence` is a distance: half of how much nearer a row is to a
    training row of the predicted class than to one of any other.
    """
    from confacq_stream.formats.tables.output import write_table
    from confacq_stream.jobs.export import check_target
    from confacq_stream.jobs.score import Basis, Scored, score_file
    from confacq_stream.jobs.sheets import with_cells
    from confacq_stream.store.given import read_given

    if accept != accept:
        raise InputError("`accept` must be a number between 0 and 1")
    if is_typed("train") and is_typed("state"):
        raise InputError("give `train` or `state`, not both")
    if state and not is_typed("train"):
        train = None  # a config file may name both, and the state has learnt its training rows
        fill_from_state(state, None, unset, reading)
    keep_segments(settings, reading, train, rows, state)
    chosen, options = settings.build(), reading.build()
    check_target(out, state, inputs=[rows, *(train or ()), labelled])
    with progress("Scoring"):
        if train or (chosen.classes and options.embed and not state):
            given = read_given(
                train, None, options, chosen.scale, first_rows=rows, classes=chosen.classes
            )
            scored = Scored.read(rows, labelled, given, options, chosen.by)
            basis = Basis.of_training(given, chosen, scored)
        elif state:
            model = settings.values.get("model")
            basis = Basis.of_state(state, model, None if labelled else accept, chosen.cost)
            scored = Scored.read(rows, labelled, basis.given, options, chosen.by)
        else:
            raise InputError("give `train`, the `state` of a run, or `classes` with `embed`")
        columns, result = score_file(scored, basis, accept)
        columns = with_cells(columns, {name: scored.batch.kept[name] for name in options.keep})
        write_table(out, columns, spreadsheet)
    estimates = result["estimates"]
    lines = {
        "scored": f"{result['seen']:,} rows",
        **({"rejected": result["rejected"]} if result["rejected"] else {}),
        **{name.removesuffix(" now"): line for name, line in quality(estimates).items()},
        **({"accepted": _accepted(result["accept"])} if accept else {}),
        "written to": out,
    }
    if useless := no_better(estimates):
        result["notes"].append(f"Warning: {useless}")
    if accept and (more := result["accept"]["more_labels"]):
        result["notes"].append(_asking(more, accept, rows, None if train or labelled else state))
    emit(result, with_notes("\n\n".join([facts(lines), *breakdowns(estimates)]), result))


def _asking(more: int, accept: float, rows: Path, state: Path | None) -> str:
    """How to come by the fair labels that a promise lacks."""
    from confacq_stream.store.ledger.view import made_by

    if state is None or made_by(state) != "select":
        return "Rows that are drawn at random and labelled go in `labelled`."
    flags = f"--state {quote(str(state))} --resume --accept {accept} --budget {more}"
    return f"Next: confacq select {quote(str(rows))} {flags} --out check.csv"


def _accepted(found: Mapping[str, Any]) -> str:
    promise, labels = f"{100 * found['accuracy']:g}%", f"{found['fair_labels']:,} fair labels"
    if found["accepted"]:
        share = f"{found['accepted']:,} rows ({found['share']:.0%})"
        return f"{share}, at least {promise} right; {1 - found['risk']:.0%} sure, from {labels}"
    if found["more_labels"] is None:
        return f"none: even the surest predictions seem to be under {promise} right"
    return f"none on {labels}; about {found['more_labels']:,} more would do"
