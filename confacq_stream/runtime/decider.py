"""Records in; purchases, requests and dead letters into the ledger. No network and no clock."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from confacq_stream._errors import InputError
from confacq_stream.formats.decoding import SampleDecoder
from confacq_stream.formats.messages import Record, dead_letter, read_label, request_message
from confacq_stream.formats.options import TableOptions
from confacq_stream.online.records import Samples
from confacq_stream.runtime.kafka_settings import Topics
from confacq_stream.runtime.ledger_records import Notice, Progress, Run, Source
from confacq_stream.runtime.state import State

Partition = tuple[str, int]


class Arrivals(NamedTuple):
    samples: Samples
    source: Callable[[int], Source]  # by position; asked only for what is bought
    refused: Sequence[tuple[Record, str]] = ()


class Intake(Protocol):
    """Where samples come from. The same records must always give the same samples."""

    topic: str

    def read(self, records: Sequence[Record], progress: Progress) -> Iterable[Arrivals]: ...

    def publish(self, progress: Progress) -> None:
        """Add whatever the intake has to send. Called before each commit."""


class RawSamples:
    """The samples topic, read whole."""

    def __init__(self, topic: str, decoder: SampleDecoder) -> None:
        self.topic = topic
        self._decoder = decoder

    def read(self, records: Sequence[Record], progress: Progress) -> Iterable[Arrivals]:
        decoded = self._decoder.decode(records)

        def source(position: int) -> Source:
            record = decoded.records[position]
            sample = self._decoder.sample(record)
            place = (record.topic, record.partition, record.offset)
            return Source(None, *place, sample.features, sample.payload)

        return [Arrivals(decoded.samples, source, decoded.refused)]

    def publish(self, progress: Progress) -> None:
        pass


def message_columns(reading: TableOptions) -> dict[str, str]:
    """The fields of a flat message that are not features, for a state to keep fixed."""
    return {"id": reading.id or "id", "label": reading.label}


def open_intake(state: State, topics: Topics) -> Intake:
    fixed = state.ledger.fixed()
    return RawSamples(topics.samples, SampleDecoder(state.given.space, fixed["id"], fixed["label"]))


class Decider:
    """Drives the engine for the daemon, and again when a run is replayed from its topics.

    Nothing is durable, and nothing can be sent, before `commit`. A `silent` decider queues no
    messages at all.
    """

    def __init__(self, state: State, topics: Topics, silent: bool = False) -> None:
        self.state = state
        self.topics = topics
        self.intake = open_intake(state, topics)
        self.positions = state.ledger.offsets()  # the next offset of each partition
        self.progress = Progress()
        self._silent = silent

    def take(self, partition: Partition, records: Sequence[Record], stop: int, now: float) -> None:
        """Take a partition's records up to the offset `stop`, and journal that they came next."""
        clamped = False
        if partition[0] == self.topics.labels:
            for record in records:
                self._answer(record)
        elif records:
            clamped = self.offer(records, now)
        start = self.positions[partition]
        self.progress.runs.append(Run(*partition, start, stop, now if clamped else None))
        self.move(partition, stop)

    def offer(
        self,
        records: Sequence[Record],
        now: float,
        oracle: Callable[[str], str | None] | None = None,
        label_delay: int = 0,
    ) -> bool:
        """Offer samples to the engine. Returns whether any claimed a time later than `now`."""
        clamped = False
        for samples, source_of, refused in self.intake.read(records, self.progress):
            for record, cause in refused:
                self._refuse(record, cause, "rejected")
            # Time is a running maximum, so one wrong clock would end every period to come.
            if samples.times is not None and (samples.times > now).any():
                samples, clamped = replace(samples, times=samples.times.clip(max=now)), True
            by_position = oracle and (lambda position, ids=samples.ids: oracle(ids[position]))
            for position, purchase in self.state.engine.offer(samples, by_position, label_delay):
                source = self.progress.sources[purchase.number] = source_of(position)
                self.progress.messages.append(
                    request_message(self.topics.requests, purchase, source.features, source.payload)
                )
        return clamped

    def move(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = self.progress.offsets[partition] = offset

    def notice(self, kind: str, message: str) -> None:
        self.progress.notices.append(Notice(kind, self.state.engine.seen, message))

    def commit(self, history: bool = False) -> list[Notice]:
        """Make everything since the last commit durable, and return its events."""
        self.intake.publish(self.progress)
        progress, self.progress = self.progress, Progress()
        if self._silent:
            progress.messages.clear()
        events = self.state.commit(progress, history).events
        return [Notice(e.kind, e.sample, e.message) for e in events] + progress.notices

    def _answer(self, record: Record) -> None:
        engine = self.state.engine
        try:
            answer = read_label(record.value)
            if answer.label is None:
                outcome = engine.skip(answer.id)
            else:
                outcome = engine.label(answer.id, answer.label)
        except InputError as error:
            self._refuse(record, str(error), "labels.rejected")
            return
        if outcome == "unknown":
            self._refuse(record, f"unknown id: {answer.id!r} was not bought", "labels.unknown")
        else:
            self.progress.counts[f"labels.{outcome}"] += 1

    def _refuse(self, record: Record, cause: str, count: str) -> None:
        # The first of its kind in a commit stands for the rest, so a flood cannot fill the log.
        if not self.progress.counts[count]:
            place = f"{record.topic} partition {record.partition} offset {record.offset}"
            self.notice("refused", f"refused {place}: {cause}")
        self.progress.counts[count] += 1
        self.progress.messages.append(dead_letter(self.topics.dead, record, cause))
