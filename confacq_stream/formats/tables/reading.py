"""Reading logs and pools, whatever their format."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._text import keyword, listed, sentence, shown
from confacq_stream.features.columns import locate, require
from confacq_stream.features.pictures.previews import preview
from confacq_stream.features.probabilities import refuse_unpaired
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.batches import Batch as Batch
from confacq_stream.formats.tables.batches import Rejected as Rejected
from confacq_stream.formats.tables.batches import joined, with_kept
from confacq_stream.formats.tables.cells import as_numbers, as_texts, as_written
from confacq_stream.formats.tables.chunks import read_chunks
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.roles import (
    Roles,
    find_roles,
    insist,
    own_features,
    refuse_repeats,
)
from confacq_stream.formats.tables.sources import files_of, name_of, open_table, with_own_images
from confacq_stream.formats.tables.sources.table import Table, Wanted
from confacq_stream.formats.tables.training import Training as Training
from confacq_stream.formats.tables.training import read_columns as read_columns
from confacq_stream.formats.tables.training import read_training as read_training

_log = logging.getLogger(__name__)

_ROWS_TO_PAIR = 2000  # from every chunk, as a file may be sorted by class


@dataclass(frozen=True, slots=True)
class Record:
    """One row, fit to be sent as JSON. A missing feature is None."""

    id: str
    features: dict[str, Any]
    label: str | None
    row: int
    payload: Any = None


def read_batches(
    path: str | Path,
    space: FeatureSpace,
    options: TableOptions,
    time_column: str | None = None,
    *,
    labelled: bool = False,
) -> Iterator[Batch]:
    """A log or a pool, in bounded memory. A bad row is rejected alone.

    A folder of images has labels, which are its subfolders, only if it is given as `labelled`.
    """
    request = replace(_request(space, options, time_column), labelled=labelled)
    return _batches(path, space, request, is_log=True)


def read_rows(
    path: str | Path, space: FeatureSpace, options: TableOptions, *, labelled: bool = False
) -> Batch:
    return joined(list(read_batches(path, space, options, labelled=labelled)), space)


def read_values(path: str | Path, space: FeatureSpace, options: TableOptions) -> Values:
    """The features of a file that needs neither ids nor labels, and may have no bad row."""
    return joined(list(_batches(path, space, _request(space, options), is_log=False)), space).values


def report_rejected(path: Path, rejected: list[Rejected]) -> None:
    for rejection in rejected:
        _log.warning("%s: rejected %s", name_of(path), rejection)


def check_pairing(
    path: Path, space: FeatureSpace, options: TableOptions, classes: Sequence[str]
) -> None:
    """Refuse a file whose labels are not its probabilities' classes, before anything is bought."""
    theirs, request = space.remote_classes, _request(space, options)
    # Only the probabilities are read, which spares embedding any text.
    columns = [column for column in space.fitted if column.kind == "probability"]
    values, labels = [np.empty((0, len(columns)))], []
    with open_table(path, request) as table:
        roles = find_roles(table, request)
        found = locate([column.name for column in columns], table.names)
        places = [place for place in found if place is not None]
        if roles.label is None or len(places) < len(columns):
            return
        for part in read_chunks(table, roles, places, options):
            rows = slice(None, None, len(part.rows) // _ROWS_TO_PAIR + 1)
            cells = [as_numbers(part.best_reading(place))[rows].to_numpy() for place in places]
            values.append(np.column_stack(cells))
            labels += part.labels()[rows].to_list()
        refuse_unpaired(theirs, space.probabilities(np.concatenate(values)), labels, classes)


def read_records(
    path: str | Path,
    options: TableOptions | None = None,
    *,
    on_rejected: Callable[[Rejected], object] | None = None,
    **settings: Any,
) -> Iterator[Record]:
    """Each row of a table as `confacq feed` sends it, with its label beside it.

    `settings` are the options for reading files, such as `label="class"` or `ignore=["notes"]`.
    Without an id column, an id is a hash of the file and the row's number. A row that cannot be
    split into cells, or lacks its id, goes to `on_rejected`, or else is logged as a warning.
    """
    options = TableOptions.checked(**(options.model_dump() if options else {}) | settings)
    options = with_own_images(Path(path), options)
    request, warn = Wanted(options), partial(_log.warning, "%s: %s", path)
    with open_table(path, request) as table:
        for note in table.notes:
            warn(note)
        roles = _log_roles(table, request)
        names, text = own_features(table, roles, options)
        prefix = f"{_fingerprint(Path(path))}-" if roles.id is None else ""
        numeric = [place for place in roles.others if table.names[place] not in text]
        for part in read_chunks(table, roles, numeric, options, keep_text=True):
            for rejected in part.rejected():
                (on_rejected or warn)(rejected)
            columns = [
                as_texts(part.best_reading(place)).to_list()
                if place in roles.kept.values()
                else as_written(part.best_reading(place), name in text)
                for place, name in zip(roles.others, names, strict=True)
            ]
            kept = {name: cells for name, cells in part.kept().items() if name not in options.image}
            images = [names[place] for place in require(options.image, names)]
            rows = zip(part.ids(), part.labels(), part.rows.tolist(), *columns, strict=True)
            for position, (id_, label, row, *cells) in enumerate(rows):
                if position not in part.causes:
                    payload = with_kept(part.chunk.payload(position), kept, position)
                    features = dict(zip(names, cells, strict=True))
                    try:  # whoever reads it may not have the files
                        features |= {n: features[n] and preview(features[n]) for n in images}
                    except InputError as error:
                        line = int(part.chunk.lines[position])
                        (on_rejected or warn)(Rejected(row, line, str(error), part.unit, True))
                        continue
                    yield Record(prefix + id_, features, label, row, payload)


def _request(space: FeatureSpace, options: TableOptions, time: str | None = None) -> Wanted:
    plain = [column.name for column in space.plain]
    # A stored space knows what it embeds, so the flag need not be given again.
    texts = tuple(name for name in options.embed or space.embedded if name not in space.images)
    options = options.model_copy(update={"embed": texts, "image": space.images})
    beside = [] if space.is_plain else sorted(set(space.columns) - set(plain))
    return Wanted(options, plain, time, beside)


def _batches(
    path: str | Path, space: FeatureSpace, request: Wanted, is_log: bool
) -> Iterator[Batch]:
    warn = partial(_log.warning, "%s: %s", path)
    with open_table(path, request) as table:
        for note in table.notes:
            warn(note)
        roles = _log_roles(table, request) if is_log else find_roles(table, request)
        names = [table.names[place] for place in roles.others]
        if not table.named and roles.label is None and len(names) == len(space.columns) + 1:
            raise InputError(
                f"expected {len(space.columns):,} features but found {len(names):,} columns with "
                f"no names; add a header, or leave one out, as in {keyword('ignore', names[-1:])}"
            )
        places = [
            roles.others[place]
            for place in _feature_places(space, names, table.named, request.options.label)
        ]
        refuse_repeats(table.names, places)
        spare = [table.names[place] for place in sorted(set(roles.others) - set(places))]
        if spare and is_log:
            warn(f"columns unused because training lacks them: {listed(spare)}")
        kinds = zip(places, (column.kind for column in space.fitted), strict=True)
        numeric = [place for place, kind in kinds if kind in ("number", "probability")]
        told: set[object] = set()
        roles = roles if is_log else replace(roles, id=None)
        for part in read_chunks(table, roles, numeric, request.options):
            batch = part.batch(space, places)
            for row in [] if is_log else part.left_out():
                warn(f"left out {row}")
            for doubt in batch.doubts(told):
                warn(doubt)
            yield batch


def _feature_places(space: FeatureSpace, names: list[str], named: bool, label: str) -> list[int]:
    try:
        return space.places(names, named)
    except InputError as error:
        plain = [column.name for column in space.plain]
        absent = [name for name, at in zip(plain, locate(plain, names), strict=True) if at is None]
        if not (named and space.named and 0 < len(absent) < min(len(space.columns), 10)):
            raise
        as_label = (
            f", or if it has the labels in place of {shown(label)}, {keyword('label', absent[0])}"
        )
        raise InputError(
            f"{sentence(error)} The training file has it; if it is no feature, "
            f"add {keyword('ignore', absent)}{as_label * (len(absent) == 1)}"
        ) from None


def _log_roles(table: Table, request: Wanted) -> Roles:
    options = request.options
    needed = [("id_at", options.id_at) if options.id_at else ("id", options.id)]
    needed += [("time", request.time), *(("embed", name) for name in options.embed)]
    needed += [("image", name) for name in options.image]
    for option, name in [*needed, *(("keep", name) for name in options.keep)]:
        if name is not None:
            insist(table, name, option)
    return find_roles(table, request)


def _fingerprint(path: Path) -> str:
    files = files_of(path)
    if not files:
        return secrets.token_hex(6)  # a pipe cannot be read twice
    digest = hashlib.sha256()
    for name in files:
        with name.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:12]
