"""Replay of a samples topic. It joins no group and sends nothing, so it is safe beside a daemon."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.books.answers import Ballot
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sameness import same_values
from confacq_stream.formats.wire.messages import KafkaRecord, Request, read_label
from confacq_stream.kafka.archive import open_archive
from confacq_stream.kafka.daemon.decider import Decider, Oracle, message_columns
from confacq_stream.kafka.daemon.intake import FIRST_ROWS, MessageFormat, given_from_messages
from confacq_stream.kafka.reader import BATCH_RECORDS
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.replay.log import ReplayJob, paced, report_events
from confacq_stream.replay.predictions import KeptPredictions
from confacq_stream.store.folder import State
from confacq_stream.store.given import Given, with_test
from confacq_stream.store.status import RunStatus

COMMAND = {"command": "replay --brokers"}


def replay_topic(kafka: KafkaSettings, messages: MessageSettings, job: ReplayJob) -> RunStatus:
    """Offer all that the samples topic holds, by timestamp. The labels topic is the oracle."""
    files, folder, settings, options, progress, *_ = job
    reading, unpaced = files.reading, paced(settings, 1)
    form = MessageFormat.of(reading, messages)
    given = files.given(unpaced, None, False) or _given_from_topic(kafka, form, reading, unpaced)
    given = with_test(given, files.test, reading)
    topics, asked = kafka.topics, _requested_features(kafka)
    with open_archive(kafka, {topics.samples}, optional=topics.labels) as archive:
        total = sum(len(archive.held[p]) for p in archive.held if p[0] == topics.samples)
        if not total:
            raise InputError(f"the topic {topics.samples} is empty")
        labels = _final_labels(archive.merged(topics.labels))
        fixed = COMMAND | message_columns(reading)
        with State(folder, given, paced(settings, total), fixed, resume=False) as state:
            decider, done = Decider(state, topics, silent=True, form=form), 0
            oracle = _oracle(labels, asked, decider)
            kept = KeptPredictions(state)
            decider.on_predictions = kept.add if job.predictions else None
            for batch in batches(archive.merged(topics.samples)):
                with state.stopwatch.running():
                    decider.offer(batch, time.time(), oracle, options.label_delay)
                if job.predictions:
                    kept.store(decider.progress.checkpoint)
                report_events(decider.commit())
                progress(done := done + len(batch), total, "Replaying")
            state.engine.release_labels()
            decider.commit(history=True)
            if job.predictions:
                kept.write(job.predictions, job.spreadsheet)
            return state.final_status()


def _given_from_topic(
    kafka: KafkaSettings, form: MessageFormat, reading: TableOptions, settings: Settings
) -> Given:
    """A cold start: columns and scaling from the topic's first samples."""
    topic = kafka.topics.samples
    with open_archive(kafka, {topic}) as archive:
        records = list(islice(archive.merged(topic), FIRST_ROWS))
    if (given := given_from_messages(records, form, reading, settings)) is None:
        raise InputError(
            f"{topic} has too few usable samples to take the columns from: give `train`"
        )
    return given


def batches(records: Iterator[KafkaRecord]) -> Iterator[list[KafkaRecord]]:
    while batch := list(islice(records, BATCH_RECORDS // 4)):
        yield batch


def _requested_features(kafka: KafkaSettings) -> dict[str, Any]:
    """What the labellers were shown, if there is a requests topic and it may be read."""
    topic, asked = kafka.topics.requests, {}
    with suppress(InputError), open_archive(kafka, {topic}) as archive:
        for record in archive.merged(topic):
            with suppress(ValueError):  # labellers pass over it too
                request = Request.model_validate_json(record.value or b"")
                asked[request.id] = request.features
    return asked


def _oracle(labels: dict[str, str | None], asked: dict[str, Any], decider: Decider) -> Oracle:
    """An answer is about the sample in its request, and not about others with that id."""

    def label(id: str, values: Values) -> str | None:
        shown = decider.intake.values_of(asked[id]) if asked.get(id) else None
        return labels.get(id) if shown is None or same_values(shown, values) else None

    return label


def _final_labels(records: Iterable[KafkaRecord]) -> dict[str, str | None]:
    ballots: defaultdict[str, Ballot] = defaultdict(Ballot)
    for record in records:
        with suppress(InputError):  # the daemon has put it on the dead topic
            answer = read_label(record.value)
            ballots[answer.id].add(answer.annotator, answer.label, answer.answered_at)
    return {id: ballot.label for id, ballot in ballots.items()}
