"""From a table's chunks to ids, labels and batches of values, with each bad row set aside."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.features.columns import MISSING
from confacq_stream.features.dates import Order
from confacq_stream.features.labels import is_marked
from confacq_stream.features.pictures.cells import picture_in, put_aside
from confacq_stream.features.space import FeatureSpace
from confacq_stream.features.spellings import plain_spelling
from confacq_stream.formats.tables.batches import Batch, Rejected, Texts
from confacq_stream.formats.tables.cells import (
    Causes,
    as_numbers,
    as_texts,
    date_order,
    read_column,
    read_times,
)
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.roles import Roles
from confacq_stream.formats.tables.sources.table import Chunk, Table
from confacq_stream.formats.tables.sources.untidy.numbers import Spelling
from confacq_stream.formats.tables.sources.untidy.rows import tidied

MAX_BAD_ROWS = 100_000  # one after another
# More lines than a spreadsheet can save as empty rows.
_MAX_EMPTY_CHUNKS = 12


class NumberedChunk:
    """A chunk whose rows have their numbers and roles, with the faults found so far."""

    def __init__(
        self,
        chunk: Chunk,
        first_row: int,
        table: Table,
        roles: Roles,
        options: TableOptions,
        orders: dict[int, Order],
    ) -> None:
        """`orders` has what the earlier chunks showed of each column of dates, by its place."""
        self._orders = orders
        self.chunk, self._table, self._roles, self._options = chunk, table, roles, options
        self.unit = f"{chunk.part}, {table.unit}" if chunk.part else table.unit
        broken = np.array([line for line, _ in chunk.broken], np.int64)
        self.rows = first_row + np.arange(len(chunk.lines)) + np.searchsorted(broken, chunk.lines)
        self._broken = first_row + np.arange(len(broken)) + np.searchsorted(chunk.lines, broken)
        self._written = chunk.frame.get_columns()
        self.causes: Causes = {}
        if roles.id is not None:
            absent = (self.ids().fill_null("") == "").arg_true()
            self.causes = dict.fromkeys(absent.to_list(), "it has no id")
        self.causes |= chunk.not_samples
        self._unreadable: set[int] = set()
        for place in {roles.kept[name] for name in options.image if name in roles.kept}:
            self._written[place] = self._pictures(as_texts(self._written[place]))

    def best_reading(self, place: int) -> pl.Series:
        """A column of unknown kind: respelled if it is mostly numbers, or else as written."""
        written, plain = self._written[place], self.chunk.respelled.get(place)
        if plain is None:
            return written
        present = (~written.str.to_lowercase().is_in(list(MISSING))).sum()
        return plain if 2 * as_numbers(plain).count() >= present else written

    def unnamed(self) -> set[int]:
        """The columns that have content but no name."""
        nameless = (at for at, name in enumerate(self._table.names) if not name)
        return {at for at in nameless if (as_texts(self._written[at]) != "").any()}

    def ids(self) -> pl.Series:
        if self._roles.id is None:
            return pl.Series(self.rows).cast(pl.String)
        return as_texts(self._written[self._roles.id])

    def labels(self) -> pl.Series:
        """Those of the label column, or the majority of several. A tie is no label."""
        if self._roles.label is None:
            return pl.Series(dtype=pl.String).extend_constant(None, len(self.rows))
        columns = [self._labels_in(at) for at in (self._roles.label, *self._roles.more_labels)]
        if len(columns) == 1:
            return columns[0]
        return pl.Series([_majority(row) for row in zip(*columns, strict=True)], dtype=pl.String)

    def _labels_in(self, place: int) -> pl.Series:
        """As written, except that 3.0 is 3 and NA is no label, unless the column is `text`."""
        written = self._written[place]
        labels = as_texts(written)
        absent = labels == ""
        if not self._options.labels_as_written:
            if not written.dtype.is_integer():
                labels = labels.str.replace(r"^(-?(?:0|[1-9][0-9]*))\.0$", "$1")
                # A format may declare NA to be a class.
                absent = labels.str.to_lowercase().is_in(
                    [""] if written.dtype == pl.Enum else [*MISSING]
                )
            if marks := self._options.missing:
                marked = [
                    label for label in labels.drop_nulls().unique() if is_marked(label, marks)
                ]
                absent |= labels.is_in(marked)
        return labels.set(absent.fill_null(False), None)

    def kept(self) -> dict[str, pl.Series]:
        return {name: as_texts(self._written[at]) for name, at in self._roles.kept.items()}

    def rejected(self) -> list[Rejected]:
        lines = self.chunk.lines
        found = [(int(self.rows[at]), int(lines[at]), cause) for at, cause in self.causes.items()]
        for row, (line, cause) in zip(self._broken.tolist(), self.chunk.broken, strict=True):
            found.append((row, line, cause))
        unreadable = {int(self.rows[at]) for at in self._unreadable}
        return [Rejected(*each, self.unit, each[0] in unreadable) for each in sorted(found)]

    def left_out(self) -> list[Rejected]:
        """The totals, remarks and unreadable images that were skipped. Other bad rows raise."""
        harmless, rejected = self.chunk.lines[list(self.chunk.not_samples)], self.rejected()
        for fault in rejected:
            if fault.line not in harmless and not fault.is_unreadable:
                raise InputError(f"{fault}; correct or delete that {self._table.unit}")
        return rejected

    def batch(self, space: FeatureSpace, places: Sequence[int]) -> Batch:
        plain = dict(enumerate(self._written)) | self.chunk.respelled
        numbers, texts, words = [], {}, {}
        for column, at in zip(space.fitted, places, strict=True):
            if column.kind == "embedded":
                texts[column.name] = as_texts(self._written[at]).to_list()
                continue
            if column.kind == "date":
                column = replace(column, order=self._order(at) or column.order)
            numbers.append(read_column(column, plain[at], self.causes).alias(column.name))
            if column.is_spelled:
                words[column.name] = as_texts(self._written[at])
        values: Values = np.empty((len(self.rows), 0))
        if numbers:
            values = pl.DataFrame(numbers).to_numpy(order="c", writable=True)
        unread: Causes = {}
        values = space.assemble(values, texts, unread)
        self._set_aside(unread)
        for position in np.flatnonzero(space.faults(values)).tolist():
            self.causes.setdefault(position, space.fault(values[position]))
        times = self._times()
        positions = np.delete(np.arange(len(values)), list(self.causes))
        good: Any = positions if self.causes else slice(None)
        payload = self.chunk.payload
        return Batch(
            values[good],
            self.rows[good],
            None if times is None else times[good],
            self.rejected(),
            self._roles.label is not None,
            self._roles.id is not None,
            Texts(self.ids()[good]),
            {name: cells[good] for name, cells in self.kept().items()},
            lambda position: payload(int(positions[position])),
            self.labels()[good],
            {name: cells[good] for name, cells in words.items()},
            space,
        )

    def _pictures(self, cells: pl.Series) -> pl.Series:
        """Each image by a name that holds wherever it is opened from."""
        folder = str(self._table.folder.absolute())
        root, found = self._options.image_root or folder, list[str | None]()
        for position, cell in enumerate(cells):
            try:
                found.append(put_aside(picture_in(cell, root, folder)))
            except InputError as error:
                found.append(None)
                self._set_aside({position: str(error)})
        return pl.Series(cells.name, found, pl.String)

    def _set_aside(self, unread: Causes) -> None:
        self._unreadable |= unread.keys() - self.causes.keys()
        self.causes |= unread | self.causes

    def _order(self, place: int) -> Order | None:
        if (
            found := self._options.date_order
            or self._orders.get(place)
            or date_order(self._written[place])
        ):
            self._orders[place] = found
        return found

    def _times(self) -> Floats | None:
        if self._roles.time is None:
            return None
        causes: Causes = {}
        times = read_times(self._written[self._roles.time], causes, self._order(self._roles.time))
        # No time at all at the top of a file means a wrong column, not some bad rows.
        if causes and len(causes) == len(times) and not self.rows[0]:
            raise InputError(f"{self.unit} {self.chunk.lines[0]}: {causes[0]}")
        self.causes = causes | self.causes
        return times


def _majority(labels: Sequence[str | None]) -> str | None:
    given = [label for label in labels if label is not None]
    votes = [*Counter(map(plain_spelling, given)).most_common(2), ("", 0), ("", 0)]
    if votes[0][1] == votes[1][1]:
        return None
    return next(label for label in given if plain_spelling(label) == votes[0][0])


def read_chunks(
    table: Table, roles: Roles, numeric: list[int], options: TableOptions, keep_text: bool = False
) -> Iterator[NumberedChunk]:
    """Numbered chunks. A long run of bad rows is an error, as compressed junk can be endless."""
    if table.handwritten:
        chunks = tidied(table, numeric, Spelling(options.decimal), keep_text, roles.kept.values())
    else:
        chunks = table.chunks(lambda: set(numeric))
    orders: dict[int, Order] = {}
    first_row = bad_rows = empty_chunks = 0
    for chunk in chunks:
        numbered = NumberedChunk(chunk, first_row, table, roles, options, orders)
        yield numbered
        rows = len(chunk.lines) + len(chunk.broken)
        first_row += rows
        # By now the caller has read the cells, and added their faults.
        bad_rows = 0 if len(numbered.causes) < len(chunk.lines) else bad_rows + rows
        empty_chunks = 0 if rows or chunk.part else empty_chunks + 1
        if bad_rows > MAX_BAD_ROWS:
            example = numbered.rejected()[0]
            raise InputError(f"over {MAX_BAD_ROWS:,} rows in a run are bad, such as {example}")
        if empty_chunks > _MAX_EMPTY_CHUNKS:
            raise InputError(f"after {first_row:,} rows it goes on with nothing but empty lines")
