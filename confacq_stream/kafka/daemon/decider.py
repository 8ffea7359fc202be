"""Records in; purchases, requests and dead letters into the ledger. No network and no clock."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.features.pictures.previews import with_previews
from confacq_stream.formats.change_events import DELETION
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sameness import same_values
from confacq_stream.formats.wire.decoding import Decoded
from confacq_stream.formats.wire.messages import (
    KafkaRecord,
    Label,
    Request,
    read_label,
    request_message,
)
from confacq_stream.formats.wire.predictions import prediction_messages
from confacq_stream.kafka.daemon.candidates import Report
from confacq_stream.kafka.daemon.intake import Arrivals, Intake, MessageFormat
from confacq_stream.kafka.daemon.predicting import (
    Arrived,
    arrived,
    labellers_answers,
    standing_prediction,
)
from confacq_stream.kafka.daemon.progress import Uncommitted
from confacq_stream.kafka.settings import Partition, Topics
from confacq_stream.records.block import Ids, Samples
from confacq_stream.records.predictions import Predicted, Prediction
from confacq_stream.records.purchase import Bought
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Notice, Source

Oracle = Callable[[str, Values], str | None]  # the label of the sample with this id and values


def message_columns(reading: TableOptions) -> dict[str, str]:
    """The fields of a flat message that are not features, for a state to keep fixed."""
    return {"id": reading.id or "id", "label": reading.label}


class Read(NamedTuple):
    """A partition's records up to the offset `stop`, with any samples decoded."""

    partition: Partition
    records: Sequence[KafkaRecord]
    stop: int
    decoded: Decoded | list[Report] | None
    is_predicted: bool = False  # Kafka has the model's predictions for its samples already


@dataclass
class _Wanted:
    """The engine asks for a sample's id only once it means to buy it. This notes which."""

    ids: Ids
    positions: list[int] = field(default_factory=list)

    def __getitem__(self, position: int, /) -> str:
        self.positions.append(position)
        return self.ids[position]


class Decider:
    """Drives the engine for the daemon, and again when a run is replayed from its topics.

    A `silent` decider queues no messages. One with `workers` sends them the regressor.
    """

    def __init__(
        self,
        state: State,
        topics: Topics,
        silent: bool = False,
        workers: bool = False,
        form: MessageFormat | None = None,
    ) -> None:
        self.state, self.topics = state, topics
        self.progress = Uncommitted(state, topics, silent)
        self.intake = Intake(self.progress, form or MessageFormat(), workers)
        self.on_predictions: Callable[[Arrived], object] | None = None
        if state.engine.settings.predict and not silent:
            self.on_predictions = lambda batch: self._send_predictions(batch.standing())
        self._by_record = {topics.labels: self._answer, topics.requests: self._adopt}

    def decode(self, partition: Partition, records: Sequence[KafkaRecord], stop: int) -> Read:
        """Touches neither the engine nor the ledger, so another thread may call it."""
        has_samples = records and partition[0] not in self._by_record
        return Read(partition, records, stop, self.intake.decode(records) if has_samples else None)

    def take(
        self, partition: Partition, records: Sequence[KafkaRecord], stop: int, now: float
    ) -> None:
        self.take_read(self.decode(partition, records, stop), now)

    def take_read(self, read: Read, now: float) -> None:
        """Take a partition's records up to the offset `stop`, and journal that they came next."""
        clamped = False
        if read.decoded is not None:
            arrivals = self.intake.admit(read.decoded)
            clamped = self._offer(arrivals, now, is_predicted=read.is_predicted)
        else:
            for record in read.records:
                self._by_record[record.topic](record)
        self.progress.advance(read.partition, read.stop, now if clamped else None)
        self.intake.publish()  # at once, as workers may be waiting

    def offer(
        self,
        records: Sequence[KafkaRecord],
        now: float,
        oracle: Oracle | None = None,
        label_delay: int = 0,
    ) -> None:
        """Offer samples to the engine, without a journal of where they came from."""
        self._offer(self.intake.admit(self.intake.decode(records)), now, oracle, label_delay)

    def _offer(
        self,
        arrivals: Iterable[Arrivals],
        now: float,
        oracle: Oracle | None = None,
        label_delay: int = 0,
        is_predicted: bool = False,
    ) -> bool:
        """Returns whether any sample claimed a time later than `now`."""
        engine, clamped = self.state.engine, False
        for samples, source_of, refused in arrivals:
            for record, cause in refused:
                if cause == DELETION:
                    self.progress.checkpoint.counts["deletions"] += 1
                else:
                    self.progress.refuse(record, cause, "rejected")
            # Time is a running maximum, so one wrong clock would end every period to come.
            if samples.times is not None and (samples.times > now).any():
                samples, clamped = replace(samples, times=samples.times.clip(max=now)), True
            oracle_at = _by_position(oracle, samples) if oracle else None
            offered = replace(samples, ids=(wanted := _Wanted(samples.ids)))
            predicts = self.on_predictions and not is_predicted
            predicted = Predicted(len(samples.values)) if predicts else None
            bought = engine.offer(offered, oracle_at, label_delay, predicted)
            if self.on_predictions and predicted:
                ids = [samples.ids[position] for position in range(len(samples.values))]
                self.on_predictions(arrived(engine, ids, samples.values, predicted, bought))
            elif is_predicted:  # A repeat of a labelled sample must end with its label.
                self._send_predictions(labellers_answers(engine, samples))
            for position, purchase in bought:
                source = self.progress.checkpoint.sources[purchase.number] = source_of(position)
                self._ask(purchase, source)
            for position in wanted.positions:
                self._tell_if_reused(samples, position, source_of)
        return clamped

    def _tell_if_reused(
        self, samples: Samples, position: int, source_of: Callable[[int], Source]
    ) -> None:
        """An id is bought only once. If it comes again with other features, tell the operator."""
        bought = self.state.engine.find(id := samples.ids[position])
        if bought is not None and not same_values(bought.values, samples.values[position]):
            source = source_of(position)
            partition = (source.topic or "", source.partition or 0)
            cause = f"the id {id!r} was bought with other features"
            self.progress.count_refused(partition, source.offset or 0, cause, "reused_ids")

    def ask_again(self, ids: Iterable[str]) -> int:
        """Queue the requests for these ids once more, if still open. Returns how many are."""
        found = [each for id in ids if (each := self.state.ledger.find(id))]
        purchases = self.state.engine.purchases
        open_ = [each for each in found if purchases[each[0].number].state == "pending"]
        for purchase, source in sorted(open_, key=lambda each: each[0].number):
            self._ask(purchase, source)
        return len(open_)

    def commit(self, history: bool = False) -> list[Notice]:
        with self.state.stopwatch.running():
            self.intake.publish()
            return self.state.write(self.progress.prepare(history))

    def _ask(self, purchase: Bought, source: Source) -> None:
        request = request_message(self.topics.requests, purchase, source.features, source.payload)
        if self.state.engine.settings.per:  # it says which period paid, if the ledger is lost
            paid = ("time", str(purchase.time).encode())
            request = request._replace(headers=[*request.headers, paid])
        self.progress.queue(request)

    def _send_predictions(self, predictions: list[Prediction]) -> None:
        self.progress.send_first(prediction_messages(self.topics.predictions, predictions))

    def _adopt(self, record: KafkaRecord) -> None:
        request = Request.model_validate_json(record.value or b"")
        time = record.timestamp / 1000
        with suppress(KeyError, TypeError, ValueError):
            time = float(dict(record.headers)["time"])
        purchase = self.state.engine.adopt(
            request.id,
            self.intake.values_of(request.features, request.payload),
            predicted=request.predicted or "",
            # Any program may write to the topic, and estimates divide by the probability.
            gain=request.gain if math.isfinite(request.gain) else 0.0,
            probability=request.probability if 0 < request.probability <= 1 else 1.0,
            time=time if math.isfinite(time) else None,
            reason=request.reason,
        )
        if purchase is not None:
            self.progress.checkpoint.counts["adopted"] += 1
            space = self.intake.decoder.space  # whoever wrote it, a path must keep to the root
            payload = with_previews(request.payload, space.images, space.image_root)
            source = Source(features=request.features, payload=payload)
            self.progress.checkpoint.sources[purchase.number] = source

    def _answer(self, record: KafkaRecord) -> None:
        progress, take = self.progress, self.state.answers.take
        try:
            said = read_label(record.value)
            purchase = self.state.engine.find(said.id)
            before = purchase and purchase.label
            taken = take(
                progress.checkpoint.answers, said.id, said.label, said.annotator, said.answered_at
            )
        except InputError as error:
            progress.refuse(record, str(error), "labels.rejected")
            return
        if taken.outcome == "unknown":
            self._teach(record, said)
        else:
            if taken.outcome not in ("repeated", "stale"):
                progress.checkpoint.counts.update(said.usage)
            progress.checkpoint.counts[f"labels.{taken.outcome}"] += 1
        if self.on_predictions and purchase and purchase.label != before:
            self._send_predictions([standing_prediction(purchase)])

    def _teach(self, record: KafkaRecord, said: Label) -> None:
        """A label for an id that was not bought is of use only with its features."""
        progress, engine, space = self.progress, self.state.engine, self.intake.decoder.space
        if said.features is None or said.label is None:
            progress.refuse(record, f"unknown id: {said.id!r} was not bought", "labels.unknown")
            return
        try:
            cells, label = space.read_row(said.features), engine.classifier.resolve(said.label)
        except InputError as error:
            progress.refuse(record, str(error), "labels.rejected")
            return
        unread: dict[int, str] = {}
        values = space.from_rows([cells], unread)[0]
        if unread:
            progress.refuse(record, unread[0], "labels.rejected")
            return
        taught, warnings = engine.teach(values[None], [label], [said.id])
        progress.checkpoint.counts["labels.taught" if taught else "labels.repeated"] += 1
        for warning in warnings:
            progress.notice("taught", f"for {said.id!r}, {warning}")
        for _, row in taught:
            shown = self.intake.decoder.as_shown(said.features, None)
            source = Source(None, record.topic, record.partition, record.offset, *shown)
            progress.checkpoint.sources[row.number] = source


def _by_position(oracle: Oracle, samples: Samples) -> Callable[[int], str | None]:
    return lambda position: oracle(samples.ids[position], samples.values[position])
