"""How a message's bytes become fields. A new format is one more `Codec`."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from confacq_stream._errors import PeerError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.messages import FLOAT32, Headers, KafkaRecord, checked_size


class Codec(Protocol):
    """A message that no codec claims is JSON."""

    def claims(self, record: KafkaRecord) -> bool: ...

    def read(self, record: KafkaRecord) -> dict[str, Any]:
        """The fields as JSON would give them, or an `InputError` with the cause."""


@dataclass(frozen=True)
class Float32:
    space: FeatureSpace | None  # None at a cold start, when any width will do

    def claims(self, record: KafkaRecord) -> bool:
        return says_float32(record.headers)

    def read(self, record: KafkaRecord) -> dict[str, Any]:
        value, space = checked_size(record.value), self.space
        if space and (space.has_text or space.embedded):
            raise PeerError("the training file has text columns, which float32 cannot carry")
        width = len(space.columns) if space else len(value) // 4
        if len(value) != 4 * width:
            expected = f"{width:,} float32 features ({4 * width:,} bytes)"
            raise PeerError(f"expected {expected} but found {len(value):,} bytes")
        if not record.key:
            raise PeerError("the message has no id: a binary sample carries it as its key")
        numbers = np.frombuffer(value, "<f4").tolist()
        features = [None if math.isnan(number) else number for number in numbers]
        return {"id": key_text(record.key), "features": features}


def says_float32(headers: Headers) -> bool:
    return any((name.lower(), value) == FLOAT32 for name, value in headers)


def key_text(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise PeerError("bad id: the key is not UTF-8") from None
