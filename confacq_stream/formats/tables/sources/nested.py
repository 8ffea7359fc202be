"""The columns of nested records, from JSON or Parquet. `shapes` says where a record keeps what."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from confacq_stream._errors import InputError
from confacq_stream._text import folded, keyword, listed, shown
from confacq_stream.features.columns import MAX_WIDTH, check_width, locate, made_up_names
from confacq_stream.features.frames import dotted
from confacq_stream.formats.change_events import plain_event
from confacq_stream.formats.shapes import FLAT, at, body_of, features_of, id_of, payload_of
from confacq_stream.formats.tables.sources.table import Chunk, Wanted, frame_of

Record = dict[str, Any]

VERDICTS = ("accept", "reject", "ignore")  # in the field `answer` of Prodigy's records
_NESTED = frozenset({list, dict})
_SPARK_VECTOR = {"type", "size", "indices", "values"}
_RECORDS_TO_VOTE = 200


def decoded(record: object) -> Record:
    """A record, from a line of JSON or as it is."""
    try:
        record = from_json(record) if isinstance(record, bytes) else record
    except ValueError as error:
        raise InputError(f"not JSON: {str(error).replace('line 1 ', '')}") from None
    if not isinstance(record, dict):
        raise InputError("not a JSON object")
    return record


def is_spark_vector(fields: Collection[str]) -> bool:
    return {"type", "values"} <= set(fields) <= _SPARK_VECTOR


def dense(vector: Any) -> Any:
    """One of Spark ML's vectors as a list. Anything else stays as it is."""
    if not isinstance(vector, dict) or not is_spark_vector(vector):
        return vector
    if vector["type"] != 0 or not isinstance(size := vector.get("size"), int):
        return vector["values"]
    check_width(size)
    cells = [0.0] * size
    try:
        for index, value in zip(vector["indices"], vector["values"], strict=True):
            cells[range(size).index(index)] = value
    except (KeyError, TypeError, ValueError):
        raise InputError("a sparse vector's indices do not fit its size or its values") from None
    return cells


class Shape:
    """The columns of some records, and how to find them in each."""

    def __init__(self, records: list[Record], request: Wanted) -> None:
        self._request, options, voters = request, request.options, records[:_RECORDS_TO_VOTE]
        self.notes: list[str] = []
        self._at = options.features_at
        if self._at:
            records = [plain_event(record, self._at) for record in records]
            voters = records[:_RECORDS_TO_VOTE]
        if self._at and not any(type(at(record, self._at)) in _NESTED for record in records):
            # The training file may well be flat where the log has envelopes.
            self.notes.append(f"no record has {shown(self._at)}, so each is read as it stands")
            self._at = None
        roles = {folded(name) for name in request.roles}
        roles |= {"probabilities"} if options.probabilities else set()
        self._is_role = lru_cache(MAX_WIDTH)(lambda name: folded(name) in roles)
        self._beside = lru_cache(100)(lambda names: list(filter(self._is_beside, names)))
        self._paths = [name for name in request.roles if "." in name and name != options.id_at]
        self.vectors = {
            name
            for record in voters
            for name, cell in record.items()
            if isinstance(cell, dict) and is_spark_vector(cell) and not self._is_role(name)
        }
        self._single = set(request.features)
        self._lengths: dict[str, int] = {}
        self._places: dict[tuple[str, ...], list[int | None]] = {}
        self._vote(voters)
        # One record of each set of keys.
        self.examples: dict[tuple[str, ...], Record] = {}
        faults = []
        # Records that hold no object have the same columns if they have the same keys.
        alike = {(*r,) if dict not in map(type, r.values()) else id(r): r for r in records}
        for record in [*voters, *alike.values()]:
            try:
                self.examples.setdefault(tuple(self._flat(record)), record)
            except InputError as error:
                faults.append(error)
        if not self.examples and not self._listed:
            raise faults[0]
        self.names = self._names()
        sought = locate(request.features, self.names)
        self._features = [place for place in sought if place is not None] or [
            place for place, name in enumerate(self.names) if not self._is_role(name)
        ]
        roles_found = locate([request.id, options.label], self.names)
        self.named = bool(options.embed or options.probabilities) or not self._is_one_list(sought)
        self._unnested = [*self._features, *(place for place in roles_found if place is not None)]
        if request.answers:
            self._features, self._unnested = [], []

    def __contains__(self, name: object) -> bool:
        """The names that `dotted` must leave whole, even if a cell holds a list or an object."""
        return name in self._single or self._is_role(name)

    def chunk(self, records: Iterable[tuple[int, object]], numeric: Collection[int]) -> Chunk:
        """Records one by one, each after its line's number."""
        rows, broken = {}, []
        for line, record in records:
            try:
                rows[line] = self.cells(decoded(record))
            except InputError as error:
                broken.append((line, str(error)))
        frame = frame_of(list(rows.values()), len(self.names), numeric)
        return Chunk(frame, np.array(list(rows), np.int64), broken)

    def payload(self, record: object) -> Any:
        return payload_of(decoded(record), self._at)

    def at_once(self, frame: pl.DataFrame, gaps: bool) -> pl.DataFrame | None:
        """A frame's records all at once, or None if some may need to be judged one by one.

        To avoid a second set of rules, it passes `cells` one stand-in record that holds the index
        of each innermost column in place of a value. The indexes that come back are the columns.
        """
        if any(cells.dtype.is_nested() and self._is_label(cells.name) for cells in frame):
            return None
        leaves: list[pl.Series] = []
        try:
            found = self.cells({cells.name: _numbered(cells, leaves) for cells in frame})
        except InputError:
            return None
        columns, features = [], set(self._features)
        for place, leaf in enumerate(found):
            is_feature = place in features
            if isinstance(leaf, int):
                cells = leaves[leaf]
                # In JSON a gap may be a key spelled otherwise, or a record with no features.
                if is_feature and not gaps and cells.has_nulls():
                    return None
            elif is_feature or self.names[place] in self._request.options.kept:
                return None
            else:
                cells = pl.Series(dtype=pl.String).extend_constant(None, frame.height)
            columns.append(cells.alias(str(place)))
        return pl.DataFrame(columns)

    def cells(self, record: Record) -> list[Any]:
        flat = self._flat(plain_event(record, self._at) if self._at else record)
        keys, cells = tuple(flat), list(flat.values())
        places = self._places.get(keys)
        if places is None:
            places = locate(self.names, keys)
            if self._features and all(places[feature] is None for feature in self._features):
                expected = listed([self.names[feature] for feature in self._features])
                raise InputError(f"none of the features is there; expected {expected}")
            if len(self._places) < 100:
                self._places[keys] = places
        cells = [None if place is None else cells[place] for place in places]
        if not _NESTED.isdisjoint(map(type, cells)):
            for place in self._unnested:
                if type(cells[place]) in _NESTED:
                    raise InputError(self._not_single(self.names[place], cells[place]))
        return cells

    def _not_single(self, name: str, cell: object) -> str:
        cause = f"column {shown(name)}: {shown(cell)} is not a single value"
        if self._is_label(name):
            return f"{cause}, and a row can have only one class"
        is_choice = not self._request.features and not self._is_role(name)
        return f"{cause} (to leave it out, add {keyword('ignore', [name])})" if is_choice else cause

    def _features_of(self, record: Record) -> Any:
        if self.vectors:
            record = record | {name: dense(record.get(name)) for name in self.vectors}
        return features_of(record, ("payload",), self._at)

    def _flat(self, record: Record) -> Record:
        features = self._features_of(record)
        if isinstance(features, list) and self._request.answers:
            flat = {}
        elif isinstance(features, list):
            if len(features) != len(self._listed):
                raise InputError(
                    f"expected {len(self._listed):,} features but found {len(features):,}"
                )
            flat = dict(zip(self._listed, features, strict=True))
        else:
            flat = dict(dotted(features, self))
        for name, length in self._lengths.items():
            if f"{name}.{length - 1}" not in flat or f"{name}.{length}" in flat:
                hint = f" (to leave it out, add {keyword('ignore', [name])})"
                raise InputError(
                    f"column {shown(name)}: expected {length:,} numbers but found "
                    f"{shown(at(features, name))}{'' if self._request.features else hint}"
                )
        body = body_of(record, self._at)
        for level in [record] if body is record or isinstance(body, list) else [body, record]:
            for name in self._beside(tuple(level)):
                flat[name] = level[name]
            for path in self._paths:
                if (cell := at(level, path)) is not None:
                    flat[path] = cell
        return self._with_roles(flat, record)

    def _is_beside(self, name: str) -> bool:
        return self._is_role(name) or self._request.options.is_probability(name)

    def _with_roles(self, flat: Record, record: Record) -> Record:
        options = self._request.options
        if options.probabilities and isinstance(flat.get("probabilities"), dict):
            odds = flat.pop("probabilities").items()
            flat |= {options.probabilities + name: share for name, share in odds}
        if options.id_at:
            flat.pop(options.id_at.removeprefix(f"{self._at}."), None)
            if (id := id_of(record, "id", options.id_at)) is not None:
                flat[options.id_at] = id
        if record.get("answer") in VERDICTS and not {"text", "_task_hash"}.isdisjoint(record):
            flat |= self._prodigys_label(flat, record)
        # Tools that allow several labels write even one as a list.
        for name in filter(self._is_label, self._beside(tuple(record))):
            if isinstance(chosen := flat.get(name), list) and len(chosen) < 2:
                flat[name] = chosen[0] if chosen else None
        return flat

    def _is_label(self, name: str) -> bool:
        return folded(name) in map(folded, self._request.options.labels)

    def _prodigys_label(self, flat: Record, record: Record) -> Record:
        """Its `label` is only what was proposed, and its `accept` has the chosen options."""
        name = self._request.options.label
        label = record.get("accept", flat.get(name))
        if self._is_label("answer") or label is None:
            return {}
        if record["answer"] != "accept" and self._request.answers:
            raise InputError(f"its answer is {record['answer']}, and only accept gives a label")
        label = label if record["answer"] == "accept" else None
        return {
            name: label[0]
            if isinstance(label, list) and len(label) == 1
            else None
            if label == []
            else label
        }

    def _vote(self, records: list[Record]) -> None:
        """Let the majority decide each field's kind and length, as the first record may be bad."""
        widths: Counter[int] = Counter()
        kinds: dict[str, Counter[int | None]] = {}  # lengths; 0 for an object, None for one value
        beside: dict[str, None] = {}

        def count(fields: Record, prefix: str = "") -> None:
            for key, cell in fields.items():
                if cell is not None and not self._is_role(name := prefix + key):
                    is_vector = isinstance(cell, list) and f"{key}.0" in dotted({key: cell})
                    kind = len(cell) if is_vector else 0 if isinstance(cell, dict) else None
                    kinds.setdefault(name, Counter())[kind] += 1
                    if isinstance(cell, dict):
                        count(cell, f"{name}.")

        for record in records:
            with suppress(InputError):
                features = self._features_of(record)
                if isinstance(features, list):
                    widths[len(features)] += 1
                else:
                    count(features)
                if self._at is None and type(record.get("features")) in _NESTED:
                    beside |= dict.fromkeys(name for name in record if not self._is_beside(name))
        known = self._request.features
        self._listed = list(known) or made_up_names(max(widths, key=widths.__getitem__, default=0))
        self._has_lists = bool(widths)
        self._divided: set[str] = set()
        for name, votes in kinds.items():
            kind = votes.most_common(1)[0][0]
            (self._single if kind is None else self._divided).add(name)
            if self._request.answers:
                continue
            if kind and (length := _length_needed(name, kind, known, len(kinds) == 1)):
                self._lengths[name] = length
        if unused := [name for name in beside if name not in ("features", "payload")]:
            self.notes.append(
                f"columns beside 'features' are not used: {listed(unused)}; "
                f"{keyword('features_at', FLAT)} uses them too"
            )

    def _is_one_list(self, sought: list[int | None]) -> bool:
        """A list does not name its numbers, so they match another file's columns in order."""
        if any(place is not None for place in sought):
            return False
        return self._has_lists or list(self._lengths.values()) == [len(self._features)]

    def _names(self) -> list[str]:
        """Every key, without those that only respell an earlier record's."""
        names = dict.fromkeys(self._listed if self._has_lists else [])
        seen = set(map(folded, names))
        for keys in self.examples:
            new = [key for key in keys if key not in names and folded(key) not in seen]
            names |= dict.fromkeys(new)
            seen.update(map(folded, new))
        # A null in place of an object is a gap in each of its fields.
        return [name for name in names if name not in self._divided or name in self._single]


def _length_needed(name: str, usual: int, features: Sequence[str], alone: bool) -> int:
    """How long a list must be in every record, or 0 if it is no feature."""
    if not features:
        return usual
    length = sum(feature.rpartition(".")[0] == name for feature in features)
    return length or usual * (alone and len(features) == usual)


def _numbered(cells: pl.Series, leaves: list[pl.Series]) -> Any:
    """Add the innermost columns to `leaves`, and give their indexes, nested as the cells are."""
    if cells.dtype == pl.Struct:
        return {field.name: _numbered(field, leaves) for field in cells.struct.unnest()}
    if isinstance(cells.dtype, pl.List | pl.Array):
        cells = cells.arr.to_list() if cells.dtype == pl.Array else cells
        lengths = cells.list.len().unique().to_list()
        numbers = cells.explode()
        if not numbers.dtype.is_numeric() or len(lengths) != 1 or not lengths[0]:
            return []
        matrix = numbers.cast(pl.Float64).to_numpy().reshape(len(cells), -1)
        leaves += pl.DataFrame(matrix, orient="row", nan_to_null=numbers.has_nulls()).get_columns()
        return list(range(len(leaves) - lengths[0], len(leaves)))
    leaves.append(cells)
    return len(leaves) - 1
