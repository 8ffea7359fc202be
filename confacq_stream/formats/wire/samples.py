"""One message as a sample: its codec gives the fields, and the layout says which are what."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from confacq_stream._errors import InputError, PeerError
from confacq_stream._text import shown
from confacq_stream.features.frames import PROBABILITIES
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats import shapes
from confacq_stream.formats.change_events import DELETION, is_deletion, plain_event
from confacq_stream.formats.wire.codecs import Codec, Float32, key_text
from confacq_stream.formats.wire.messages import (
    MAX_KEY_BYTES,
    KafkaRecord,
    Sample,
    read_object,
    validated,
)
from confacq_stream.formats.wire.registry.framing import KEY_HEADER, VALUE_HEADER, Framed, Schemas

CLOUD_EVENT_ID = "ce_id"  # the header of a CloudEvent in binary mode
HEADERS_READ = (VALUE_HEADER, KEY_HEADER, CLOUD_EVENT_ID)


class Layout(BaseModel):
    """Where messages keep their parts."""

    model_config = ConfigDict(frozen=True)

    id_column: str = "id"
    label_column: str = "label"
    features_at: str | None = Field(None, min_length=1)
    id_at: str | None = Field(None, min_length=1)
    id_from_key: bool = False
    keep: tuple[str, ...] = ()
    image_root: str | None = None  # without it, a message must carry its image, and not a path

    @property
    def is_plain(self) -> bool:
        return not (self.features_at or self.id_at or self.id_from_key)


class SampleReader:
    """Reads one message. At a cold start `space` is None, and `prefix` finds the probabilities."""

    def __init__(
        self,
        layout: Layout,
        space: FeatureSpace | None,
        schemas: Schemas | None,
        prefix: str | None = None,
    ) -> None:
        self.layout, self._prefix = layout, prefix
        fitted = space.fitted if space else ()
        self._columns = frozenset(column.name for column in fitted)
        self._sent = [column.name for column in fitted if column.kind == "probability"]
        self._kept = (*layout.keep, *(space.embedded if space else ()))
        roles = {layout.id_column, "id", layout.label_column, "payload"}
        self._not_features = roles - self._columns
        numbers = {each.name.rpartition(".")[2] for each in fitted if each.kind == "number"}
        self.binary, self.framed = Float32(space), Framed(schemas, numbers, layout.id_from_key)
        self._codecs: list[Codec] = [self.binary, self.framed]

    def prepare(self, records: Sequence[KafkaRecord]) -> None:
        """Fetch the schemas that these records need. It raises if the registry is down."""
        self.framed.prepare(records)

    def codec(self, record: KafkaRecord) -> Codec | None:
        if any("\N{REPLACEMENT CHARACTER}" in name for name, _ in record.headers):
            raise PeerError("a header's name is not UTF-8")  # the consumer marks it so
        return next((codec for codec in self._codecs if codec.claims(record)), None)

    def sample(self, record: KafkaRecord) -> Sample:
        """One record's id, features and payload, as received."""
        if record.value is None:  # a tombstone
            raise PeerError(DELETION)
        codec, features_at = self.codec(record), self.layout.features_at
        fields = codec.read(record) if codec else read_object(record.value)
        if codec is self.binary:
            return validated(Sample, fields)
        if is_deletion(fields, features_at):
            raise PeerError(DELETION)
        fields = plain_event(fields, features_at)
        body = shapes.body_of(fields, features_at)
        features = shapes.features_of(fields, self._not_features, features_at)
        flat = isinstance(body, list) or features is not body.get("features")
        odd = flat and "features" in features and "features" not in self._columns
        if odd and features_at != shapes.FLAT and isinstance(features, dict):
            raise PeerError(f"bad features: {shown(features['features'])} is no list or object")
        parts = {
            "id": self.id(fields, record, flat),
            "features": features,
            "payload": self._payload(fields, [features, body, fields]),
            "probabilities": self._probabilities([body, fields], features),
        }
        return validated(Sample, parts)

    def id(self, fields: dict[str, Any], record: KafkaRecord, flat: bool) -> Any:
        layout = self.layout
        if layout.id_from_key:
            return self._id_in_key(record)
        named = layout.id_column if flat or "id" not in fields else "id"
        id = shapes.id_of(fields, named, layout.id_at, layout.features_at)
        if id is None and layout.id_at:
            raise PeerError(f"the message has no id at {layout.id_at}")
        if id is None and (header := dict(record.headers).get(CLOUD_EVENT_ID)):
            return key_text(header)
        if id is None:
            raise PeerError("the message has no id; --id-at or --id-from-key can say where it is")
        return id

    def _id_in_key(self, record: KafkaRecord) -> Any:
        """A key is the id as text, or a record. Change-data capture makes one of a table's key."""
        if not record.key or len(record.key) > MAX_KEY_BYTES:
            raise PeerError(f"the message has no id: it needs a key of 1 to {MAX_KEY_BYTES} bytes")
        key = self.framed.key(record)
        if key is None:
            key = key_text(record.key)
            if key.startswith("{"):
                with suppress(InputError):
                    key = read_object(record.key)
        if self.layout.id_at:
            if (id := shapes.at(key, self.layout.id_at)) is None:
                raise PeerError(f"the message's key has no id at {self.layout.id_at}")
            return id
        if isinstance(key, dict) and key.keys() == {"schema", "payload"}:  # Kafka Connect's JSON
            key = key["payload"]
        if isinstance(key, dict):
            return to_json(key).decode() if len(key) > 1 else next(iter(key.values()), None)
        return key

    def _payload(self, fields: dict[str, Any], places: list[Any]) -> Any:
        payload = shapes.payload_of(fields, self.layout.features_at)
        if not self._kept or not isinstance(payload, dict | None):
            return payload
        kept = {name: _first(places, name) for name in self._kept}
        kept = {name: cell for name, cell in kept.items() if cell is not None}
        return kept | (payload or {}) if kept else payload

    def _probabilities(self, places: list[Any], features: shapes.Features) -> Any:
        """Probabilities sent beside the features. The feature space reads any sent among them."""
        if not (self._sent or self._prefix) or any(shapes.at(features, n) for n in self._sent):
            return None
        if (sent := _first(places, PROBABILITIES)) is not None:
            return sent
        beside = {name: _first(places, name) for name in self._sent}
        if prefix := self._prefix:
            names = [name for place in places if isinstance(place, dict) for name in place]
            beside = {n[len(prefix) :]: _first(places, n) for n in names if n.startswith(prefix)}
        return beside if any(cell is not None for cell in beside.values()) else None


def _first(places: list[Any], path: str) -> Any:
    return next((cell for place in places if (cell := shapes.at(place, path)) is not None), None)
