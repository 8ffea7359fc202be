"""The messages on the wire: their models, their limits, and how they are written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    OnErrorOmit,
    StrictBool,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json, to_json

from confacq_stream._errors import InputError, PeerError
from confacq_stream._settings import first_fault
from confacq_stream.features.columns import number
from confacq_stream.features.labels import as_text
from confacq_stream.formats.shapes import Features as Features
from confacq_stream.records.purchase import Bought

MAX_BYTES = 512 * 1024
MAX_NESTING = 32
MAX_ID_LENGTH = 256
MAX_KEY_BYTES = 4096  # of a key or a header that holds an id
TOO_DEEP = f"the message's nesting is deeper than the limit of {MAX_NESTING}"
# What we send stays under Kafka's default of 1 MiB a batch, with room for its framing.
MAX_SENT_BYTES = 1_040_000
FLOAT32 = ("content-type", b"application/x-float32")
_MAX_CAUSE_LENGTH = 300

Headers = Sequence[tuple[str, bytes]]
Model = TypeVar("Model", bound=BaseModel)


@dataclass(slots=True)
class KafkaRecord:
    """A message as it was read from a topic. aiokafka's records have the same fields."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds since 1970 UTC, or -1 if the producer gave none
    key: bytes | None
    value: bytes | None
    headers: Headers


class Message(NamedTuple):
    """A message to be sent."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


def _of_numpy(value: object) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
    return value.tolist()


def _text(value: object) -> object:
    value = value.item() if isinstance(value, np.number) else value
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    return as_text(value) if is_number else value


def _class_name(value: object) -> object:
    return as_text(value) if isinstance(value, bool | np.bool_) else _text(value)


def _annotator(value: object) -> object:
    return "" if value is None else _text(value)


def _seconds(value: object) -> object:
    """A date and time in ISO form, as seconds. With no zone it is UTC."""
    if not isinstance(value, str | datetime) or number(value) is not None:
        return value
    moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_SHORT = Field(min_length=1, max_length=MAX_ID_LENGTH)
Id = Annotated[str, _SHORT, BeforeValidator(_text, json_schema_input_type=str | int)]
ClassName = Annotated[
    str, _SHORT, BeforeValidator(_class_name, json_schema_input_type=str | float | bool)
]

Annotator = Annotated[str, BeforeValidator(_annotator, json_schema_input_type=str | int | None)]
# Other labellers have a `usage` of their own, which must not cost them their label.
Usage = OnErrorOmit[Literal["llm.calls", "llm.input_tokens", "llm.output_tokens"]]


class Sample(BaseModel):
    """A sample whose label could be bought."""

    id: Id = Field(description="Compared as text. An id is bought at most once.")
    features: Features = Field(description="In the training file's order, or by column name.")
    payload: Any = Field(None, description="Anything; passed on to the labeller.")
    probabilities: Any = Field(None, description="Under --probabilities, an object by class.")


class Request(BaseModel):
    """A purchase. After a crash it may be sent again, unchanged."""

    id: str
    features: Features | None = Field(description="As received; null if too large to send.")
    payload: Any = Field(description="As received; null if absent or too large to send.")
    predicted: str | None = Field(description="The classifier's label; null while it has none.")
    gain: float = Field(description="The confidence that buying the sample adds.")
    probability: float = Field(description="The chance that the sample had of being bought.")
    reason: Literal["score", "explore"]
    probability_correct: float | None = Field(
        None, description="The chance that `predicted` is right; null until it can be told."
    )


class Label(BaseModel):
    """The answer to a request: a label, or a skip. A later label corrects an earlier one."""

    id: Id
    label: ClassName | None = Field(None, description="Compared as text.")
    skip: StrictBool = Field(False, description="True if the sample cannot be labelled.")
    annotator: Annotator = Field(
        "",
        max_length=MAX_ID_LENGTH,
        description="Who answered. Among several, the majority decides.",
    )
    answered_at: Annotated[FiniteFloat | None, BeforeValidator(_seconds)] = Field(
        None,
        description="Seconds since 1970 UTC. An annotator's older answer never replaces a newer.",
    )
    features: Features | None = Field(
        None, description="For an id that was not bought: the label is then learnt, at no cost."
    )
    usage: dict[Usage, Annotated[int, Field(ge=0, lt=2**40)]] = Field(
        {}, description="What the daemon's LLM has used since its last such message."
    )

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.skip == (self.label is not None):
            raise ValueError('give either "label" or "skip": true')
        return self


def checked_size(value: bytes | None) -> bytes:
    if value is None:
        raise PeerError("the message is a tombstone: it has no value")
    if len(value) > MAX_BYTES:
        raise PeerError(f"the message has {len(value):,} bytes; the limit is {MAX_BYTES:,}")
    return value


# Each message is parsed on its own: joined into one array, a malformed one could shift the rest.
parse_json = partial(from_json, allow_inf_nan=False, cache_strings="keys")


def read_json(value: bytes | None) -> Any:
    """Parse a message within the limits."""
    value = checked_size(value)
    try:
        parsed = parse_json(value)
    except ValueError as error:
        raise PeerError(TOO_DEEP if "recursion" in str(error) else f"not JSON: {error}") from None
    if value.count(b"[") + value.count(b"{") > MAX_NESTING and _nesting(parsed) > MAX_NESTING:
        raise PeerError(TOO_DEEP)
    return parsed


def read_object(value: bytes | None) -> dict[str, Any]:
    parsed = read_json(value)
    if not isinstance(parsed, dict):
        raise PeerError("the message is not a JSON object")
    return parsed


def _nesting(parsed: object) -> int:
    depth, level = 0, [parsed]
    while containers := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    return depth


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    """The message's model, or an `InputError` about its first bad field."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        place, cause = first_fault(error)
        if cause == "Field required":
            raise InputError(f"the message has no {place}") from None
        raise InputError(f"bad {place.partition('.')[0]}: {cause}" if place else cause) from None


def read_label(value: bytes | None) -> Label:
    return validated(Label, read_object(value))


def sample_message(topic: str, id: str, features: Features, payload: Any = None) -> Message:
    fields = {"id": id, "features": features} | ({} if payload is None else {"payload": payload})
    return Message(topic, id.encode(), to_json(fields, inf_nan_mode="null", fallback=_of_numpy))


def label_message(topic: str, label: Label) -> Message:
    text = label.model_dump_json(exclude_defaults=True, fallback=_of_numpy)
    return Message(topic, label.id.encode(), text.encode())


def binary_sample_message(topic: str, id: str, features: Sequence[float]) -> Message:
    return Message(topic, id.encode(), np.asarray(features, "<f4").tobytes(), (FLOAT32,))


def request_message(topic: str, purchase: Bought, features: Features, payload: Any) -> Message:
    """The request for a purchase. What has to go for it to fit is named in a header."""
    received = {"features": features, "payload": payload}
    decided = {name: getattr(purchase, name) for name in Request.model_fields - received.keys()}
    request = Request(**received, **decided | {"predicted": purchase.predicted or None})
    # Numbers can grow when written again (1e15 takes 18 bytes), so a legal sample may not fit.
    omitted: list[str] = []
    for field in ("payload", "features"):
        if len(request.model_dump_json().encode()) > MAX_SENT_BYTES:
            setattr(request, field, None)
            omitted.append(field)
    headers = [("omitted", ",".join(omitted).encode())] if omitted else []
    return Message(topic, purchase.id.encode(), request.model_dump_json().encode(), headers)


def dead_letter(topic: str, record: KafkaRecord, cause: str) -> Message:
    """A refused message as it came, with the cause and its origin in the last four headers."""
    origin = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    notes = {"cause": cause[:_MAX_CAUSE_LENGTH]} | origin
    headers = [*record.headers, *((name, str(note).encode()) for name, note in notes.items())]
    # The producer wants a key or a value.
    key = b"" if record.key is None and record.value is None else record.key
    letter = Message(topic, key, record.value, headers)
    size = len(key or b"") + len(record.value or b"")
    size += sum(len(name.encode()) + len(value or b"") + 10 for name, value in headers)
    return letter if size <= MAX_SENT_BYTES else truncated(letter)


def truncated(letter: Message) -> Message:
    """The start of a dead letter that is too large to send. Its headers still find the whole."""
    headers = [("truncated", b"true"), *letter.headers[-4:]]
    key, value = (part and part[:1024] for part in (letter.key, letter.value))
    return Message(letter.topic, key, value, headers)
