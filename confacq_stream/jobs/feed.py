"""A file's rows to the samples topic, without their labels."""

import logging
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._text import folded, shown
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import Record, read_records, read_training
from confacq_stream.formats.tables.roles import find_roles, insist, refuse_typos
from confacq_stream.formats.tables.sources import files_of, open_table
from confacq_stream.formats.tables.sources.table import Table, Wanted
from confacq_stream.kafka.client import Client
from confacq_stream.kafka.settings import KafkaSettings

_NUMBERS = frozenset({float, int, bool, NoneType})
_REJECTIONS_LOGGED = 10
_PROGRESS_ROWS = 4096

log = logging.getLogger(__name__)


def feed_file(
    path: Path,
    reading: TableOptions,
    kafka: KafkaSettings,
    train: Sequence[Path] | None,
    binary: bool,
    rate: float | None,
    on_progress: Callable[[int], None],
) -> dict[str, int]:
    """Returns the rows `sent` and `rejected`. What only the daemon can judge is left to it."""
    if binary and reading.kept:
        raise InputError("`binary` messages carry no text, so they cannot `keep` or `embed` any")
    offered = rejected = 0

    def reject(fault: object) -> None:
        nonlocal rejected
        rejected += 1
        if rejected <= _REJECTIONS_LOGGED:
            log.warning("%s: %s", path, fault)

    def samples(records: Iterator[Record], names: list[str] | None) -> Iterator[Any]:
        nonlocal offered
        for record in records:
            features = record.features if names is None else [record.features[n] for n in names]
            if binary and not _NUMBERS.issuperset(map(type, features)):
                reject(f"id {shown(record.id)}: a binary message cannot carry text")
                continue
            offered += 1
            if offered % _PROGRESS_ROWS == 0:
                on_progress(offered)
            yield (record.id, features) if binary else (record.id, features, record.payload)

    rows = read_records(path, reading, on_rejected=reject)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path} has no rows to send")
    names = _listed_columns(path, list(first.features), reading, train, binary)
    with Client(**kafka.model_dump()) as client:
        sent = client.send(samples(chain([first], rows), names), binary, rate)
    if binary and not offered:
        raise InputError(f"every row of {path} has text: `ignore` that column, or drop `binary`")
    return {"sent": sent, "rejected": rejected + offered - sent}


def _listed_columns(
    path: Path, names: list[str], reading: TableOptions, train: Sequence[Path] | None, binary: bool
) -> list[str] | None:
    """The columns to send as a bare list, or None to send them all by name."""
    named = True
    if files_of(path):
        with open_table(path, Wanted(reading)) as table:
            named = table.named
            _refuse_near_misses(table, Wanted(reading))
    if reading.probabilities:  # in the file's order, they could pass for those of other classes
        named = True
        if binary and train is None:
            raise InputError("with `binary`, `probabilities` need `train`, for the classes' order")
    if train is None:
        return names if binary or not named else None
    space = read_training(train, reading, "none", cold=True).space
    try:
        return [names[place] for place in space.places(names, named)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _refuse_near_misses(table: Table, request: Wanted) -> None:
    """A file may lack a column that is to be held back, but a typo must not publish one."""
    roles, label = find_roles(table, request), request.options.label
    refuse_typos(table, roles, request)
    sent = [folded(table.names[place]) for place in roles.others]
    chosen = label != TableOptions().label
    if roles.label is None and chosen and get_close_matches(folded(label), sent, cutoff=0.8):
        insist(table, label, "label")
