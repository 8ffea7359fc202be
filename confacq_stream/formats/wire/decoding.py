"""Sample messages, whatever their codec and shape, into one matrix of values."""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter, contains, itemgetter
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Mask, Values
from confacq_stream._errors import InputError
from confacq_stream.features.columns import locate
from confacq_stream.features.pictures.cells import NO_FOLDER
from confacq_stream.features.pictures.previews import with_previews
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats import shapes
from confacq_stream.formats.wire import messages
from confacq_stream.formats.wire.messages import KafkaRecord, Sample
from confacq_stream.formats.wire.registry.framing import Schemas
from confacq_stream.formats.wire.samples import Layout, SampleReader
from confacq_stream.formats.wire.typed_json import TypedJson
from confacq_stream.records.block import Samples

# Records are decoded in groups of the first size. A group that holds an unusual record is split
# into groups of the next size, and at last read one by one.
_GROUP_SIZES = (512, 16)
_CELLS_AT_ONCE = 2**15  # as Python objects, these still fit in the processor's cache

_QUICK_CELLS = 2**18  # under a second's work, even if every record is read by itself
_IMAGES_AT_ONCE = 32  # seconds of work on a CPU, so that labels and a stop are heard promptly

Refusals = list[tuple[KafkaRecord, str]]  # each with its cause


class Decoded(NamedTuple):
    samples: Samples
    records: Sequence[KafkaRecord]  # the samples', row for row
    refused: Refusals
    gaps: Mask  # for each sample, the plain and then the embedded columns that it lacks

    def from_offset(self, offset: int) -> "Decoded":
        """The part from this offset on. The records must all be from one partition."""
        first = bisect_left(self.records, offset, key=attrgetter("offset"))
        rest = slice(first, None)
        whole: Any = self.samples
        samples = Samples(whole.values[rest], whole.ids[rest], whole.times[rest])
        refused = [each for each in self.refused if each[0].offset >= offset]
        return Decoded(samples, self.records[rest], refused, self.gaps[rest])


class _Group(NamedTuple):
    records: Sequence[KafkaRecord]
    ids: list[str]
    values: Values
    blank: Sequence[Sequence[bool]] = ()  # for each embedded text


class SampleDecoder:
    """A record decodes the same whatever its neighbours, and a bad one costs them nothing."""

    def __init__(
        self, space: FeatureSpace, layout: Layout | None = None, schemas: Schemas | None = None
    ) -> None:
        self.layout = layout or Layout()
        self.space = space.with_image_root(self.layout.image_root or NO_FOLDER)
        self.most_at_once = _IMAGES_AT_ONCE if space.images else sys.maxsize
        self._reader = SampleReader(self.layout, space, schemas)
        self._width = len(space.columns)
        most = max(1, _CELLS_AT_ONCE // self._width)
        sizes = sorted({min(size, most) for size in _GROUP_SIZES}, reverse=True)
        self._group_sizes = sizes if all(each.kind == "number" for each in space.fitted) else []
        # So many records are soon decoded, with no wait for a registry or an embedder.
        is_plain = self._group_sizes and schemas is None
        self.most_quick = _QUICK_CELLS // self._width if is_plain else 0

    def decode(self, records: Sequence[KafkaRecord]) -> Decoded:
        """Each sample's time is its record's timestamp."""
        self._reader.prepare(records)
        space, refused = self.space, Refusals()
        groups = list(self._groups(records, self._group_sizes, refused))
        kept = list(chain.from_iterable(group.records for group in groups))
        ids = list(chain.from_iterable(group.ids for group in groups))
        values = np.concatenate([np.empty((0, space.value_width)), *(g.values for g in groups)])
        times = np.fromiter([record.timestamp for record in kept], np.float64) / 1000
        times[times < 0] = np.inf  # none given: like any time in the future, it counts as now
        gaps = np.isnan(values[:, : len(space.plain)])
        if space.embedded and kept:
            gaps = np.hstack([gaps, [row for group in groups for row in group.blank]])
        return Decoded(Samples(values, ids, times), kept, refused, gaps)

    def sample(self, record: KafkaRecord) -> Sample:
        """A record as it was sent. It must have been through `decode`, which fetches schemas."""
        return self._reader.sample(record)

    def as_shown(self, features: Any, payload: Any) -> tuple[Any, Any]:
        """A sample's features and payload, for its request. Images move to the payload."""
        space = self.space
        if not space.images:
            return features, payload
        cells = dict(
            space.flattened(features)
            if isinstance(features, dict)
            else zip(space.columns, features, strict=False)
        )
        names = list(cells)
        places = zip(space.images, locate(space.images, names), strict=True)
        images = {name: None if at is None else cells.pop(names[at]) for name, at in places}
        fields = payload or {} if isinstance(payload, dict | None) else {"payload": payload}
        return cells, with_previews(fields | images, space.images, space.image_root)

    @cached_property
    def _typed(self) -> TypedJson:
        return TypedJson(self.space.columns, self.layout.id_column)

    def _groups(
        self, records: Sequence[KafkaRecord], sizes: list[int], refused: Refusals
    ) -> Iterator[_Group]:
        if not sizes:
            yield self._one_by_one(records, refused)
            return
        for start in range(0, len(records), sizes[0]):
            group = records[start : start + sizes[0]]
            if plain := self._at_once(group):
                yield plain
            else:
                yield from self._groups(group, sizes[1:], refused)

    def _one_by_one(self, records: Sequence[KafkaRecord], refused: Refusals) -> _Group:
        kept, ids, rows = [], [], []
        for record in records:
            try:
                sample = self.sample(record)
                rows.append(self.space.read_row(sample.features, sample.probabilities))
            except InputError as error:
                refused.append((record, str(error)))
            else:
                kept.append(record)
                ids.append(sample.id)
        # Embedding is outside the loop: it is faster in bulk, and a broken embedder must stop the
        # work, where an unreadable image or text costs only its own sample.
        unread: dict[int, str] = {}
        values = self.space.from_rows(rows, unread)
        if unread:
            refused += [(kept[row], cause) for row, cause in unread.items()]
            refused.sort(key=lambda each: each[0].offset)
        good = [row for row in range(len(rows)) if row not in unread]
        blank = [[not text for text in rows[row].texts] for row in good]
        return _Group([kept[row] for row in good], [ids[row] for row in good], values[good], blank)

    def _at_once(self, records: Sequence[KafkaRecord]) -> _Group | None:
        """The fast path. None unless the records are all sound and all in one form."""
        reader = self._reader
        # Whatever is not as expected fails in one of these ways, and is left to the slow path.
        with suppress(ValueError, TypeError, KeyError, OverflowError):
            headers = [record.headers for record in records]
            unlike = records[:1] if headers.count(headers[0]) == len(headers) else records
            by_headers = {tuple(record.headers): record for record in unlike}
            (codec,) = {reader.codec(record) for record in by_headers.values()}
            values: list[Any] = [record.value for record in records]
            _expect(max(map(len, values)) <= messages.MAX_BYTES)
            if codec is reader.binary:
                ids, matrix = self._all_binary(records, values)
            elif codec is reader.framed:
                ids, matrix = self._all_fields(records, reader.framed.read_all(records, values))
            else:
                _expect(codec is None)
                ids, matrix = self._all_json(records, values)
            sound = all(ids) and max(map(len, ids)) <= messages.MAX_ID_LENGTH
            if sound and not self.space.faults(matrix).any():
                return _Group(records, ids, matrix)
        return None

    def _all_binary(
        self, records: Sequence[KafkaRecord], values: list[bytes]
    ) -> tuple[list[str], Floats]:
        _expect(set(map(len, values)) == {4 * self._width})
        matrix = np.frombuffer(b"".join(values), "<f4").reshape(-1, self._width)
        with np.errstate(invalid="ignore"):  # a signalling NaN is still a gap
            return [(record.key or b"").decode() for record in records], matrix.astype(np.float64)

    def _all_json(
        self, records: Sequence[KafkaRecord], values: list[bytes]
    ) -> tuple[list[str], Floats]:
        if self.layout.is_plain and (usual := self._typed.read(values)):
            return usual
        brackets = (max(map(bytes.count, values, repeat(kind))) for kind in b"[{")
        parse = messages.parse_json if sum(brackets) <= messages.MAX_NESTING else messages.read_json
        return self._all_fields(records, list(map(parse, values)))

    def _all_fields(
        self, records: Sequence[KafkaRecord], parsed: list[Any]
    ) -> tuple[list[str], Floats]:
        _expect(set(map(type, parsed)) == {dict})
        path = self.layout.features_at
        rows = parsed if path is None else [shapes.at(fields, path) for fields in parsed]
        wrapped = path != shapes.FLAT and isinstance(rows[0], dict) and "features" in rows[0]
        if wrapped:
            rows = [row["features"] for row in rows]
        elif path != shapes.FLAT:
            _expect(not any(map(contains, rows, repeat("features"))))
        (form,) = set(map(type, rows))
        if form is list:
            _expect(set(map(len, rows)) == {self._width})
        else:
            _expect(form is dict)
            rows = list(map(self.space.flattened, rows)) if self.space.is_nested else rows
            rows = list(map(itemgetter(*self.space.columns), rows))
        # For one column, `itemgetter` gives a number and not a tuple.
        cells = rows if self._width == 1 and form is dict else list(chain.from_iterable(rows))
        _expect(set(map(type, cells)) <= {float, int, type(None)})
        if self.layout.is_plain:
            ids = list(map(itemgetter("id" if wrapped else self.layout.id_column), parsed))
        else:
            ids = list(map(self._reader.id, parsed, records, repeat(not wrapped)))
        _expect(set(map(type, ids)) <= {str, int})
        matrix = np.fromiter(cells, np.float64, len(cells)).reshape(-1, self._width)
        return list(map(str, ids)), matrix


def _expect(plain: bool) -> None:
    if not plain:
        raise ValueError
