"""Records of the samples topic, or of the workers' candidates, made ready for the engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.features.inference import FIRST_ROWS
from confacq_stream.formats.shapes import Features
from confacq_stream.formats.wire.decoding import Decoded, SampleDecoder
from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.kafka.daemon.candidates import Candidates, Report
from confacq_stream.kafka.daemon.cold_start import given_from_messages
from confacq_stream.kafka.daemon.progress import Uncommitted
from confacq_stream.kafka.daemon.shape_guard import ShapeGuard
from confacq_stream.kafka.registry.message_format import MessageFormat
from confacq_stream.records.block import Samples
from confacq_stream.store.carrying import cells_of
from confacq_stream.store.ledger.records import Source

__all__ = ["FIRST_ROWS", "Arrivals", "Intake", "MessageFormat", "given_from_messages"]


class Arrivals(NamedTuple):
    samples: Samples
    source: Callable[[int], Source]  # by position; asked only for what is bought
    refused: Sequence[tuple[KafkaRecord, str]] = ()


class Intake:
    """`decode` changes no state, so it can run beside the engine and be retried. `admit` does."""

    def __init__(self, progress: Uncommitted, form: MessageFormat, workers: bool = False) -> None:
        self._topics, self._workers = progress.topics, workers
        state = progress.state
        # A ledger from before layouts were recorded has these two alone.
        fixed = {f"{role}_column": state.ledger.fixed()[role] for role in ("id", "label")}
        form = form._replace(layout=form.layout.model_copy(update=fixed))
        self.decoder = SampleDecoder(state.given.space, form.layout, form.registry)
        self._guard = ShapeGuard(progress) if form.guarded else None
        self._candidates = Candidates(progress, self.decoder, framed=bool(form.registry))
        progress.set_facts(messages=form.to_plain())
        if not form.guarded:
            progress.set_facts(shape_guard={}, empty_columns={})
        if workers:
            self._candidates.check()

    def decode(self, records: Sequence[KafkaRecord]) -> Decoded | list[Report]:
        """Touches neither engine nor ledger. A registry that is down raises `Outage`."""
        if records and records[0].topic == self._topics.candidates:
            return self._candidates.decode(records)
        return self.decoder.decode(records)

    def admit(self, decoded: Decoded | list[Report]) -> Iterator[Arrivals]:
        """Batches for the engine. Offer each before asking for the next."""
        for part in [decoded] if isinstance(decoded, Decoded) else self._candidates.admit(decoded):
            samples = part.samples
            if self._guard:
                fair = samples.forwarded.uniform if samples.forwarded else None
                samples = replace(samples, barred=self._guard.barred(part.gaps, fair))
            yield Arrivals(samples, partial(self._source, part.records), part.refused)

    def publish(self) -> None:
        if self._workers:
            self._candidates.publish()

    def values_of(self, features: Features | None, payload: Any = None) -> Values | None:
        """A sent request's features as values, or None if they do not fit the feature space."""
        space, unread = self.decoder.space, dict[int, str]()
        try:
            row = space.read_row(cells_of(features, payload) if space.images else features or [])
        except InputError:
            return None
        values: Values = space.from_rows([row], unread)[0]
        return None if unread else values

    def _source(self, records: Sequence[KafkaRecord], position: int) -> Source:
        record = records[position]
        sample = self.decoder.sample(record)
        shown = self.decoder.as_shown(sample.features, sample.payload)
        return Source(None, record.topic, record.partition, record.offset, *shown)
