"""libsvm: a label, then `index:value` for each feature that is not zero. Index 3 is column x3."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.features.columns import check_width, number
from confacq_stream.formats.tables.sources.table import Chunk, Numeric, Table, Wanted, chunk_rows

_PAIR = r"(\d+|qid):[^\s:,;]+"
# With no label it takes two pairs, as one alone may be a time of day.
LIBSVM_LINE = re.compile(rf"([^\s:;,]+|[\d,]+\d|{_PAIR})([ \t]+{_PAIR})+\s*(#.*)?")
_COLUMN = re.compile(r"x([0-9]{1,10})")
MAX_BAD_LINES = 10_000  # each costs the loader a call or two
_MAX_BARE_LINES = 1_000_000


def open_libsvm(first: str, rest: Iterator[str], request: Wanted) -> Table:
    """Read whole, as only the last line settles the width. It stays sparse until it is needed."""
    parts: list[tuple[list[int], Any]] = []
    broken: list[tuple[int, str]] = []
    labels: dict[int, str | None] = {}
    line = bare = 0
    for block in chain([first], rest):
        rows, start = [], line
        for line, text in enumerate(block[:-1].split("\n"), start + 1):
            if words := text.partition("#")[0].split(None, 1):
                labels[line] = None if ":" in words[0] else words.pop(0)
                # The loader would refuse words as labels, and lines with none.
                rows.append((line, " ".join(["0", *words])))
        _load(rows, parts, broken)
        bare = 0 if ":" in block else bare + line - start
        if bare > _MAX_BARE_LINES:
            raise InputError(f"up to line {line:,}, {bare:,} lines have no index:value pair")
    used = np.unique(np.concatenate([np.empty(0, np.int64), *(part.indices for _, part in parts)]))
    indices, notes = _indices(used, request.features)
    spelling = _one_spelling(labels)

    def chunks(_: Numeric) -> Iterator[Chunk]:
        from scipy.sparse import vstack

        lines = np.array([line for numbers, _ in parts for line in numbers], np.int64)
        matrix = vstack([_columns(part, indices) for _, part in parts], "csr") if parts else None
        bad, step = np.array([line for line, _ in broken], np.int64), chunk_rows(len(indices))
        for start in range(0, max(len(lines), 1), step):
            here = lines[start : start + step]
            dense = (
                np.empty((0, len(indices)))
                if matrix is None
                else matrix[start : start + step].toarray()
            )
            label = pl.Series(
                "label", [spelling[labels[line]] for line in here.tolist()], pl.String
            )
            # A bad line goes with the chunk of the good line before it.
            owner = np.maximum(np.searchsorted(lines, bad) - 1, 0) // step
            faults = [broken[at] for at in np.flatnonzero(owner == start // step)]
            yield Chunk(pl.DataFrame(dense, orient="row").with_columns(label), here, faults)

    names = [*(f"x{index}" for index in indices), request.options.label]
    return Table(names, chunks, named=False, sparse=True, notes=notes)


def widened(table: Table, more: Sequence[str]) -> Table:
    """With a column of zeros for each index among `more` that the file never mentions."""
    places = {name: place for place, name in enumerate(table.names)}
    features = {*table.names[:-1], *filter(_COLUMN.fullmatch, more)}
    names = [*sorted(features, key=lambda name: int(name[1:])), table.names[-1]]
    columns = [(pl.nth(places[n]) if n in places else pl.lit(0.0)).alias(n) for n in names]

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        return (replace(each, frame=each.frame.select(columns)) for each in table.chunks(numeric))

    return replace(table, names=names, chunks=chunks)


def _load(
    rows: list[tuple[int, str]], parts: list[tuple[list[int], Any]], broken: list[tuple[int, str]]
) -> None:
    """The loader names no line when it fails, so bad ones are found by halving."""
    from sklearn.datasets import load_svmlight_file

    if not rows:
        return
    try:
        content = BytesIO("\n".join(text for _, text in rows).encode())
        matrix = load_svmlight_file(content, zero_based=True)[0]
    except (ValueError, OverflowError):
        if len(rows) > 1:
            _load(rows[: len(rows) // 2], parts, broken)
            _load(rows[len(rows) // 2 :], parts, broken)
            return
        broken.append((rows[0][0], "expected a label, then index:value pairs with rising indices"))
        if len(broken) > MAX_BAD_LINES:
            line, cause = broken[0]
            raise InputError(
                f"over {MAX_BAD_LINES:,} lines are bad, such as line {line}: {cause}"
            ) from None
    else:
        parts.append(([line for line, _ in rows], matrix))


def _indices(used: Any, features: Sequence[str]) -> tuple[list[int], list[str]]:
    """The indices that become columns: the training file's, if it names its columns x1, x2..."""
    known = list(map(_COLUMN.fullmatch, features))
    if known and all(known):
        indices = [int(match[1]) for match in known if match]
        spare = np.setdiff1d(used, indices).tolist()
        return indices, [f"indices unused because training lacks them: {listed(spare)}"] * bool(
            spare
        )
    if not len(used) and not features:
        raise InputError("no line has an index:value pair")
    first, last = int(0 not in used), int(used.max(initial=0))
    width = max(last + 1 - first, len(features))
    check_width(width)
    is_open = first and last < len(features)
    notes = ["its indices may count from 0 or from 1, and are taken to count from 1"]
    return list(range(first, first + width)), notes if is_open else []


def _columns(matrix: Any, indices: list[int]) -> Any:
    """Indexing by column would take memory for every index up to the largest."""
    from scipy.sparse import coo_array

    cells, order = matrix.tocoo(), np.argsort(indices)
    places = order[np.searchsorted(indices, cells.col, sorter=order) % len(indices)]
    kept = np.asarray(indices)[places] == cells.col
    shape = matrix.shape[0], len(indices)
    return coo_array((cells.data[kept], (cells.row[kept], places[kept])), shape)


def _one_spelling(labels: dict[int, str | None]) -> dict[str | None, str | None]:
    """A label is a number, so +1, 1 and 1.0 are all spelled as the first of them is."""
    first: dict[object, str | None] = {}
    spelling = {}
    for label in dict.fromkeys(labels.values()):
        if label and "," in label:
            line = next(line for line, found in labels.items() if found == label)
            raise InputError(f"line {line} has several labels, but a row can have only one class")
        value = number(label)
        spelling[label] = first.setdefault(label if value is None else value, label)
    return spelling
