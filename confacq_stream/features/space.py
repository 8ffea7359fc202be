"""The feature space: columns, encoding and scaling, fitted once because they define distance."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Floats, Mask, Points, Values
from confacq_stream._errors import InputError
from confacq_stream._text import listed, shown
from confacq_stream.features import frames
from confacq_stream.features.columns import (
    Column,
    RowError,
    check_width,
    locate,
    made_up_names,
    require,
)
from confacq_stream.features.embedding import Faults, Recorded
from confacq_stream.features.encoding import Encoding, for_kernel
from confacq_stream.features.inference import Hints, fit_columns, read_cells
from confacq_stream.features.pictures.cells import picture_in
from confacq_stream.features.probabilities import Probabilities, probability_columns
from confacq_stream.features.stored_space import StoredSpace

_PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})


class Row(NamedTuple):
    """One checked sample whose texts and images have yet to be embedded."""

    numbers: Floats  # of the plain columns, then of the probabilities
    texts: tuple[Any, ...] = ()


class FeatureSpace:
    """Turns what users give into `Values`, and values into the `Points` that distances use.

    `fitted` has an entry for each column of the input. A row of values holds one number for each
    `plain` column, then each embedded text's or image's vector, then a remote model's
    probabilities. Points take the vectors as they are, and leave the probabilities out.
    """

    def __init__(
        self,
        fitted: Sequence[Column],
        named: bool,
        notes: Iterable[str] = (),
        embedder: Recorded | None = None,
        offered: Sequence[str] = (),
        image_embedder: Recorded | None = None,
        image_root: str | None = None,
    ) -> None:
        self.fitted, self.named, self.notes = tuple(fitted), named, list(notes)
        self.embedder, self.image_embedder = embedder, image_embedder
        self.image_root = image_root  # for a sample's paths. A table's reader settles its own.
        self.offered = tuple(offered)  # the columns of an array, where some of them are left out
        self.columns = tuple(column.name for column in fitted)
        self.embedded = tuple(column.name for column in fitted if column.kind == "embedded")
        self.images = tuple(column.name for column in fitted if column.is_image)
        self.embedders = {
            name: own
            for name in self.embedded
            if (own := image_embedder if name in self.images else embedder)
        }
        self.digests = [(name, own.digest) for name, own in self.embedders.items()]
        self.plain = tuple(c for c in fitted if c.kind not in ("embedded", "probability"))
        self.is_plain = self.plain == self.fitted
        self.has_text = any(column.kind == "text" for column in fitted)
        self.encoding = Encoding(self.plain, named)
        self._remote = Probabilities([column for column in fitted if column.kind == "probability"])
        self.remote_classes = self._remote.classes
        self._features = self.columns[: len(self.plain) + len(self.embedded)]
        self._names = frozenset(self.columns)
        self.is_nested = any("." in name for name in self.columns)
        self._whole = self._names | {frames.PROBABILITIES} if self.remote_classes else self._names
        vector_width = sum(each.width for each in self.embedders.values())
        self.vectors = slice(len(self.plain), len(self.plain) + vector_width)
        self.value_width = self.vectors.stop + self._remote.width
        self.width = self.encoding.width + vector_width
        check_width(self.width)
        # The columns that points are made of, and for each number of a point, its column's place.
        self.measured = (*(column.name for column in self.plain), *self.embedded)
        widths = [column.width for column in self.plain]
        widths += [each.width for each in self.embedders.values()]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self._all_numbers = self.is_plain and self.encoding.all_numbers
        self._low, self._high = np.array([c.bounds for c in self.plain]).reshape(-1, 2).T.copy()
        self._surely_within = float(np.min([-self._low, self._high], initial=math.inf))

    @classmethod
    def fit(
        cls,
        data: Any,
        scale: Literal["standard", "none"] = "standard",
        text: Collection[str] = (),
        missing: Iterable[str] = (),
        *,
        embed: Sequence[str] = (),
        embedder: str | None = None,
        image: Sequence[str] = (),
        image_embedder: str | None = None,
        image_root: str | PathLike[str] | None = None,
        probabilities: str | None = None,
        labels: Iterable[Any] = (),
        ignore: Collection[str] | None = None,
        hints: Hints | None = None,
    ) -> Self:
        """Fit to an array, a frame or dicts.

        Columns in `text` are categories even if numeric. `missing` adds to the marks for a gap.
        `labels` name a remote model's classes if the rows lack its probabilities. Only Python's
        callers give `ignore`, since a file's reader has left such columns out already.
        """
        columns, named = frames.named_cells(data)
        if columns and not len(columns[0].cells):
            raise InputError("there are no training rows")
        if (embedder and not (embed or image)) or (image_embedder and not image):
            raise InputError("an `embedder` needs its column, which `embed` or `image` names")
        names = [column.name for column in columns]
        image = [names[place] for place in require(list(dict.fromkeys(image)), names)]
        embed = [names[place] for place in require(list(dict.fromkeys(embed)), names)]
        if both := [name for name in embed if name in image]:
            raise InputError(f"column {shown(both[0])} cannot be both `embed` and `image`")
        left_out, remote = set(ignore or ()), []
        if probabilities is not None:
            cells = {
                c.name: c.cells for c in columns if c.name not in embed and c.name not in left_out
            }
            remote = probability_columns(probabilities, cells, labels)
            left_out |= {frames.PROBABILITIES, *(column.name for column in remote)}
        features = [c for c in columns if c.name not in left_out or c.name in (*embed, *image)]
        check_width(len(features))
        hints = hints or Hints()
        hints = replace(hints, features={names[at] for at in require([*hints.features], names)})
        fitted, notes = fit_columns(
            features, scale == "standard", text, missing, embed, image, ignore is None, hints
        )
        offered = names if ignore is not None and len(features) < len(names) else ()
        for_texts = for_images = None
        if embed:
            for_texts = Recorded.of(embedder, "start" if hints.reads_starts else "whole")
            for column in (column for column in columns if column.name in embed):
                for_texts.refuse_if_unread(column.name, column.cells.tolist())
        if image:
            for_images = Recorded.of(image_embedder or (None if embed else embedder), "images")
        root = str(Path(image_root).absolute()) if image and image_root else None
        return cls([*fitted, *remote], named, notes, for_texts, offered, for_images, root)

    def renamed(self, named: bool) -> Self:
        """The same space, for a table whose names are known to be the user's own, or made up."""
        return self._with(named, self.image_root)

    def with_image_root(self, root: str | None) -> Self:
        return self._with(self.named, root) if self.images else self

    def values(self, data: Any) -> Values:
        """Rows of an array, a frame or dicts, matched by name where both sides have names."""
        return self.training_values(data, None)

    def training_values(
        self, data: Any, labels: Sequence[Any] | None, unread: Faults | None = None
    ) -> Values:
        """`values`, where a row with no remote probabilities counts as predicted right."""
        numbers, texts = self._read(data, spare_probabilities=labels is not None)
        if labels is not None and self.remote_classes:
            numbers = numbers.astype(np.float64)
            sent = numbers[:, len(self.plain) :]
            for row in np.flatnonzero(np.isnan(sent).all(axis=1)).tolist():
                sent[row] = self._remote.certain_of(labels[row])
        faults = self._faults(numbers)
        if faults.any():
            row = int(faults.argmax())
            raise RowError(row, self.fault(numbers[row]))
        return self.assemble(numbers, texts, unread)

    def assemble(
        self, numbers: Values, cells: Mapping[str, Sequence[Any]], unread: Faults | None = None
    ) -> Values:
        """Embed the texts and images, and put their vectors among the other columns' numbers.

        One that cannot be read is a `RowError`, unless `unread` is there to take its cause.
        """
        if not self.embedded:
            return numbers
        vectors = [own.embed(cells[name], unread) for name, own in self.embedders.items()]
        parts = [numbers[:, : len(self.plain)], *vectors, numbers[:, len(self.plain) :]]
        return np.hstack(parts, dtype=np.float64 if numbers.shape[1] else np.float32)

    def places(self, names: Sequence[object], named: bool = True) -> list[int]:
        """Where each column is in a table: by name, or in order if either side has no names."""
        if named and (self.named or None not in locate(self.columns, names)):
            return require(self.columns, names)
        if len(names) == len(self.offered) and self._names.issubset(self.offered):
            return [self.offered.index(name) for name in self.columns]
        self._check_length(len(names), len(self.columns))
        return list(range(len(names)))

    def row_values(self, row: Any, probabilities: Any = None) -> Values:
        """One sample, as a list or by name. A name that is absent is a missing value."""
        if not self.embedded:
            return self.read_row(row, probabilities).numbers
        return np.asarray(self.from_rows([self.read_row(row, probabilities)])[0])

    def read_row(self, row: Any, probabilities: Any = None) -> Row:
        """Check one sample. `probabilities` is the object, by class, that came beside it."""
        read = self._read_row(row, probabilities)
        if self.remote_classes and self._faults(read.numbers[None])[0]:
            raise InputError(self.fault(read.numbers))
        return read

    def flattened(self, row: dict[Any, Any]) -> dict[Any, Any]:
        """A nested sample under the columns' names. A word in a vector is left for its column."""
        return frames.dotted(row, self._whole, any_list=True)

    def from_rows(self, rows: Sequence[Row], unread: Faults | None = None) -> Values:
        return self.assemble(*self._stacked(rows), unread)

    def faults(self, values: Values) -> Mask:
        """The rows with bad probabilities, or so far out that their distances would overflow."""
        self._check_length(values.shape[1], self.value_width)
        return self._faults(values)

    def fault(self, row: Values) -> str:
        """What is wrong with a row that `faults` marked."""
        outside = self._outside(row[None])[0]
        if not outside.any():
            return self._remote.fault(row[-self._remote.width :])
        place = int(outside.argmax())
        cause = "infinite" if math.isinf(row[place]) else "too large"
        return f"column {shown(self.plain[place].name)}: {row[place]:g} is {cause}"

    def points(self, values: Values) -> Points:
        self._check_length(values.shape[1], self.value_width)
        points = np.empty((len(values), self.width), np.float32)
        if self.plain:
            self.encoding.place(values, points)
        if self.embedded:
            points[:, self.encoding.width :] = values[:, self.vectors]
        return points

    def probabilities(self, values: Values) -> Floats:
        """A remote model's, with a column for each of its classes."""
        return self._remote.by_class(values[:, values.shape[1] - self._remote.width :])

    def filled(self, values: Values) -> Values:
        return self.encoding.filled(values)

    def cells(self, row: Values) -> dict[str, Any]:
        """A row by name, fit for JSON. Embedded text cannot be had back from its vector."""
        cells = self.encoding.row_cells(row)
        sent = row[self.vectors.stop :].tolist()
        cells |= zip(self.columns[len(self._features) :], sent, strict=True)
        return {name: cell if cell == cell else None for name, cell in cells.items()}

    def likenesses(self, row: Values) -> dict[str, Values]:
        """A row's image vectors, by column and embedder. A path cannot say what its file shows."""
        ends = self.vectors.start + np.cumsum([own.width for own in self.embedders.values()])
        return {
            f"{name} {own.digest}": row[end - own.width : end]
            for (name, own), end in zip(self.embedders.items(), ends, strict=True)
            if name in self.images and len(row) == self.value_width
        }

    def carried(self, old: "FeatureSpace", values: Values) -> Values | None:
        """Convert values of the `old` space to this one. None if they lack what this one needs."""
        same_vectors = not self.embedded or old.digests == self.digests
        cells = old.encoding.cells(values)
        cells |= zip(
            old.columns[len(old._features) :], values[:, old.vectors.stop :].T, strict=True
        )
        numeric = [column for column in self.fitted if column.kind != "embedded"]
        places = locate([column.name for column in numeric], list(cells))
        if not same_vectors or None in places:
            return None
        sources = [np.array(source, object) for source in cells.values()]
        try:
            read = [read_cells(c, sources[at or 0]) for c, at in zip(numeric, places, strict=True)]
        except InputError:
            return None
        vectors = values[:, old.vectors] if self.embedded else values[:, :0]
        return np.column_stack([*read[: len(self.plain)], vectors, *read[len(self.plain) :]])

    def to_plain(self) -> dict[str, Any]:
        return StoredSpace(
            named=self.named,
            columns=list(self.fitted),
            embedder=self.embedder,
            offered=list(self.offered),
            image_embedder=self.image_embedder,
            image_root=self.image_root,
        ).to_plain()

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        stored = dict(StoredSpace.from_plain(plain))
        return cls(stored.pop("columns"), **stored)

    def _with(self, named: bool, root: str | None) -> Self:
        kept = self.notes, self.embedder, self.offered, self.image_embedder
        return type(self)(self.fitted, named, *kept, root)

    def _to_embed(self, column: Column, cell: Any) -> Any:
        return picture_in(cell, self.image_root) if column.is_image else column.text(cell)

    def _read(self, data: Any, spare_probabilities: bool) -> tuple[Values, dict[str, list[Any]]]:
        if self.embedded == self.columns:
            data = frames.as_embedded_column(data, self.embedded)
        if frames.is_frame(data):
            return self._read_frame(data, spare_probabilities)
        if frames.is_records(data):
            return self._each_row(data)
        matrix = frames.as_matrix(data, len(self.columns))
        if self.remote_classes and matrix.shape[1] == len(self._features):
            return self._each_row(matrix)
        if matrix.shape[1] != len(self.columns) or self.offered:
            matrix = matrix[:, self.places(range(matrix.shape[1]), named=False)]
        if matrix.dtype.kind in "fiub" and not self.has_text and not self.embedded:
            return for_kernel(matrix), {}
        return self._read_columns(matrix.T, len(matrix))

    def _read_frame(
        self, frame: Any, spare_probabilities: bool
    ) -> tuple[Floats, dict[str, list[Any]]]:
        names, named = list(frame.columns), frames.has_names(frame)
        if self.remote_classes and frames.PROBABILITIES in names:
            return self._each_row(frames.as_records(frame))
        if not named or None not in locate(self.columns, names):
            places = self.places(names, named)
            return self._read_columns((frames.cells_of(frame, at) for at in places), len(frame))
        # The absent columns may be inside lists or dicts.
        parts = {part.name: part.cells for part in frames.named_cells(frame)[0]}
        if spare_probabilities:
            absent = zip(self.fitted, locate(self.columns, list(parts)), strict=True)
            gaps = np.full(len(frame), np.nan)
            parts |= {c.name: gaps for c, at in absent if at is None and c.kind == "probability"}
        cells = list(parts.values())
        return self._read_columns((cells[at] for at in self.places(list(parts))), len(frame))

    def _read_columns(self, cells: Iterable[Any], rows: int) -> tuple[Floats, dict[str, list[Any]]]:
        numbers, texts = np.empty((rows, len(self.columns) - len(self.embedded))), {}
        for at, (column, part) in enumerate(zip(self.fitted, cells, strict=True)):
            if column.kind == "embedded":
                texts[column.name] = frames.each(partial(self._to_embed, column), part.tolist())
            else:
                numbers[:, at - len(texts)] = read_cells(column, part)
        return numbers, texts

    def _each_row(self, rows: Any) -> tuple[Floats, dict[str, list[Any]]]:
        return self._stacked(frames.each(self._read_row, rows))

    def _stacked(self, rows: Sequence[Row]) -> tuple[Floats, dict[str, list[Any]]]:
        numbers = np.array([row.numbers for row in rows], np.float64)
        texts = {name: [row.texts[at] for row in rows] for at, name in enumerate(self.embedded)}
        return numbers.reshape(len(rows), len(self.columns) - len(self.embedded)), texts

    def _read_row(self, row: Any, probabilities: Any = None) -> Row:
        if type(row) is not dict and type(row) is not list:
            row = frames.one_row(row, self.columns)
        if isinstance(row, dict):
            try:
                cells = [row[name] for name in self.columns]
            except KeyError:
                cells = self._loosely_named(row)
                probabilities = (
                    row.get(frames.PROBABILITIES) if probabilities is None else probabilities
                )
        elif len(row) == len(self.columns) and len(row) != len(self.offered):
            cells = row
        else:
            cells = self._in_order(row)
        if self._all_numbers and _PLAIN_NUMBERS.issuperset(map(type, cells)):
            try:
                if math.hypot(*cells) <= self._surely_within:
                    return Row(np.array(cells, np.float64))
            except OverflowError:
                pass
        if self.remote_classes and probabilities is not None:
            cells = [*cells[: len(self._features)], *self._remote.read(probabilities)]
        pairs = list(zip(self.fitted, cells, strict=True))
        numbers = [column.value(cell) for column, cell in pairs if column.kind != "embedded"]
        texts = (
            self._to_embed(column, cell) for column, cell in pairs if column.kind == "embedded"
        )
        return Row(np.array(numbers, np.float64), tuple(texts))

    def _in_order(self, row: list[Any]) -> list[Any]:
        if self.offered and len(row) == len(self.offered):
            return list(map(dict(zip(self.offered, row, strict=True)).get, self.columns))
        self._check_length(len(row), len(self._features))
        return row + [None] * self._remote.width

    def _loosely_named(self, row: dict[Any, Any]) -> list[Any]:
        """The cells of a row that is nested, lacks some columns, or spells them otherwise."""
        if self.is_nested:
            row = self.flattened(row)
            with suppress(KeyError):
                return [row[name] for name in self.columns]
        names, cells = list(row), list(row.values())
        if self._names.issuperset(names) and any(name in row for name in self._features):
            return list(map(row.get, self.columns))
        if len(names) in (len(self.columns), len(self._features)) and (
            names == made_up_names(len(names))
        ):  # from a file with no header, so in order
            return cells + [None] * (len(self.columns) - len(cells))
        places = locate(self.columns, names)
        if all(place is None for place in places[: len(self._features)]):
            raise InputError(f"none of the features is there; expected {listed(self._features)}")
        return [None if place is None else cells[place] for place in places]

    def _check_length(self, length: int, expected: int) -> None:
        if length != expected:
            raise InputError(f"expected {expected:,} features but found {length:,}")

    def _outside(self, values: Values) -> Mask:
        plain = values[:, : len(self.plain)]
        return np.asarray((plain < self._low) | (plain > self._high))

    def _faults(self, values: Values) -> Mask:
        """Like `faults`, but the rows need not have their embedded vectors yet."""
        outside = self._outside(values)
        faults = np.asarray(outside.any(axis=1)) if outside.any() else np.zeros(len(values), bool)
        if self.remote_classes:
            faults |= self._remote.faults(values[:, -self._remote.width :])
        return faults
