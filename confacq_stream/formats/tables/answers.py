"""Sheets that people have filled in: reading their labels, and never writing over them."""

import filecmp
import logging
import re
import shutil
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed, shown
from confacq_stream.features.columns import is_missing, locate
from confacq_stream.formats.tables.batches import Rejected
from confacq_stream.formats.tables.cells import as_texts
from confacq_stream.formats.tables.chunks import read_chunks
from confacq_stream.formats.tables.label_cells import LabelCheck, unwrapped
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.roles import Roles, find_roles, insist
from confacq_stream.formats.tables.sameness import as_number, may_be_saved_as
from confacq_stream.formats.tables.sources import open_table
from confacq_stream.formats.tables.sources.table import Table, Wanted
from confacq_stream.formats.tables.sources.untidy.rows import REPEATED_HEADER

TASK_ID = "confacq_id"  # in an export from Label Studio, whose `id` is its own number for the task
UNASKED = ("was not asked for", "it has a label but no id")  # how the causes end
_SPREADSHEET_DIGITS = 15
# What a sheet of ours may have, whichever command and flags wrote it.
_OUR_COLUMNS = {
    "id", "row", "predicted", "gain", "probability", "probability_correct", "doubt", "reason",
    "weight", "time", "confidence", "accept",
}  # fmt: skip
_SUSPECTS_COLUMNS = {"labelled_as", "suggested", "suspicion", "training_row", "file"}

_log = logging.getLogger(__name__)


class SheetRow(NamedTuple):
    id: str
    label: str | None  # None if the cell is empty
    annotator: str
    line: int


class _Line(NamedTuple):
    row: SheetRow  # as written
    place: Rejected
    cells: dict[str, str | None]  # the other columns, by their folded names


class Sheet(NamedTuple):
    rows: list[SheetRow]
    doubtful: list[Rejected]  # rows whose label cannot be given to one id


def read_answers(
    path: str | Path,
    known_ids: Collection[str] | None,
    options: TableOptions | None = None,
    classes: Collection[str] = (),
    sent: Callable[[str], Mapping[str, Any]] = lambda _: {},
) -> Sheet:
    """The id, label and annotator columns, in any order and among any others.

    An id or label that a spreadsheet has respelled is given back as it is in `known_ids` or
    `classes`. With no `known_ids`, ids are taken as they stand. `sent` gives an id's cells as
    they were bought, and a row that shows others is doubtful.
    """
    request = _request(options or TableOptions())
    with open_table(path, request) as table:
        if request.options.id is None and TASK_ID in table.names:
            request = _request(request.options.model_copy(update={"id": TASK_ID}))
        insist(table, request.id, "id")
        insist(table, request.options.label, "label")
        found, doubtful = _rows_of(table, request)
    written = {row.id for row, *_ in found}
    ids = Spellings(written if known_ids is None else known_ids)
    # If an id such as 007 came back unchanged, no spreadsheet has rewritten the ids.
    intact = not table.handwritten or any(id in ids.known and _is_fragile(id) for id in written)
    names, marks = Spellings(classes), tuple(map(folded, request.options.missing))
    answers: dict[tuple[str, str], list[tuple[SheetRow, Rejected]]] = defaultdict(list)
    read = {cell: _label(cell, names, marks) for cell in {row.label for row, *_ in found}}
    labels_written = LabelCheck(classes, [label for label in read.values() if label])
    for row, place, cells in found:
        label = read[row.label]
        if label is not None and (cause := labels_written.fault(label)):
            doubtful.append(_because(place, cause))
            continue
        meant = [row.id] if intact and row.id in ids.known else ids.meant_by(row.id)
        if len(meant) == 1 and label is not None and (name := _changed(sent(meant[0]), cells)):
            cause = f"its {shown(name)} is not that of id {shown(meant[0])} when it was bought"
            doubtful.append(_because(place, cause))
        elif len(meant) == 1:
            answers[meant[0], folded(row.annotator)].append(
                (row._replace(id=meant[0], label=label), place)
            )
        elif label is not None:
            doubtful.append(_because(place, _unmatched(row.id, meant)))
    rows = []
    for (id, _), given in answers.items():
        labels = sorted({row.label for row, _ in given if row.label is not None})
        if len(labels) > 1:
            cause = f"id {shown(id)} has more than one label: {listed(labels)}"
            doubtful += [_because(place, cause) for row, place in given if row.label is not None]
        else:
            rows.append(max(given, key=lambda answer: answer[0].label is not None)[0])
    return Sheet(rows, sorted(dict.fromkeys(doubtful), key=lambda fault: fault.row))


def is_second_look(path: Path, options: TableOptions) -> bool:
    """Whether it is a sheet of suspects, whose reader saw the labels that stand."""
    with suppress(InputError), open_table(path, _request(options)) as table:
        return "labelled_as" in map(folded, table.names)
    return False


def keep_unseen_labels(
    path: Path, known: Mapping[str, Collection[str]], new: pl.DataFrame | None = None
) -> Path | None:
    """Copy a sheet that holds work which writing `new` over it would lose, and say where to.

    `known` has the labels of each id that are safely stored.
    """
    if not path.is_file() or not path.stat().st_size:
        return None
    new = pl.DataFrame() if new is None else new
    try:
        cause = _unseen(path, known, new)
    except InputError:
        # A spreadsheet may have saved it in another encoding, or with more sheets.
        cause = "cannot be checked for labels" if "predicted" in new.columns or known else None
    if cause is None:
        return None
    copies = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in count(1))
    copy = next(it for it in copies if not it.exists() or filecmp.cmp(path, it, shallow=False))
    if not copy.exists():
        shutil.copy2(path, copy)
        _log.warning("%s %s, so it is kept as %s", path, cause, copy)
    return copy


class Spellings:
    """Which of some known texts a spreadsheet may have turned into a cell's."""

    def __init__(self, known: Collection[str]) -> None:
        self.known = set(known)
        self._words: dict[str, list[str]] = defaultdict(list)
        numbers = []
        for text in sorted(self.known):
            self._words[_word(text)].append(text)
            if (value := as_number(text)) is not None:
                numbers.append((value, text))
        self._numbers = sorted(numbers)

    def meant_by(self, cell: str) -> list[str]:
        if cell.startswith("'") and cell not in self.known and cell[1:] in self.known:
            return [cell[1:]]  # our own guard against formulas, or a user's against respelling
        value = as_number(cell)
        if value is None or (cell in self.known and re.match(r"[-+]?0\d", cell)):
            return [cell] if cell in self.known else self._words.get(_word(cell), [])
        # 1.23457E+11 stands for a range, and so does a number with more digits than are stored.
        reach = Decimal(0)
        if "e" in cell.lower():
            reach = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
        stored = Decimal(1).scaleb(value.adjusted() + 1 - _SPREADSHEET_DIGITS)
        if stored > 1 and float(f"{value:.{_SPREADSHEET_DIGITS}g}") == float(value):
            reach = max(reach, stored)
        first = bisect_left(self._numbers, value - reach, key=lambda pair: pair[0])
        last = bisect_right(self._numbers, value + reach, key=lambda pair: pair[0])
        near = {text for _, text in self._numbers[first:last]}
        return sorted(near | ({cell} & self.known))


def _word(text: str) -> str:
    """Spreadsheets write TRUE for true, and the readers drop the spaces around a cell."""
    text = text.removeprefix("'").strip()
    return text.lower() if text.lower() in ("true", "false") else text


def _changed(sent: Mapping[str, Any], cells: Mapping[str, str | None]) -> str | None:
    """The first column in which a row is not what was sent."""
    for name, value in sent.items():
        heading = folded(name)
        if heading in _OUR_COLUMNS | _SUSPECTS_COLUMNS or f"kept_{heading}" in cells:
            heading = f"kept_{heading}"
        if not may_be_saved_as(value, cells.get(heading)):
            return name
    return None


def _is_fragile(id: str) -> bool:
    return re.fullmatch(r"0\d+|\d{15}\d*[1-9]", id) is not None


def _request(options: TableOptions) -> Wanted:
    """Only what finds the columns. The sheet need not have the pool's other ones."""
    plain = {"embed": (), "keep": ("annotator",), "features_at": None, "id_at": None}
    return Wanted(options.model_copy(update=plain), answers=True)


def _label(cell: str | None, classes: Spellings, marks: tuple[str, ...]) -> str | None:
    cell = (cell or "").strip()
    cell = cell if cell in classes.known else unwrapped(cell).strip()
    meant = [cell] if cell in classes.known else classes.meant_by(cell)
    if len(meant) == 1:
        return meant[0]
    return None if is_missing(cell, marks) else re.sub(r"^'(?=\s*[-=+@＝＋－＠])", "", cell)


def _because(place: Rejected, cause: str) -> Rejected:
    return Rejected(place.row, place.line, cause, place.unit)


def _unmatched(id: str, meant: list[str]) -> str:
    if meant:
        return f"id {shown(id)} may be any of {listed(meant)}; write it in full, after a '"
    return f"id {shown(id)} {UNASKED[0]}" if id else UNASKED[1]


def _rows_of(table: Table, request: Wanted) -> tuple[list[_Line], list[Rejected]]:
    """Each row as written, with its place, and the lines that are no row."""
    roles = find_roles(table, request)
    places = {"id": roles.id, "label": roles.label, "annotator": roles.kept.get("annotator")}
    # As every column is kept, no row is taken for a remark or a total.
    every = Roles(None, None, None, [], {str(at): at for at in range(len(table.names))})
    others = {
        folded(name): at
        for at, name in enumerate(table.names)
        if at not in (*places.values(), *roles.more_labels)
    }
    rows, broken = [], []
    for part in read_chunks(table, every, [], request.options):
        broken += [fault for fault in part.rejected() if fault.cause != REPEATED_HEADER]
        columns = [
            [None] * len(part.rows) if at is None else as_texts(part.chunk.frame[:, at]).to_list()
            for at in (*places.values(), *others.values(), *roles.more_labels)
        ]
        numbered = zip(part.rows.tolist(), part.chunk.lines.tolist(), *columns, strict=True)
        for position, (row, line, id, label, annotator, *rest) in enumerate(numbered):
            if position not in part.causes:
                place = Rejected(row, line, "", part.unit)
                cells, given = dict(zip(others, rest, strict=False)), {annotator or "": label}
                if roles.more_labels:  # each column is an annotator's
                    theirs = (label, *rest[len(others) :])
                    given = dict(zip(request.options.labels, theirs, strict=True))
                for name, cell in given.items():
                    rows.append(_Line(SheetRow(id or "", cell, name, line), place, cells))
    return rows, broken


def _unseen(path: Path, known: Mapping[str, Collection[str]], new: pl.DataFrame) -> str | None:
    """What an earlier list of purchases holds that is nowhere else."""
    request = _request(TableOptions())
    with open_table(path, request) as table:
        names = list(map(folded, table.names))
        if "id" not in names or ("predicted" not in names and not known):
            return None
        ours = {*_OUR_COLUMNS, "label", "annotator", *map(folded, new.columns)}
        added = [place for place, name in enumerate(names) if name not in ours]
        if table.notes:
            return "has cells outside its columns"
        for chunk in table.chunks(tuple):
            for place in added:
                if (as_texts(chunk.frame[:, place]).str.strip_chars() != "").any():
                    return f"has a column {shown(table.names[place])} that may hold labels"
            if chunk.broken:
                return "has cells outside its columns"
    if locate(["label"], table.names) == [None]:
        return None
    safe = defaultdict(set, {id: set(labels) for id, labels in known.items()})
    if "id" in new.columns and "label" in new.columns:
        for id, label in zip(as_texts(new["id"]), as_texts(new["label"]), strict=True):
            safe[id].update(filter(None, [label]))
    sheet = read_answers(path, list(safe), classes=set().union(*safe.values()))
    lost = len(sheet.doubtful) + sum(
        row.label is not None and folded(row.label) not in map(folded, safe[row.id])
        for row in sheet.rows
    )
    if lost:
        return f"holds labels that are stored nowhere else ({lost:,})"
    return None
