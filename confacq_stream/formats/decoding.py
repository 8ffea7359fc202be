"""Sample messages, in any of their four forms, into one matrix of values."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError
from confacq_stream.formats.messages import (
    FLOAT32,
    MAX_BYTES,
    MAX_ID_LENGTH,
    Record,
    Sample,
    checked_size,
    read_object,
    validated,
)
from confacq_stream.learning.features import FeatureSpace
from confacq_stream.online.records import Samples

_PlainReader = Callable[[list[bytes]], tuple[list[str], Floats]]


@dataclass(frozen=True, slots=True)
class Decoded:
    """The samples among some records. `records` are theirs, row for row."""

    samples: Samples
    records: Sequence[Record]
    refused: list[tuple[Record, str]]  # with the cause


class SampleDecoder:
    """A record decodes the same whatever its neighbours, and a bad one costs them nothing."""

    def __init__(self, space: FeatureSpace, id_column: str = "id", label_column: str = "label"):
        self._space = space
        self._id_column = id_column
        self._not_features = {id_column, "id", label_column, "payload"} - set(space.columns)
        self._width = len(space.columns)
        self._all_numbers = all(column.kind == "number" for column in space.fitted)
        self._plain_readers = _plain_readers(space.columns, id_column)

    def decode(self, records: Sequence[Record]) -> Decoded:
        """Each sample's time is its record's timestamp."""
        at_once = self._at_once(records) if self._all_numbers and records else None
        refused: list[tuple[Record, str]] = []
        if at_once and not self._space.faults(at_once[1]).any():
            ids, values = at_once
        else:
            kept, ids, rows = [], [], []
            for record in records:
                try:
                    sample = self.sample(record)
                    rows.append(self._space.row_values(sample.features))
                except InputError as error:
                    refused.append((record, str(error)))
                else:
                    kept.append(record)
                    ids.append(sample.id)
            records, values = kept, np.array(rows, np.float64).reshape(-1, self._width)
        times = np.array([record.timestamp for record in records]) / 1000
        return Decoded(Samples(values, ids, times), records, refused)

    def sample(self, record: Record) -> Sample:
        """One record's id, features and payload, as received."""
        if is_binary(record):
            return self._binary(record)
        fields = read_object(record.value)
        if "features" not in fields or self._is_column(fields["features"]):
            flat = {name: cell for name, cell in fields.items() if name not in self._not_features}
            if self._id_column in fields:
                fields["id"] = fields[self._id_column]
            fields["features"] = flat
        return validated(Sample, fields)

    def _is_column(self, features: object) -> bool:
        return not isinstance(features, list | dict) and "features" in self._space.columns

    def _binary(self, record: Record) -> Sample:
        value = checked_size(record.value)
        if self._space.has_text:
            raise InputError("the training file has text columns, which float32 cannot carry")
        if len(value) != 4 * self._width:
            raise InputError(
                f"expected {self._width:,} float32 features ({4 * self._width:,} bytes) "
                f"but found {len(value):,} bytes"
            )
        if not record.key:
            raise InputError("the message has no id: a binary sample carries it as its key")
        try:
            id = record.key.decode()
        except UnicodeDecodeError:
            raise InputError("bad id: the key is not UTF-8") from None
        numbers = np.frombuffer(value, "<f4").tolist()
        features = [None if math.isnan(number) else number for number in numbers]
        return validated(Sample, {"id": id, "features": features})

    def _at_once(self, records: Sequence[Record]) -> tuple[list[str], Floats] | None:
        """The fast path, for records that are all sound and all in one of the plainest forms."""
        values: list[Any] = [record.value for record in records]
        headers = {tuple(record.headers) for record in records}
        binary = {any(map(_says_float32, each)) for each in headers}
        if None in values or len(binary) > 1:
            return None
        lengths = set(map(len, values))
        if binary == {True} and lengths == {4 * self._width}:
            with suppress(UnicodeDecodeError):
                ids = [(record.key or b"").decode() for record in records]
                if all(ids) and max(map(len, ids)) <= MAX_ID_LENGTH:
                    matrix = np.frombuffer(b"".join(values), "<f4").reshape(-1, self._width)
                    with np.errstate(invalid="ignore"):  # a signalling NaN is still a gap
                        return ids, matrix.astype(np.float64)
        elif binary == {False} and max(lengths) <= MAX_BYTES:
            for read in self._plain_readers:
                with suppress(ValidationError):
                    return read(values)
        return None


def is_binary(record: Record) -> bool:
    return any(map(_says_float32, record.headers))


def _says_float32(header: tuple[str, bytes]) -> bool:
    return header[0].lower() == FLOAT32[0] and header[1] == FLOAT32[1]


def _plain_readers(columns: Sequence[str], id_column: str) -> list[_PlainReader]:
    """For the list, named and flat forms, with numbers only and no field to spare.

    Each parses and checks a message in one call, and refuses whatever the slow path must judge.
    """
    text = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
    id = text | Annotated[int, Field(ge=0, lt=2**63)]
    listed = Annotated[list[float], Field(min_length=len(columns), max_length=len(columns))]
    named = dict.fromkeys(columns, float)

    def reader(fields: dict[str, Any], id_field: str) -> _PlainReader:
        validate = TypeAdapter(_exactly(fields)).validator.validate_json

        def read(values: list[bytes]) -> tuple[list[str], Floats]:
            rows = list(map(validate, values))
            ids = [str(row[id_field]) for row in rows]
            if "features" in fields:
                rows = [row["features"] for row in rows]
            cells: Any = rows if type(rows[0]) is list else map(itemgetter(*columns), rows)
            if type(rows[0]) is list or len(columns) > 1:  # one name gives a number, not a tuple
                cells = chain.from_iterable(cells)
            return ids, np.fromiter(cells, np.float64).reshape(len(rows), -1)

        return read

    readers = [reader({"id": id, "features": form}, "id") for form in (listed, _exactly(named))]
    if id_column not in columns and "features" not in (id_column, *columns):
        readers.append(reader({id_column: id} | named, id_column))
    return readers


def _exactly(fields: dict[str, Any]) -> Any:
    config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, cache_strings="keys")
    return with_config(config)(TypedDict("Plain", fields))  # type: ignore[operator]
