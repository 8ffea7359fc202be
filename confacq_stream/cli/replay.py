from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.cli._command import command, is_typed
from confacq_stream.cli._findings import keep_segments, next_step
from confacq_stream.cli._options import (
    FOLDER,
    IN_FILE,
    IN_FILE_OR_STDIN,
    OUT_FILE,
    Flags,
    eval_option,
    fill_from_state,
    llm_options,
    out_option,
    require_budget,
    settings_options,
    state_option,
    train_option,
    unset_option,
)
from confacq_stream.cli._output import emit, progress
from confacq_stream.cli.export import spreadsheet_option
from confacq_stream.cli.status import summary
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.labellers.llm_settings import LlmSettings
from confacq_stream.replay.settings import ReplayOptions

carry_over_option = click.option(
    "--carry-over",
    is_flag=True,
    help="Go on with other training rows, evaluation rows, columns or scaling. "
    "The spend, the bought ids and their labels stay.",
)
test_option = click.option(
    "--test",
    type=IN_FILE,
    help="Labelled rows that are never learnt from, and are judged at each refit.",
)


@command(example="confacq replay log.csv --train train.csv --budget 50 --state state --out buy.csv")
@click.argument("log", type=IN_FILE_OR_STDIN, required=False)
@train_option(required=False)
@eval_option("a window over the stream")
@test_option
@state_option()
@carry_over_option
@unset_option
@out_option("Where to write the purchases, in the format of its extension.", required=False)
@click.option(
    "--predictions",
    type=OUT_FILE,
    help="Where to write a label for every sample: the labeller's if it was bought, or else the "
    "model's when it arrived. The budget is then spent early.",
)
@spreadsheet_option
@click.option(
    "--recorded",
    type=FOLDER,
    metavar="DIR",
    help="A daemon's state: repeat its run from its topics, with its training rows and settings.",
)
@click.option(
    "--recorded-model",
    type=IN_FILE,
    multiple=True,
    help="A copy of a model file that the recorded run had and that is gone. May be repeated.",
)
@settings_options(ReplayOptions, "replaying", "Replaying", without=["carry_over"])
@settings_options(Settings, "settings", "Buying", without=["predict"], optional=["budget"])
@llm_options
@settings_options(TableOptions, "reading", "Reading files")
@settings_options(
    KafkaSettings,
    "kafka",
    "Kafka, in place of LOG",
    without=["partitions", "predictions_topic", "classifier_topic"],
    optional=["brokers", "prefix"],
)
@settings_options(MessageSettings, "messages", "Kafka, in place of LOG")
def replay(
    log: Path | None,
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    test: Path | None,
    state: Path,
    carry_over: bool,
    unset: tuple[str, ...],
    out: Path | None,
    predictions: Path | None,
    spreadsheet: bool | None,
    recorded: Path | None,
    recorded_model: tuple[Path, ...],
    replaying: Flags[ReplayOptions],
    settings: Flags[Settings],
    llm: Flags[LlmSettings],
    reading: Flags[TableOptions],
    kafka: Flags[KafkaSettings],
    messages: Flags[MessageSettings],
) -> None:
    """Decide which rows of a log to label, one by one, as if they were arriving.

    LOG is a file, or - for stdin. If it has a label column, a row's label is read once the row is
    bought, unless --llm is the labeller. The budget is spread over the whole file unless --horizon
    or --per says otherwise. Without --train it starts from no labels, or goes on with the
    rows that the state holds.

    Without LOG, it reads the samples topic at --brokers, and sends nothing.
    """
    if log is None and "brokers" not in kafka.values:
        raise InputError("give LOG, a file to replay, or `brokers` and `prefix` to replay a topic")
    if log is not None and recorded is not None:
        raise InputError("give LOG or `recorded`, not both")
    if log is not None and replaying.values.get("resume"):
        unset = require_llm(state, llm, unset)
        fill_from_state(state, "replay", unset, settings, reading, replaying)
    if recorded is None:
        require_budget(settings, state)
        keep_segments(settings, reading, train, log, state)
    options = replaying.build(carry_over=carry_over)
    if log is None and (options.resume or options.time):
        raise InputError("`resume` and `time` are for a LOG; a topic has its own timestamps")
    # One config file may serve a daemon and the replay of its topics.
    server = llm.build() if log or is_typed("llm_llm") else LlmSettings()
    if server.llm and (log is None or options.label_delay):
        raise InputError("`llm` labels a LOG, in its own time: give LOG, and no `label_delay`")
    if predictions is not None:
        if recorded is not None:
            raise InputError("`recorded` only repeats a run's purchases: leave out `predictions`")
        settings.values["predict"] = True

    from confacq_stream.formats.tables.predictions import check_predictions
    from confacq_stream.jobs.export import check_target, export_purchases
    from confacq_stream.labellers.llm import Llm
    from confacq_stream.replay.log import ReplayJob, paced
    from confacq_stream.replay.log import replay as replay_log
    from confacq_stream.store.given import Files
    from confacq_stream.store.ledger.view import LedgerView

    if out is not None:
        check_target(out, state, inputs=(log, *(train or ()), evaluation, test))
    if predictions is not None:
        check_predictions(predictions, (log, train, evaluation, test, out, server.instructions))
    with progress("Reading") as advance, ExitStack() as stack:
        labeller = (
            stack.enter_context(Llm(server, paced(settings.values, 1))) if server.llm else None
        )
        files = Files(train, evaluation, test, reading.build())
        job = ReplayJob(
            files, state, settings.values, options, advance, predictions, spreadsheet, labeller
        )
        if log is not None:
            result = replay_log(log, job)
        elif recorded is None:
            from confacq_stream.replay.topic import replay_topic  # Kafka's client is slow to import

            result = replay_topic(kafka.build(), messages.build(), job)
        else:
            from confacq_stream.replay.recorded import replay_recorded

            result = replay_recorded(
                recorded,
                kafka.build(),
                state,
                settings.values,
                advance,
                recorded_model,
                messages.build(),
            )
    if out is not None:
        with LedgerView.open(state) as ledger:
            export_purchases(ledger, out, spreadsheet=spreadsheet)
    more: dict[str, object] = {
        "purchases in": out,
        "predictions in": predictions,
    }
    if recorded is not None:
        more["same as recorded"] = result["differs_at"] is None
    share = local_share(result)
    more = {"answered locally": f"{share['answered_locally']:.1%}" if share else None} | more
    emit({**result, **share}, f"{summary(result, more)}\n\n{next_step(result, state, sheet=out)}")


def require_llm(state: Path, llm: Flags[LlmSettings], unset: tuple[str, ...]) -> tuple[str, ...]:
    """An LLM's address is never stored, and a run that forgot it would buy and learn nothing.

    Gives the rest of `unset`.
    """
    from confacq_stream.store.ledger.view import LedgerView, NoLedgerError

    rest = tuple(flag for flag in unset if flag.lstrip("-") != "llm")
    if rest == unset and "llm" not in llm.values:
        with suppress(NoLedgerError), LedgerView.open(state) as ledger:
            facts = ledger.facts()
            logs = [log["finished"] for log in facts.get("logs", {}).values()]
            if facts.get("flags", {}).get("had_llm") and not (logs and all(logs)):
                raise InputError("an LLM labels for this run: give `llm` again, or `unset` llm")
    return rest


def local_share(status: Mapping[str, Any]) -> dict[str, float]:
    """Of a run that predicts: the share of its samples that no labeller has answered."""
    if not status["seen"] or not status["settings"]["predict"]:
        return {}
    return {"answered_locally": max(0, 1 - status["labelled"] / status["seen"])}
