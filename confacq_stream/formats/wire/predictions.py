"""A batch's predictions under the names of their classes, and as messages."""

import math
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from confacq_stream._arrays import Codes, Floats
from confacq_stream.formats.wire.messages import Message
from confacq_stream.records.predictions import Prediction


def by_the_model(
    ids: Iterable[str], codes: Codes, chances: Floats, classes: Sequence[str]
) -> list[Prediction]:
    names = [*classes, None]  # the code is -1 while no class is known
    return [
        Prediction(id, names[code], "model", None if math.isnan(chance) else chance)
        for id, code, chance in zip(ids, codes.tolist(), chances.round(4).tolist(), strict=True)
    ]


def prediction_messages(topic: str, predictions: Iterable[Prediction]) -> list[Message]:
    return [Message(topic, each.id.encode(), to_json(each)) for each in predictions]
