"""The classifier on its way to workers: NumPy's archive of plain arrays, in several messages."""

import hashlib
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from confacq_stream._arrays import Arrays, Values
from confacq_stream._errors import InputError
from confacq_stream.estimates.chance import Chance
from confacq_stream.estimates.predictor import Predictor
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.messages import KafkaRecord, Message
from confacq_stream.formats.wire.predictions import by_the_model
from confacq_stream.records.predictions import Predicted, Prediction

PART_BYTES = 1_000_000
_DIGEST = "sha256"  # a part's header
_DAMAGE = ValueError, KeyError, TypeError, AttributeError, EOFError, BadZipFile, MemoryError


class Parts(BaseModel):
    """Names the messages that hold a classifier."""

    digest: str
    count: int = Field(ge=1, le=10_000)


class Predicting(BaseModel):
    """What tells workers to predict, and with what."""

    classifier: Parts | None = Field(description="Null until two classes have labels.")
    classes: list[str]
    chance: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class Predicts(NamedTuple):
    """A worker's means of predicting."""

    told: Predicting
    predictor: Predictor | None

    def __call__(self, ids: Sequence[str], values: Values) -> list[Prediction]:
        found = Predicted(len(ids))
        if self.predictor and ids:
            chance = Chance(np.array(self.told.chance))
            found.codes, found.chances = self.predictor.predict(values, chance)
        return by_the_model(ids, found.codes, found.chances, self.told.classes)


def classifier_messages(topic: str, arrays: Arrays) -> tuple[Parts, list[Message]]:
    """A part's key is its number, so that a compacted topic keeps only the last classifier."""
    np.savez(archive := BytesIO(), allow_pickle=False, **arrays)
    whole = archive.getvalue()
    digest = hashlib.sha256(whole).hexdigest()
    messages = [
        Message(topic, b"%d" % number, whole[at : at + PART_BYTES], [(_DIGEST, digest.encode())])
        for number, at in enumerate(range(0, len(whole), PART_BYTES))
    ]
    return Parts(digest=digest, count=len(messages)), messages


def joined(records: Iterable[KafkaRecord], parts: Parts) -> bytes | None:
    """The archive, if all of it is among these records."""
    header = (_DIGEST, parts.digest.encode())
    found = {record.key: record.value for record in records if header in record.headers}
    whole = b"".join(found.get(b"%d" % number) or b"" for number in range(parts.count))
    return whole if hashlib.sha256(whole).hexdigest() == parts.digest else None


def read_classifier(archive: bytes, space: FeatureSpace, classes: int) -> Predictor:
    """Nothing in it is run, and all of it is checked."""
    try:
        stored: Any = np.load(BytesIO(archive), allow_pickle=False)
        if sum(member.file_size for member in stored.zip.infolist()) > len(archive):
            raise ValueError("it is compressed")
        return Predictor.of(dict(stored), space, classes)
    except _DAMAGE as error:
        raise InputError(f"the classifier is damaged: {error}") from None
