"""What passes between the decider and its workers: a config one way, candidates the other."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json

from confacq_stream._arrays import Indices
from confacq_stream._errors import InputError
from confacq_stream._settings import first_fault
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.change_events import DELETION
from confacq_stream.formats.wire import regressor_file
from confacq_stream.formats.wire.classifier import Predicting, Predicts
from confacq_stream.formats.wire.codecs import says_float32
from confacq_stream.formats.wire.decoding import Refusals, SampleDecoder
from confacq_stream.formats.wire.messages import (
    FLOAT32,
    MAX_KEY_BYTES,
    MAX_SENT_BYTES,
    KafkaRecord,
    Message,
    validated,
)
from confacq_stream.formats.wire.regressor_file import Exported
from confacq_stream.formats.wire.samples import HEADERS_READ, Layout
from confacq_stream.records.predictions import Prediction
from confacq_stream.stream.screen import Screen

MAX_BATCH_RECORDS = 20_000
_CONFIG_KEYS = ("config-3", "config-2", "orders")  # in the regressor's document, by version

Offset = Annotated[int, Field(ge=0, lt=2**63)]


class WorkerConfig(Layout):
    """What the decider tells its workers, beside the regressor. Each replaces all before it."""

    topic: str
    framed: bool = Field(False, description="Samples are read through a schema registry.")
    covered: dict[int, Offset] = Field(description="By partition, the next offset it needs.")
    lead: int = Field(ge=1, description="How far past that a worker may go with this regressor.")
    epoch: str = Field(description="When this changes, workers go back to `covered`.")
    predicting: Predicting | None = None

    @property
    def layout(self) -> Layout:
        return Layout(**self.model_dump(include=set(Layout.model_fields)))

    def message(self, topic: str, space: FeatureSpace, screen: Screen) -> Message:
        document = regressor_file.to_document(space, screen) | {_CONFIG_KEYS[0]: self}
        return Message(topic, b"regressor", to_json(document))


def read_config(value: bytes | None) -> tuple[Exported, WorkerConfig]:
    document = regressor_file.parse_document(value or b"")
    config: Any = next((document[key] for key in _CONFIG_KEYS if key in document), {})
    return regressor_file.from_document(document), validated(WorkerConfig, config)


class ForwardedRow(BaseModel):
    """A sample's message as it came, and why it was forwarded."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    offset: Offset
    timestamp: int = Field(ge=-(2**63), lt=2**63)
    candidate: bool = Field(description="It scored above the cut-off, so its chance was 1.")
    uniform: bool = Field(description="It was drawn at random, with the chance `uniform_share`.")
    key: bytes | None = Field(
        description="Sent if it holds the id. A key with no `headers` marks a float32 sample."
    )
    value: bytes
    headers: dict[str, bytes] | None = Field(None, description="Only those that decoding reads.")

    @classmethod
    def of(cls, record: KafkaRecord, keyed: bool, candidate: bool, uniform: bool) -> Self:
        binary = says_float32(record.headers)
        read = {n: (v or b"")[:MAX_KEY_BYTES] for n, v in record.headers if n in HEADERS_READ}
        return cls(
            offset=record.offset,
            timestamp=record.timestamp,
            candidate=candidate,
            uniform=uniform,
            key=record.key if binary or keyed else None,
            value=record.value or b"",
            headers=read if (read or keyed) and not binary else None,
        )


class CandidateBatch(BaseModel):
    """All that a worker saw in one partition, from the offset `start` up to `stop`.

    Everything is named by offset, so any part of a batch can be counted without the rest.
    """

    version: Literal[1, 2, 3] = 3
    topic: str
    partition: int = Field(ge=0, lt=2**31)
    start: Offset
    stop: Offset
    regressor: int = Field(description="The version of the regressor that screened it.")
    uniform_share: float = Field(gt=0, le=1)
    samples: list[tuple[Offset, Offset]] = Field([], description="Runs of offsets: [first, stop).")
    forwarded: list[ForwardedRow] = []
    refused: list[Offset] = Field([], description="The worker has sent these to the dead topic.")
    deletions: list[Offset] = Field(
        [], description="Tombstones and deletes, which are only counted."
    )
    cause: str | None = Field(None, description="Why the last of those was refused.")
    lost: bool = Field(False, description="Kafka deleted these offsets before they were read.")
    predicted: bool = Field(
        False, description="Kafka has predictions for the samples not forwarded."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        bounds = [self.start, *(bound for run in self.samples for bound in run), self.stop]
        if bounds != sorted(bounds) or not all(self.start <= o < self.stop for o in self.refused):
            raise ValueError("the batch's offsets are out of order")
        if sum(stop - first for first, stop in self.samples) > MAX_BATCH_RECORDS:
            raise ValueError(f"a batch has at most {MAX_BATCH_RECORDS:,} samples")
        rows = np.array([row.offset for row in self.forwarded], np.int64)
        is_sample = self.samples_before(rows + 1) - self.samples_before(rows) == 1
        if (np.diff(rows) <= 0).any() or not is_sample.all():
            raise ValueError("the forwarded rows are not among the batch's samples, in order")
        if not all(row.candidate or row.uniform for row in self.forwarded):
            raise ValueError("a row was forwarded for no reason")
        return self

    @classmethod
    def of(cls, topic: str, partition: int, start: int, stop: int, by: Screen, **rest: Any) -> Self:
        rest |= {"regressor": by.version, "uniform_share": by.uniform_share}
        return cls(topic=topic, partition=partition, start=start, stop=stop, **rest)

    def samples_before(self, offsets: Indices) -> Indices:
        """Worked out from the runs, so that a sample that is not forwarded costs nothing."""
        firsts, stops = np.array([(0, 0), *self.samples], np.int64).T
        runs = firsts.searchsorted(offsets, "right") - 1
        counts: Indices = np.cumsum(stops - firsts)[runs] - np.maximum(0, stops[runs] - offsets)
        return counts

    def record(self, row: ForwardedRow) -> KafkaRecord:
        binary = row.headers is None and row.key is not None
        headers = (FLOAT32,) if binary else tuple((row.headers or {}).items())
        return KafkaRecord(
            self.topic, self.partition, row.offset, row.timestamp, row.key, row.value, headers
        )

    def message(self, topic: str) -> Message:
        return Message(topic, str(self.partition).encode(), self.model_dump_json().encode())


def read_batch(value: bytes | None, topic: str) -> CandidateBatch:
    try:
        batch = CandidateBatch.model_validate_json(value or b"")
    except ValidationError as error:
        raise InputError("not a batch from a worker: {} {}".format(*first_fault(error))) from None
    if batch.topic != topic:
        raise InputError(f"the batch is from the topic {batch.topic!r}, not {topic}")
    return batch


def screen_records(
    records: Sequence[KafkaRecord],
    start: int,
    exported: Exported,
    decoder: SampleDecoder,
    topic: str,
    predicts: Predicts | None = None,
) -> Iterator[tuple[CandidateBatch, Message, Refusals, list[Prediction]]]:
    """Batches from `start` to the last record, each with its message, refusals and predictions.

    What is forwarded is left for the decider to predict, as it may also have a label to send.
    """
    space, screen = exported
    decoded = decoder.decode(records)
    offsets = np.array([record.offset for record in decoded.records], np.int64)
    picked = screen.forward(space.points(decoded.samples.values), offsets, records[0].partition)
    reasons = zip(picked.positions, picked.candidate.tolist(), picked.uniform.tolist(), strict=True)
    runs = np.split(offsets, np.flatnonzero(np.diff(offsets) > 1) + 1) if len(offsets) else []
    keyed = decoder.layout.id_from_key
    rows = [
        ForwardedRow.of(decoded.records[at], keyed, candidate, uniform)
        for at, candidate, uniform in reasons
    ]
    refused = [each for each in decoded.refused if each[1] != DELETION]
    batch = CandidateBatch.of(
        records[0].topic,
        records[0].partition,
        start,
        stop=records[-1].offset + 1,
        by=screen,
        samples=[(int(run[0]), int(run[-1]) + 1) for run in runs],
        forwarded=rows,
        refused=[record.offset for record, _ in refused],
        deletions=[record.offset for record, cause in decoded.refused if cause == DELETION],
        cause=refused[-1][1][:300] if refused else None,
        predicted=predicts is not None,
    )
    message = batch.message(topic)
    if len(message.value or b"") <= MAX_SENT_BYTES:
        predictions = []
        if predicts:
            rest, samples = np.delete(np.arange(len(offsets)), picked.positions), decoded.samples
            predictions = predicts([samples.ids[at] for at in rest.tolist()], samples.values[rest])
        yield batch, message, refused, predictions
        return
    # One sample always fits, and draws are keyed by offset, so halving changes no pick.
    half = len(records) // 2
    for part, first in (records[:half], start), (records[half:], records[half - 1].offset + 1):
        yield from screen_records(part, first, exported, decoder, topic, predicts)
