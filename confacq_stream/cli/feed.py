from pathlib import Path

import click

from confacq_stream.cli._command import command
from confacq_stream.cli._options import IN_FILE_OR_STDIN, Flags, settings_options, train_option
from confacq_stream.cli._output import emit, facts, progress
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.settings import KafkaSettings, Topics

_OTHER_TOPICS = [f"{use}_topic" for use in Topics._fields if use != "samples"]


@command(example="confacq feed log.csv --brokers localhost:19092 --prefix demo --rate 100")
@click.argument("file", type=IN_FILE_OR_STDIN)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    metavar="NUMBER",
    help="Samples a second. By default, as fast as they go.",
)
@click.option(
    "--binary",
    is_flag=True,
    help="Send float32 bytes, which decode faster than JSON but carry no names, text or payload.",
)
@train_option(
    required=False,
    text="Send a list of features in the order of this training file's columns. "
    "Give it with --binary if the two files' orders may differ.",
)
@settings_options(KafkaSettings, "kafka", "Kafka", without=_OTHER_TOPICS)
@settings_options(TableOptions, "reading", "Reading files")
def feed(
    file: Path,
    rate: float | None,
    binary: bool,
    train: tuple[Path, ...] | None,
    kafka: Flags[KafkaSettings],
    reading: Flags[TableOptions],
) -> None:
    """Send each row of FILE to the samples topic, without its label.

    Columns named by --keep go as the payload, for the labeller to read.
    If there is no id column, a row's id is a hash of the file and the row's number.
    """
    connection, options = kafka.build(), reading.build()
    from confacq_stream.jobs.feed import feed_file

    with progress("Sending") as advance:
        counts = feed_file(file, options, connection, train, binary, rate, advance)
    topic = connection.topics.samples
    result = {"seen": counts["sent"], "spent": 0, "budget": None, "topic": topic, **counts}
    emit(result, facts({"topic": topic, **counts}))
