"""What a worker reads from its decider: the regressor, its config and perhaps the classifier."""

import asyncio
import logging
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer

from confacq_stream._errors import InputError
from confacq_stream.estimates.predictor import Predictor
from confacq_stream.formats.wire.classifier import Predicting, Predicts, joined, read_classifier
from confacq_stream.formats.wire.regressor_file import Exported
from confacq_stream.formats.wire.workers import WorkerConfig, read_config
from confacq_stream.kafka.connections import bounded, ensure_topics
from confacq_stream.kafka.reader import read_all
from confacq_stream.kafka.settings import KafkaSettings

# The classifier that is wanted is nearly always the last. Any further back, and a newer config is
# on its way.
_CLASSIFIERS_BACK = (1, 8)

log = logging.getLogger(__name__)


class Orders(NamedTuple):
    exported: Exported
    config: WorkerConfig
    predicts: Predicts | None


class Inbox:
    """`models` reads the model topic. If it `must_predict`, it waits for a decider that does."""

    def __init__(self, kafka: KafkaSettings, models: AIOKafkaConsumer, must_predict: bool) -> None:
        self._kafka, self._models, self._must_predict = kafka, models, must_predict
        self._held: tuple[object, Predictor] | None = None  # with what it was read for

    async def latest(self, wait_ms: int) -> Orders | None:
        for records in (await bounded(self._models.getmany(timeout_ms=wait_ms))).values():
            for record in reversed(records):
                try:
                    return await self._orders(*read_config(record.value))
                except InputError as error:
                    log.warning("ignored offset %d of %s: %s", record.offset, record.topic, error)
        return None

    async def _orders(self, exported: Exported, config: WorkerConfig) -> Orders:
        if (told := config.predicting) is not None:
            return Orders(exported, config, Predicts(told, await self._predictor(exported, told)))
        if self._must_predict:
            raise InputError("it has no classifier; waiting for confacq run --workers --predict")
        return Orders(exported, config, None)

    async def _predictor(self, exported: Exported, told: Predicting) -> Predictor | None:
        if (parts := told.classifier) is None:
            return None
        wanted = parts, len(told.classes), exported.space.to_plain()
        if self._held and self._held[0] == wanted:
            return self._held[1]
        topic = self._kafka.topics.classifier
        partitions = await ensure_topics(self._kafka, [topic])
        for back in _CLASSIFIERS_BACK:
            records = [each async for each in read_all(self._kafka, partitions, back * parts.count)]
            if archive := joined(records, parts):
                given = archive, exported.space, len(told.classes)
                self._held = wanted, await asyncio.to_thread(read_classifier, *given)
                return self._held[1]
        raise InputError(f"its classifier is not at the end of {topic}")
