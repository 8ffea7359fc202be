from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, cast

from confacq_stream._errors import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.cli._command import command
from confacq_stream.cli._findings import keep_segments
from confacq_stream.cli._logs import service_log
from confacq_stream.cli._options import (
    Flags,
    eval_option,
    fill_from_state,
    llm_options,
    require_budget,
    settings_options,
    state_option,
    train_option,
    unset_option,
)
from confacq_stream.cli._output import emit, facts
from confacq_stream.cli.replay import carry_over_option, local_share, require_llm, test_option
from confacq_stream.cli.status import summary
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.daemon.process import stop_signals
from confacq_stream.kafka.daemon.settings import DaemonJob, DaemonSettings
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.labellers.llm_settings import LlmSettings

if TYPE_CHECKING:
    from confacq_stream.store.status import RunStatus


@command(
    example="""
    confacq run --brokers localhost:19092 --prefix demo --train train.csv \\
        --budget 50 --per 1d --state state
    """
)
@train_option(required=False)
@eval_option("a window over the stream")
@test_option
@state_option()
@carry_over_option
@unset_option
@settings_options(KafkaSettings, "kafka", "Kafka")
@settings_options(MessageSettings, "messages", "Messages")
@settings_options(DaemonSettings, "daemon", "Running")
@settings_options(Settings, "settings", "Buying", optional=["budget"])
@llm_options
@settings_options(TableOptions, "reading", "Reading files")
def run(
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    test: Path | None,
    state: Path,
    carry_over: bool,
    unset: tuple[str, ...],
    kafka: Flags[KafkaSettings],
    messages: Flags[MessageSettings],
    daemon: Flags[DaemonSettings],
    settings: Flags[Settings],
    llm: Flags[LlmSettings],
    reading: Flags[TableOptions],
) -> None:
    """Read samples and labels from Kafka, and send a request for each label worth buying.

    It runs until SIGTERM or Ctrl-C. Start it again with the same --state to carry on, after a
    crash too. It keeps the settings that you leave out, and takes those that you give.

    Without --train it starts from no labels, or goes on with the rows that the state holds.
    """
    with service_log(daemon.build().log_format), stop_signals() as stop, ExitStack() as stack:
        unset = require_llm(state, llm, unset)
        fill_from_state(state, "run", unset, reading, settings, kafka, messages, daemon)
        require_budget(settings)
        keep_segments(settings, reading, train, None, state)
        job = DaemonJob(
            state,
            reading.build(),
            settings.build(),
            kafka.build(),
            messages.build(),
            daemon.build(),
            train,
            evaluation,
            test,
            carry_over,
        )
        server, labeller = llm.build(), None
        if server.llm and job.daemon.dry_run:
            raise InputError("a `dry_run` asks for no labels: leave out `llm`")
        # Imported late, so that signals are handled during the seconds that this takes.
        from confacq_stream.jobs.daemon_llm import DaemonLlm
        from confacq_stream.kafka.daemon.startup import run_daemon
        from confacq_stream.labellers.llm import Llm

        if server.llm:
            labeller = DaemonLlm(
                stack.enter_context(Llm(server, job.settings)), job.kafka, stop
            ).beside
        status = run_daemon(job, stop, labeller)
    shown = ("seen", "rejected", "spent", "budget", "pending", "labelled", "unsent")
    lines, share = {name: status[name] for name in shown}, local_share(status)
    more = {"answered locally": f"{share['answered_locally']:.1%}"} if share else {}
    text = summary(cast("RunStatus", status), more) if status.get("llm") else facts(lines | more)
    emit({**status, **share}, text)
