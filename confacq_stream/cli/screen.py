from pathlib import Path

import click

from confacq_stream._errors import InputError
from confacq_stream.cli._command import command, is_typed
from confacq_stream.cli._logs import service_log
from confacq_stream.cli._options import (
    IN_FILE,
    IN_FILE_OR_STDIN,
    Flags,
    out_option,
    settings_options,
)
from confacq_stream.cli._output import emit, facts, note, progress
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.daemon.process import stop_signals
from confacq_stream.kafka.daemon.settings import DaemonSettings
from confacq_stream.kafka.registry.settings import RegistrySettings
from confacq_stream.kafka.settings import KafkaSettings


@command(
    example="""
    confacq screen --brokers localhost:19092 --prefix demo
    confacq screen log.csv --regressor regressor.json --count 25 --out sold.csv
    """
)
@click.argument("pool", type=IN_FILE_OR_STDIN, required=False)
@click.option("--regressor", type=IN_FILE, help="From confacq export --what regressor.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="How many rows to pick.")
@out_option("Where to write those rows, whole and best first.", required=False)
@click.option(
    "--sold",
    type=IN_FILE,
    multiple=True,
    help="An earlier --out, whose rows are not picked again. May be repeated.",
)
@click.option(
    "--worker-group",
    metavar="TEXT",
    help="The consumer group that workers share. By default PREFIX.workers.",
)
@click.option(
    "--predict",
    is_flag=True,
    help="Wait for a decider with --predict, and send a prediction for each sample that is not "
    "forwarded. Without this, a worker predicts whenever its decider does.",
)
@settings_options(
    KafkaSettings,
    "kafka",
    "Kafka",
    without=("requests_topic", "labels_topic"),
    optional=("brokers", "prefix"),
)
@settings_options(DaemonSettings, "running", "Kafka", only=("log_format",))
@settings_options(RegistrySettings, "registry", "Messages")
@settings_options(TableOptions, "reading", "Reading files")
def screen(
    pool: Path | None,
    regressor: Path | None,
    count: int | None,
    out: Path | None,
    sold: tuple[Path, ...],
    worker_group: str | None,
    predict: bool,
    kafka: Flags[KafkaSettings],
    running: Flags[DaemonSettings],
    registry: Flags[RegistrySettings],
    reading: Flags[TableOptions],
) -> None:
    """Score samples with a buyer's regressor, and pass on only the promising ones.

    With --brokers this is a worker for confacq run --workers: start as many as the samples topic
    has partitions. It learns the columns and the messages' layout from the decider.
    With POOL it picks the best rows of a file, for a seller to hand over.
    """
    if pool is None:
        if regressor or count or sold or "brokers" not in kafka.values:
            raise InputError("give POOL, `regressor`, `count` and `out`; or `brokers` and `prefix`")
        connection = kafka.build()
        with service_log(running.build().log_format), stop_signals() as stop:
            import asyncio

            from confacq_stream.kafka.registry.client import Registry
            from confacq_stream.kafka.worker import Tools, run_worker

            group = worker_group or f"{connection.prefix}.workers"
            tools = Tools(Registry.at(registry.build()), reading.build(), predict)
            counts = asyncio.run(run_worker(connection, group, stop, tools))
        emit({**counts, "spent": 0, "budget": None}, facts(counts))
        return
    if regressor is None or count is None or out is None:
        raise InputError("screening POOL needs `regressor`, `count` and `out`")
    if is_typed("predict"):
        raise InputError("`predict` is for a worker; a regressor's file has no classifier")
    from confacq_stream.jobs.market import screen_pool

    with progress("Screening") as advance:
        result = screen_pool(pool, regressor, count, sold, reading.build(), out, advance)
    if result["spent"] < count:
        note(f"The pool had only {result['spent']:,} of the {count:,} rows asked for.")
    shown = {"seen": result["seen"], "rejected": result["rejected"], "picked": result["spent"]}
    emit(result, facts(shown | {"rows in": out}))
