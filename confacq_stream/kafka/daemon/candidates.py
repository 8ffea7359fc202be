"""The decider's side of the screen workers: the regressor goes out, and candidates come in.

The ledger's offsets in the samples topic say what has been counted, just as without workers.
A batch counts only from there on, and only if it leaves no gap before it.
"""

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream.estimates.predictor import Learnt
from confacq_stream.formats.wire.classifier import Parts, Predicting, classifier_messages
from confacq_stream.formats.wire.decoding import Decoded, SampleDecoder
from confacq_stream.formats.wire.messages import MAX_SENT_BYTES, KafkaRecord, Message
from confacq_stream.formats.wire.workers import CandidateBatch, WorkerConfig, read_batch
from confacq_stream.kafka.daemon.cutoff import RecentRows, screen_for_workers
from confacq_stream.kafka.daemon.progress import Uncommitted
from confacq_stream.learning.catalogue import AUTO
from confacq_stream.records.block import Forwarded
from confacq_stream.stream.screen import Screen

# Workers forward 15 or 30 random samples a purchase, so they run one or two retrainings ahead.
# With no such limit a backlog would all be screened by the first regressor.
_LEAD_DRAWS_PER_PURCHASE = 30
_LEAST_LEAD = 250
# The first cut-offs rest on few rows, so the lead grows with what has been seen.
_LEAD_PER_SAMPLE_SEEN = 4
_TREE_BYTES = 300_000  # the size that the regressor's trees may yet grow to


class Report(NamedTuple):
    """A worker's message: its batch with the forwarded rows decoded, or why it is refused."""

    record: KafkaRecord
    content: tuple[CandidateBatch, Decoded] | str


class Candidates:
    def __init__(self, progress: Uncommitted, decoder: SampleDecoder, framed: bool) -> None:
        self._progress, self._state, self._decoder = progress, progress.state, decoder
        self._topic, self._framed = progress.topics.samples, framed
        self._epoch = secrets.token_hex(8)
        self._published: tuple[Screen, WorkerConfig] | None = None
        self._learnt: Learnt | None = None
        self._parts: Parts | None = None  # in which that was sent
        self._recent = RecentRows()
        self._seen = 0  # through workers, since this process started

    def check(self) -> None:
        """Refuse, before any work, a run that could not keep its workers supplied."""
        engine = self._state.engine
        if engine.settings.objective == "audit":
            raise InputError(
                "an audit scores few samples, so it needs no `workers`: leave them out"
            )
        if not engine.settings.uses_regressor:
            raise InputError("`workers` need the regressor; this `scorer` or `policy` has none")
        is_auto = engine.settings.model == AUTO and not self._state.given.space.remote_classes
        if engine.settings.predict and not is_auto:
            raise InputError(
                f"`workers` can `predict` only with the `model` {AUTO}, as no other can be sent to "
                "them as plain arrays: use that, or run without `workers`"
            )
        screen = engine.screen()
        trees = 12 * screen.regressor.leaves.size
        size = len(self._message(screen, self._config(screen)).value or b"")
        if size - trees + _TREE_BYTES > MAX_SENT_BYTES:
            raise InputError(
                f"with {screen.width:,} features the regressor is too large for one Kafka message, "
                "so `workers` cannot be used"
            )

    def decode(self, records: Sequence[KafkaRecord]) -> list[Report]:
        reports = []
        for record in records:
            try:
                batch = read_batch(record.value, self._topic)
            except InputError as error:
                reports.append(Report(record, str(error)))
            else:
                rows = self._decoder.decode([batch.record(row) for row in batch.forwarded])
                reports.append(Report(record, (batch, rows)))
        return reports

    def admit(self, reports: list[Report]) -> Iterator[Decoded]:
        for record, content in reports:
            if isinstance(content, str):
                self._progress.refuse(record, content, "candidates.rejected")
                continue
            batch, rows = content
            covered = self._progress.positions.get((self._topic, batch.partition), 0)
            if batch.start > covered:
                # A message was lost, or the worker obeys an earlier decider: send them all back.
                self._epoch = secrets.token_hex(8)
            elif batch.samples and self._state.engine.settings.predict and not batch.predicted:
                continue  # it was screened for a decider that did not predict, and will be again
            elif batch.stop > covered:
                yield self._counted(batch, rows.from_offset(covered), covered)
                self._progress.move((self._topic, batch.partition), batch.stop)

    def publish(self) -> None:
        """Queue the regressor if it has changed, or if the workers would soon have to wait."""
        engine = self._state.engine
        screen = screen_for_workers(engine, fills_window=self._state.given.evaluation is None)
        if not any(name == self._topic for name, _ in self._progress.positions):
            return  # the workers have nowhere to start yet
        self._send_classifier()
        config = self._config(screen)
        if self._published:
            before, old = self._published
            moves = [at - old.covered.get(number, 0) for number, at in config.covered.items()]
            if min(moves) < 0:  # the topic was made anew
                self._epoch = secrets.token_hex(8)
                config = self._config(screen)
            if (
                (before.version, old.epoch) == (screen.version, config.epoch)
                and old.predicting == config.predicting
                and math.isclose(before.uniform_share, screen.uniform_share, rel_tol=0.2)
                and max(moves) < old.lead / 2
            ):
                return
        screen = self._recent.with_cutoff(screen, engine.settings.verify_share)
        self._published = screen, config
        self._progress.queue(self._message(screen, config))

    def _send_classifier(self) -> None:
        """If it has changed. Kafka will have it before any config that names it."""
        engine = self._state.engine
        if not (engine.settings.predict and engine.classifier.ready):
            return
        learnt = Learnt.of(engine.classifier, engine.assessment.evidence)
        if learnt.is_still(self._learnt):
            return
        topic, self._learnt = self._progress.topics.classifier, learnt
        self._parts, messages = classifier_messages(topic, learnt.arrays(engine.classifier))
        self._progress.send_first(messages)

    def _predicting(self) -> Predicting | None:
        engine = self._state.engine
        if not engine.settings.predict:
            return None
        return Predicting(
            classifier=self._parts if engine.classifier.ready else None,
            classes=engine.classifier.classes,
            chance=engine.assessment.evidence.chance.coefficients.tolist(),
        )

    def _config(self, screen: Screen) -> WorkerConfig:
        positions = self._progress.positions
        covered = {part: at for (name, part), at in positions.items() if name == self._topic}
        draws = _LEAD_DRAWS_PER_PURCHASE * self._state.engine.settings.delta_b
        lead = min(draws / screen.uniform_share, _LEAD_PER_SAMPLE_SEEN * self._seen)
        return WorkerConfig(
            topic=self._topic,
            **self._decoder.layout.model_dump(),
            framed=self._framed,
            covered=covered,
            lead=max(_LEAST_LEAD, int(lead / max(1, len(covered)))),
            epoch=self._epoch,
            predicting=self._predicting(),
        )

    def _message(self, screen: Screen, config: WorkerConfig) -> Message:
        return config.message(self._progress.topics.model, self._state.given.space, screen)

    def _counted(self, batch: CandidateBatch, decoded: Decoded, covered: int) -> Decoded:
        """The part of a batch from the offset `covered` on."""
        rows = [row for row in batch.forwarded if row.offset >= covered]
        # Only a worker of another release would forward what the decider refuses.
        refused = [record.offset for record, _ in decoded.refused]
        rows = [row for row in rows if row.offset not in refused]
        marks = np.array([covered, *(row.offset for row in rows), batch.stop])
        places = batch.samples_before(marks) - np.searchsorted(refused, marks)
        screened = Forwarded(
            total=int(places[-1] - places[0]),
            positions=places[1:-1] - places[0],
            candidate=np.array([row.candidate for row in rows], np.bool_),
            uniform=np.array([row.uniform for row in rows], np.bool_),
            uniform_share=batch.uniform_share,
        )
        self._count(batch, covered, len(rows))
        self._seen += screened.total
        self._recent.add(self._state.given.space.points(decoded.samples.values), screened)
        return decoded._replace(samples=replace(decoded.samples, forwarded=screened))

    def _count(self, batch: CandidateBatch, covered: int, forwarded: int) -> None:
        partition = (self._topic, batch.partition)
        self._progress.checkpoint.counts["forwarded"] += forwarded
        if refused := [offset for offset in batch.refused if offset >= covered]:
            cause = batch.cause or "refused by a worker"
            self._progress.count_refused(partition, refused[-1], cause, "rejected", len(refused))
        if deletions := sum(offset >= covered for offset in batch.deletions):
            self._progress.checkpoint.counts["deletions"] += deletions
        if batch.lost:
            self._progress.note_lost(partition, covered, batch.stop)
