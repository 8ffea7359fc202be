from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream._settings import AS_IN_THE_PAPER
from confacq_stream.cli._command import command, is_typed
from confacq_stream.cli._findings import breakdowns, keep_segments, next_step, quality
from confacq_stream.cli._options import (
    FOLDER,
    IN_FILE_OR_STDIN,
    OUT_FILE,
    Flags,
    eval_option,
    fill_from_state,
    llm_options,
    out_option,
    require_budget,
    settings_options,
    train_option,
    unset_option,
)
from confacq_stream.cli._output import cell, emit, facts, progress, with_notes
from confacq_stream.cli.export import spreadsheet_option
from confacq_stream.cli.replay import carry_over_option, test_option
from confacq_stream.cli.status import usage_lines
from confacq_stream.estimates import wording
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.labellers.llm_settings import LlmSettings
from confacq_stream.pool.settings import PromiseSettings, SelectSettings


@command(
    example="""
    confacq select log.csv --train train.csv --budget 50 --state state --out buy.csv
    confacq select log.csv --state state --resume --budget 50 --out round2.xlsx
    confacq select tickets.csv --embed text --classes classes.txt --budget 1000 --state tickets \\
        --llm http://localhost:8080/v1 --llm-model NAME --predictions labels.csv
    """
)
@click.argument("pool", type=IN_FILE_OR_STDIN)
@train_option(required=False)
@eval_option("the pool itself")
@out_option("Where to write the chosen rows, in the format of its extension.", required=False)
@click.option(
    "--predictions",
    type=OUT_FILE,
    help="Where to write a label for every row: the labeller's, or else the model's. "
    "With --resume, and no --budget, --out or --llm, nothing more is bought.",
)
@click.option(
    "--state",
    type=FOLDER,
    metavar="DIR",
    help="A folder to keep the selection in, for label, status, export, report and more rounds.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="Pick another --budget rows, having learnt from the labels in --state. "
    "The training rows, columns, budget, model and objective need not be given again. "
    "With --llm or --accept, go on until --budget is spent in all.",
)
@carry_over_option
@unset_option
@test_option
@click.option(
    "--candidates",
    is_flag=True,
    help="Buy nothing. Write the ids and features of the rows that the knn- methods choose among.",
)
@click.option(
    "--dask",
    metavar="ADDRESS",
    help="A Dask scheduler, whose workers read POOL from the same path and score it.",
)
@spreadsheet_option
@settings_options(SelectSettings, "settings", "Selecting", optional=["budget"])
@settings_options(PromiseSettings, "promise", "Selecting")
@llm_options
@settings_options(TableOptions, "reading", "Reading files")
def select(
    pool: Path,
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    out: Path | None,
    predictions: Path | None,
    state: Path | None,
    resume: bool,
    carry_over: bool,
    unset: tuple[str, ...],
    test: Path | None,
    candidates: bool,
    dask: str | None,
    spreadsheet: bool | None,
    settings: Flags[SelectSettings],
    promise: Flags[PromiseSettings],
    llm: Flags[LlmSettings],
    reading: Flags[TableOptions],
) -> None:
    """Pick the rows of a pool that are most worth labelling.

    POOL is a file, or - for stdin. It needs no labels. If it has a label column, --refit-every
    refits the classifier on the labels of the rows bought so far. With --llm the rounds run by
    themselves, and --budget is the most calls that are answered.
    """
    typed = list(filter(is_typed, ("resume", "test")))
    if typed and (state is None or candidates):
        raise InputError(f"`{typed[0]}` needs `state`, and is not for `candidates`")
    if dask and candidates:
        raise InputError("`candidates` needs the whole pool on one machine, so leave out `dask`")
    if candidates and (predictions or llm.values or promise.values):
        raise InputError("`candidates` buys nothing: leave out `predictions`, `llm` and `accept`")
    if out is None and predictions is None:
        raise InputError("give `out` for the rows to label, or `predictions` for a label for each")

    from confacq_stream.formats.tables.predictions import check_predictions
    from confacq_stream.jobs.cluster import connect
    from confacq_stream.jobs.export import check_target
    from confacq_stream.jobs.select import SelectJob, lacks_labels, select_once, write_candidates
    from confacq_stream.jobs.select_labelled import select_labelled
    from confacq_stream.jobs.select_rounds import Keeping, passing_state, select_round
    from confacq_stream.jobs.selection_record import settings_without_ledger
    from confacq_stream.labellers.llm import Llm
    from confacq_stream.store.given import Files
    from confacq_stream.store.ledger.view import LedgerView, made_by
    from confacq_stream.store.status import read_status

    # One config file may serve all commands, so its `state` and `resume` may be a replay's.
    is_anothers = state is not None and made_by(state) not in (None, "select")
    resume = resume and (is_typed("resume") or not is_anothers)
    server = llm.build()
    buys = bool(out or server.llm or "budget" in settings.values or not (state and resume))
    if state and resume:
        # A round for people promises nothing, whatever the rounds before it did.
        promises = [promise] if server.llm or not out else []
        fill_from_state(state, "select", unset, settings, reading, *promises)
    elif is_anothers and not (candidates or is_typed("state")):
        state = None
    require_budget(settings, state)
    keep_segments(settings, reading, train, pool, state if resume else None)
    earlier = settings_without_ledger(state) if state and resume else {}
    chosen = settings.build(**AS_IN_THE_PAPER if candidates else earlier)
    inputs = (pool, *(train or ()), evaluation, test, server.instructions)
    if out:
        check_target(out, state, inputs=inputs)
    if predictions:
        check_predictions(predictions, (*inputs, out))
    status, tables, step = None, [], ""
    with ExitStack() as stack:
        labeller = stack.enter_context(Llm(server, chosen)) if server.llm else None
        cluster = stack.enter_context(connect(dask)) if dask else None
        files = Files(train, evaluation, test, reading.build())
        advance, accept = stack.enter_context(progress("Reading")), promise.build().accept
        job = SelectJob(pool, files, out, spreadsheet, chosen, cluster, advance)
        job = job._replace(predictions=predictions, llm=labeller, accept=accept, buys=buys)
        is_for_people = out and resume and not (labeller or predictions)
        if accept and is_for_people and lacks_labels(pool, files.reading):
            job = job._replace(accept=None, checks=True)
        if candidates:
            result = write_candidates(job)
            lines = {name: result[name] for name in ("seen", "rejected", "candidates", "k")}
        elif job.is_one_round and not (state or predictions):
            lines = _lines(result := select_once(job), chosen)
        else:
            keeping = Keeping(state or stack.enter_context(passing_state(job)), resume, carry_over)
            result = (select_round if job.is_one_round else select_labelled)(job, keeping)
            lines = _lines(result, chosen) if job.is_one_round else _labelled_lines(result, buys)
            with LedgerView.open(keeping.folder) as ledger:
                status = read_status(ledger)
    if "answered_locally" in result:
        lines |= _prediction_lines(result) | {"predictions in": predictions}
    lines["written to"] = out
    if status:
        result["estimates"] = estimates = status["estimates"]
        if not (result.get("accuracy") or result.get("agreement")):  # no random check gave one
            lines |= quality(estimates, status["measure"])
        if state and "answered_locally" not in result:
            step = next_step(status, state, pool, out)
        tables = breakdowns(estimates, status["measure"])
    elif not candidates and result["labelled"] < result["spent"]:
        step = "Next: fill in its label column. With --state, confacq label then takes it in."
    shown = facts({name: value for name, value in lines.items() if value is not None})
    text = with_notes("\n\n".join([shown, *tables]), result)
    emit(result, f"{text}\n\n{step}".rstrip())


def _labelled_lines(result: Mapping[str, Any], buys: bool) -> dict[str, object]:
    return {
        "seen": result["seen"],
        "rejected": result["rejected"] or None,
        "spent": f"{result['spent']:,} of {result['budget']:,}" if buys else None,
        "skipped": result["skipped"] or None,
        "pending": result["pending"] or None,
        **usage_lines(result["llm"]),
    }


def _prediction_lines(result: Mapping[str, Any]) -> dict[str, object]:
    word = "agreement" if "agreement" in result else "accuracy"
    overall, local, promised = result[word], result[f"local_{word}"], result.get("accept")
    lines: dict[str, object] = {"answered locally": f"{result['answered_locally']:.1%}"}
    if local:
        lines[f"{word}, all rows"] = wording.in_full(overall)
        lines[f"{word}, local rows"] = wording.in_full(local)
    if promised:
        sure = f"at least {100 * promised['agreement']:g}%, {1 - promised['risk']:.0%} surely"
        lines["promised"] = sure if promised["kept"] else "nothing"
    return lines


def _lines(result: Mapping[str, Any], settings: SelectSettings) -> dict[str, object]:
    gain, bound, before = result["gain"], result["bound"], result["confidence"]
    means = [cell(total / max(result["evaluation_rows"], 1)) for total in (before, before + gain)]
    # A refit moves confidence too, so the gains no longer lead from the start to the end.
    meaning = (
        f"taking mean confidence from {means[0]} to {means[1]}"
        if not settings.refit_every
        else "each purchase under the classifier of its round"
    )
    reached = f" (these rows gain {gain / bound:.0%} of it)" if bound and gain > 0 else ""
    paper = {
        "method": result["method"],
        "gain": None if settings.policy else f"{cell(gain)}, {meaning}",
        "bound on the optimum": None if bound is None else cell(bound) + reached,
        "top-B independence": result["top_b_independence"],
        "progressive dominance": result["progressive_dominance"],
    }
    is_drawn = result["method"] == "check"
    short = f", of a budget of {result['budget']:,}" * (result["spent"] < result["budget"])
    picked = f"{result['spent']:,} of {result['seen']:,} rows{short}"
    return {
        "round": result.get("round"),
        "drawn at random" if is_drawn else "picked": picked,
        "rejected": result["rejected"] or None,
        **({} if settings.objective == "accuracy" or is_drawn else paper),
        "labelled in all": result.get("labelled") or None,
        "pending in all": result.get("pending") or None,
    }
