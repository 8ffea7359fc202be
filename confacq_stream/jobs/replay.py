"""`confacq replay`: from the files that a user names to a replay of a log or a topic."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from confacq_stream._progress import Progress
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sources import files_of
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.replay.log import paced, replay
from confacq_stream.replay.reused_ids import refuse_reused_ids
from confacq_stream.replay.settings import ReplayOptions
from confacq_stream.store.given import Given, read_given, read_test, resumed_given, stored_given


class Files(NamedTuple):
    train: tuple[Path, ...] | None
    evaluation: Path | None
    test: Path | None
    reading: TableOptions

    def with_test(self, given: Given) -> Given:
        if self.test is None:
            return given
        return replace(given, test=read_test(self.test, given.space, self.reading))


def replay_afresh(
    source: Path | tuple[KafkaSettings, MessageSettings],
    files: Files,
    folder: Path,
    settings: dict[str, Any],
    options: ReplayOptions,
    progress: Progress,
) -> dict[str, Any]:
    chosen, run = paced(settings, 1), (files.reading, folder, settings, options, progress)
    if isinstance(source, Path):
        given = files.with_test(_given(source, files, folder, chosen, options))
        if options.resume and files_of(source):
            refuse_reused_ids(source, folder, given.space, files.reading, options.time)
        flags = files.reading.model_dump(mode="json") | {"horizon": settings.get("horizon")}
        flags |= options.model_dump(include={"time", "label_delay"})
        return replay(source, replace(given, flags=flags), *run)
    # Kafka's client is slow to import.
    from confacq_stream.kafka.daemon.intake import MessageFormat
    from confacq_stream.replay.topic import given_from_topic, replay_topic

    kafka, form = source[0], MessageFormat.of(files.reading, source[1])
    if files.train or files.evaluation:
        given = _given(None, files, folder, chosen, options)
    else:
        given = given_from_topic(kafka, form, files.reading, chosen)
    return replay_topic(kafka, form, files.with_test(given), *run)


def _given(
    log: Path | None, files: Files, folder: Path, settings: Settings, options: ReplayOptions
) -> Given:
    how = files.evaluation, files.reading, settings.scale
    if (
        options.resume
        and not files.train
        and (own := resumed_given(folder, *how, options.carry_over))
    ):
        return own
    stored = stored_given(folder) if options.resume and not options.carry_over else None
    return read_given(
        files.train, *how, options.time, first_rows=log, classes=settings.classes, stored=stored
    )
