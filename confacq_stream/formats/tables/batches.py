"""The rows of a log or a pool as the engine takes them, and those that were set aside."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._arrays import Floats, Indices, Values
from confacq_stream._text import listed, shown
from confacq_stream.features.columns import UNSEEN, number
from confacq_stream.features.space import FeatureSpace

_FIRST_DAY, _LAST_DAY = 30_000, 60_000  # 1982 to 2064, as a spreadsheet counts days


@dataclass(frozen=True, slots=True)
class Rejected:
    row: int  # among the data rows, from 0
    line: int  # in the file, from 1; in a format with no lines, its row
    cause: str
    unit: str = "line"
    is_unreadable: bool = False  # its image or text, which says nothing against the other rows

    def __str__(self) -> str:
        return f"{self.unit} {self.line}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Texts:
    """A column of text that makes a Python string only of the cells that are asked for."""

    cells: pl.Series

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self.cells)

    def __getitem__(self, position: int) -> str:
        text: str = self.cells[int(position)]
        return text


@dataclass(frozen=True)
class Batch:
    """The good rows of a stretch of a file. Everything is indexed by position among them."""

    values: Values
    rows: Indices  # among the file's data rows, from 0, counting rejected ones
    times: Floats | None
    rejected: list[Rejected]
    has_labels: bool  # the file has a label column
    has_ids: bool  # if not, `ids` are the rows' numbers
    ids: Texts
    kept: dict[str, pl.Series]  # the embedded and kept columns, as text
    own_payload: Callable[[int], Any]  # a JSON record's
    _labels: pl.Series
    _words: dict[str, pl.Series]  # the text columns as written, since values lose unseen words
    space: FeatureSpace

    def __len__(self) -> int:
        return len(self.rows)

    def label(self, position: int) -> str | None:
        label: str | None = self._labels[int(position)]
        return label

    def payload(self, position: int) -> Any:
        return with_kept(self.own_payload(position), self.kept, position)

    def features(self, position: int) -> dict[str, Any]:
        """The row by name, fit for JSON: unscaled, text as written, and None where missing."""
        features = self.space.cells(self.values[position])
        for name, words in self._words.items():
            cell, word = features[name], words[int(position)]
            if isinstance(cell, str) or (cell is not None and number(word) != cell):
                features[name] = word
        return features

    def doubts(self, told: set[object]) -> Iterator[str]:
        """Warnings about cells that may not be as meant. `told` records those already given."""
        gaps, words = [], []
        has_gaps = np.asarray(np.isnan(self.values).any(axis=0))
        for place, name in enumerate(column.name for column in self.space.plain):
            if has_gaps[place] and ("gap", name) not in told:
                told.add(("gap", name))
                gaps.append(name)
            is_text = self.space.plain[place].kind == "text" and ("word", name) not in told
            if is_text and (unseen := self.values[:, place] == UNSEEN).any():
                told.add(("word", name))
                words.append(f"{shown(self._words[name][int(unseen.argmax())])} in {shown(name)}")
        if gaps:
            yield f"missing values are filled from the training file in {listed(gaps)}"
        if words:
            yield (
                f"text that training lacks, such as {', '.join(words)}, "
                "counts as equally far from every known category"
            )
        if self.times is None or not len(self.times) or "time" in told:
            return
        if self.times.min() > _FIRST_DAY and self.times.max() < _LAST_DAY:
            told.add("time")
            yield (
                f"times such as {self.times[0]:.10g} are taken as seconds since 1970; "
                "if they are dates, write them as in 2024-01-31"
            )


def with_kept(payload: Any, kept: dict[str, pl.Series], position: int) -> Any:
    """A row's kept cells by name, beside whatever payload its record had."""
    if not kept:
        return payload
    cells = {name: column[int(position)] for name, column in kept.items()}
    if payload is None:
        return cells
    return (payload if isinstance(payload, dict) else {"payload": payload}) | cells


def joined(batches: Sequence[Batch], space: FeatureSpace) -> Batch:
    if len(batches) == 1:
        return batches[0]
    starts = np.cumsum([0, *map(len, batches)])
    payloads = [batch.own_payload for batch in batches]

    def payload(position: int) -> Any:
        part = int(np.searchsorted(starts, position, side="right")) - 1
        return payloads[part](position - starts[part])

    def texts(parts: Iterator[pl.Series]) -> pl.Series:
        return pl.concat([pl.Series(dtype=pl.String), *parts], rechunk=True)

    words = [column.name for column in space.fitted if column.is_spelled]
    kept = batches[0].kept if batches else {}
    return Batch(
        np.concatenate([np.empty((0, space.value_width)), *(batch.values for batch in batches)]),
        np.concatenate([np.empty(0, np.int64), *(batch.rows for batch in batches)]),
        None,
        [rejected for batch in batches for rejected in batch.rejected],
        any(batch.has_labels for batch in batches),
        any(batch.has_ids for batch in batches),
        Texts(texts(batch.ids.cells for batch in batches)),
        {name: texts(batch.kept[name] for batch in batches) for name in kept},
        payload,
        texts(batch._labels for batch in batches),
        {name: texts(batch._words[name] for batch in batches) for name in words},
        space,
    )
