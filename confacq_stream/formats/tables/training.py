"""Reading the rows that define the feature space: training files, or a pool or log itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._text import folded, keyword, listed, shown
from confacq_stream.features.columns import RowError, is_missing, locate, require
from confacq_stream.features.inference import FIRST_ROWS, RARE, Hints
from confacq_stream.features.labels import RefusedLabel, single
from confacq_stream.features.pictures.previews import as_kept
from confacq_stream.features.probabilities import refuse_unpaired
from confacq_stream.features.space import FeatureSpace
from confacq_stream.features.training_labels import settled_labels
from confacq_stream.formats.tables.cells import Causes, as_numbers, as_texts
from confacq_stream.formats.tables.chunks import NumberedChunk, read_chunks
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.roles import (
    Roles,
    find_roles,
    insist,
    own_features,
    refuse_typos,
)
from confacq_stream.formats.tables.sampling import stray_rows, telling_rows
from confacq_stream.formats.tables.sources import (
    files_of,
    name_of,
    open_table,
    sparse_columns,
    with_own_images,
)
from confacq_stream.formats.tables.sources.libsvm import widened
from confacq_stream.formats.tables.sources.table import Table, Wanted

Files = str | Path | Sequence[str | Path]
Scale = Literal["standard", "none"]

# If more rows than this fail a cold start's fit, a column is misunderstood and the user is told.
_MOST_PASSED_OVER = 20
_FAR_TIME = r"^-?\d{5,}-\d\d-\d\dT"


@dataclass(frozen=True)
class Training:
    space: FeatureSpace
    values: Values
    labels: list[str]
    notes: list[str]
    texts: dict[str, list[str | None]] = field(default_factory=dict)  # what values lose


def read_training(
    files: Files,
    options: TableOptions,
    scale: Scale,
    time_column: str | None = None,
    labelled: bool = True,
    *,
    cold: bool = False,
    classes: Sequence[str] = (),
    beside: Sequence[Path | None] = (),
    stored: FeatureSpace | None = None,
    stored_labels: Sequence[str] = (),
) -> Training:
    """Fit the feature space to labelled files. They define distance, so no row may be bad.

    With `labelled` false, no label is needed or read, and every row is kept. With `cold`, files
    that have no label at all give only the space. `beside` are the files that will be read in this
    space: a sparse format names only the columns that it uses, and they may use others;
    they may also have probabilities where the training rows have none. When a run resumes, the
    space that it `stored` settles both, so that another day's log does not change them. Its columns
    and its `stored_labels` also stand, however a new state would read the files.
    """
    paths = [Path(files)] if isinstance(files, str | Path) else list(map(Path, files))
    kept = stored.fitted if stored else ()
    options = with_own_images(paths[0], options)
    names = [column.name for column in kept]
    request = Wanted(options, time=time_column, stored=names, labelled=labelled)
    reads_starts = bool(stored and stored.embedder and stored.embedder.reads == "start")
    rows = _Rows(
        options, Hints(options.feature, kept, options.date_order, reads_starts=reads_starts)
    )
    for path in paths:
        with open_table(path, request) as table:
            if table.sparse and not request.features:
                others = sparse_columns([*paths[1:], *(() if stored else beside)], request)
                table = widened(table, [*others, *(stored.columns if stored else ())])
            roles = find_roles(table, request)
            if labelled and roles.label is None:
                _refuse_lost_label(table, roles, options, may_lack=cold and len(paths) == 1)
            rows.read(path, table, roles, request, labelled)
        plain = [n for n in rows.names if n not in rows.embedded and not options.is_probability(n)]
        request = replace(request, features=plain)

    if options.probabilities and not any(map(options.is_probability, rows.names)):
        theirs = [column.name for column in kept if column.kind == "probability"]
        rows.remote_columns = theirs if stored else _remote_columns(beside, request)

    name = ", ".join(map(name_of, paths))
    used = [row for row, label in enumerate(rows.labels) if label is not None]
    if not used and not (cold and rows.labels):
        cause = "no row has a label" if rows.labels else "it has a header but no rows"
        raise InputError(f"{name}: {cause}")
    if not used:
        where = f"column {shown(options.label)} (`label` names another)"
        rows.notes.append(f"{name} has no label in {where}, so it gives only columns and scaling")
        return rows.fitted(name, range(len(rows.labels)), scale, classes, learn=False)
    if unlabelled := len(rows.labels) - len(used):
        rows.notes.append(f"training rows left out for having no label: {unlabelled:,}")
    try:
        if labelled:
            rows.settle_labels(used, {*classes, *stored_labels})
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    training = rows.fitted(name, used, scale, classes)
    if labelled and not stored:
        refuse_unpaired(
            training.space.remote_classes,
            training.space.probabilities(training.values),
            training.labels,
            classes,
        )
    return training


def read_columns(
    path: str | Path,
    options: TableOptions,
    scale: Scale,
    time_column: str | None = None,
    *,
    first: int | None = FIRST_ROWS,
    classes: Sequence[str] = (),
) -> Training:
    """A cold start: the space of a whole file, or of a pipe's `first` rows, and no training row.

    Bad rows are passed over here, and reported when the file is read again for its samples. A
    pipe keeps the bytes that were read, for that second reading.
    """
    first = None if files_of(Path(path)) else first
    options = with_own_images(Path(path), options)
    request = Wanted(options, time=time_column, again=True)
    rows = _Rows(options, Hints(options.feature, (), options.date_order, stream=first is not None))
    with open_table(path, request) as table:
        roles = find_roles(table, request)
        if roles.label is None and options.label != "label":
            # If it is a mistake, the true labels would be taken for a feature.
            _refuse_lost_label(table, roles, options, may_lack=True)
            rows.notes.append(
                f"Warning: {name_of(path)} has no column {shown(options.label)}, which `label` "
                "names, so it is read as unlabelled, and its labels, if any, as a feature"
            )
        rows.read(Path(path), table, roles, request, False, first or np.inf)
    used = rows.without_strays(first)
    if not used:
        raise InputError(f"{name_of(path)}: it has no good row to take the columns from")
    passed_over: list[_BadRow] = []
    while used and len(passed_over) <= _MOST_PASSED_OVER:
        try:
            return rows.fitted(name_of(path), used, scale, classes, learn=False)
        except _BadRow as fault:
            passed_over.append(fault)
            used.remove(fault.row)
    raise InputError(str(passed_over[0]))


class _BadRow(InputError):
    row: int


class _Rows:
    """The cells of one file or several, under the first one's column names."""

    def __init__(self, options: TableOptions, hints: Hints) -> None:
        self.names: list[str] = []
        self.embedded: list[str] = []  # the texts and the images
        self._images: list[str] = []
        self.labels: list[str | None] = []
        self.notes: list[str] = []
        self.remote_columns: list[str] = []  # of probabilities, which only other files have
        self._options, self._hints, self._named = options, hints, True
        self._text: set[str] = set()
        self._parts: list[list[pl.Series]] = []
        self._places: list[tuple[str, int]] = []  # each row's file and line

    def read(
        self,
        path: Path,
        table: Table,
        roles: Roles,
        request: Wanted,
        labelled: bool,
        first: float | None = None,
    ) -> None:
        """Add a file's rows. At a cold start, `first` is how many are enough: bad rows are then
        skipped, and a long file is thinned."""
        notes = [*table.notes, *refuse_typos(table, roles, request)]
        names, text = own_features(table, roles, self._options)
        if not self.names:
            self.names, self._text, self._named = names, text, table.named
            self._images = [names[place] for place in require(self._options.image, names)]
            self.embedded = [names[place] for place in require(self._options.embed, names)]
            self.embedded += self._images
        found = self._matched(names, table.named, request)
        places = [None if at is None else roles.others[at] for at in found]
        if spare := [name for at, name in enumerate(names) if at not in {*found}]:
            notes.append(f"{path}: columns unused, as the first file lacks them: {listed(spare)}")
        pairs = zip(self.names, places, strict=True)
        numeric = [at for name, at in pairs if at is not None and name not in self._text]
        left_out, unnamed = [], set()
        for part in read_chunks(table, replace(roles, id=None, time=None), numeric, self._options):
            left_out += part.left_out() if first is None else []
            unnamed |= part.unnamed()
            self._add(
                f"{name_of(path)}: {part.unit}", part, places, labelled, thin=first is not None
            )
            if first is not None and len(self.labels) >= first:
                break
        notes += [f"left out of training: {row}" for row in left_out[:10]]
        if unnamed:
            notes.append(f"training columns left out for having no name: {len(unnamed)}")
        self.notes += [note for note in notes if note not in self.notes]

    def settle_labels(self, used: Sequence[int], named: set[str]) -> None:
        labels, options = [self.labels[row] or "" for row in used], self._options
        named = named | set(labels) if options.labels_as_written else named
        labels, notes = settled_labels(labels, named, keyword("text", [options.label]))
        for row, label in zip(used, labels, strict=True):
            self.labels[row] = label
        self.notes += notes

    def without_strays(self, first: int | None) -> list[int]:
        good = np.ones(len(self.labels), np.bool_)[:first]
        for name, parts in zip(self.names, zip(*self._parts, strict=True), strict=False):
            if name not in self._text:
                good &= ~stray_rows(parts, self._options.missing)[:first]
        return list(np.flatnonzero(good).tolist())

    def fitted(
        self,
        name: str,
        used: Sequence[int],
        scale: Scale,
        classes: Sequence[str],
        learn: bool = True,
    ) -> Training:
        options, labels = self._options, [self.labels[row] or "" for row in used]
        try:
            frame = pl.DataFrame(
                self._column(column, parts, None if len(used) == len(self.labels) else used)
                for column, parts in zip(self.names, zip(*self._parts, strict=True), strict=True)
            )
            gaps = (pl.lit(None, pl.Float64).alias(name) for name in self.remote_columns)
            frame = frame.with_columns(gaps)
            _refuse_several_labels(labels)
            space = FeatureSpace.fit(
                frame,
                scale,
                self._text - set(self.embedded),
                options.missing,
                embed=options.embed,
                embedder=options.embedder,
                image=options.image,
                image_embedder=options.image_embedder,
                probabilities=options.probabilities,
                labels=[*filter(None, labels), *classes],
                hints=self._hints,
            )
            space = space.renamed(self._named)
            if not learn:
                frame, labels = frame.clear(), []
            values: Values = np.empty((0, space.value_width))
            unread: Causes = {}
            if learn:
                values = space.training_values(frame, labels, unread)
        except RowError as error:
            unit, line = self._places[used[error.row]]
            fault = _BadRow(f"{unit} {line}: {error.cause}")
            fault.row = used[error.row]
            raise fault from None
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        notes = space.notes + self.notes
        if unread:
            causes = [
                "{} {}: {}".format(*self._places[used[at]], unread[at]) for at in sorted(unread)
            ]
            if len(unread) == len(values):
                raise InputError(causes[0])
            notes += [f"left out of training: {cause}" for cause in causes[:10]]
            notes += [f"training rows left out as unreadable: {len(unread):,}"] * (len(unread) > 10)
            good = np.delete(np.arange(len(values)), list(unread))
            frame, values, labels = frame[good], values[good], [labels[row] for row in good]
        rare = [column.name for column in space.plain if RARE in column.categories[-1:]]
        texts = {
            column: frame[column].cast(pl.String).to_list() for column in (*self.embedded, *rare)
        }
        texts |= {column: list(map(as_kept, texts[column])) for column in self._images}
        return Training(space, values, labels, notes, texts)

    def _matched(self, names: list[str], named: bool, request: Wanted) -> Sequence[int | None]:
        """Where a file has the first one's columns. It may lack only a model's probabilities."""
        if named and self._named:
            require(request.features, names)
            return locate(self.names, names)
        if len(names) != len(self.names):
            raise InputError(f"expected {len(self.names):,} features but found {len(names):,}")
        return range(len(names))

    def _add(
        self, unit: str, part: NumberedChunk, places: list[int | None], labelled: bool, thin: bool
    ) -> None:
        count = len(part.rows)
        good = np.delete(np.arange(count), list(part.causes))
        gaps = pl.Series(dtype=pl.Float64).extend_constant(None, count)
        cells = [gaps if place is None else part.best_reading(place) for place in places]
        if thin and len(good):
            good = telling_rows(cells, good, int(part.rows[0]))
        if len(good) < count:  # as one frame, which is far faster than a column at a time
            frame = pl.DataFrame({str(at): column for at, column in enumerate(cells)})
            cells = frame[good].get_columns()
        self._parts.append(cells)
        self.labels += part.labels()[good].to_list() if labelled else [""] * len(good)
        self._places += [(unit, line) for line in part.chunk.lines[good].tolist()]

    def _column(
        self, name: str, parts: Sequence[pl.Series], used: Sequence[int] | None
    ) -> pl.Series:
        """Numbers if every cell is plainly one, or else text for the feature space to judge."""

        def whole(each: Sequence[pl.Series]) -> pl.Series:
            cells = pl.concat(each).alias(name)
            return cells if used is None else cells[np.asarray(used)]

        if name not in self._text:
            _refuse_kind(name, parts[0])
            numbers = [as_numbers(part) for part in parts]
            unread = (
                as_texts(part.filter(read.is_null())).unique()
                for part, read in zip(parts, numbers, strict=True)
                if read.null_count() > part.null_count()
            )
            if all(is_missing(cell) for cells in unread for cell in cells):
                return whole(numbers)
        texts = whole([as_texts(part) for part in parts])
        if name not in self.embedded and any(part.dtype == pl.Enum for part in parts):
            return texts.cast(pl.Enum(texts.drop_nulls().unique().sort()))
        return texts


def _remote_columns(files: Sequence[Path | None], request: Wanted) -> list[str]:
    """The columns of a model elsewhere, which may know more classes than the training rows."""
    options = request.options
    for path in filter(None, files):
        with open_table(path, replace(request, again=True)) as table:
            names = [table.names[place] for place in find_roles(table, request).others]
        if columns := list(filter(options.is_probability, names)):
            return sorted(columns)
    return []


def _refuse_lost_label(table: Table, roles: Roles, options: TableOptions, may_lack: bool) -> None:
    """A file may lack the label column, unless it has one of nearly that name, or the usual."""
    names = [folded(table.names[place]) for place in roles.others]
    if (
        not may_lack
        or "label" in names
        or get_close_matches(folded(options.label), names, cutoff=0.7)
    ):
        insist(table, options.label, "label")


def _refuse_several_labels(labels: list[str]) -> None:
    for label in filter(None, dict.fromkeys(labels)):
        try:
            single(label)
        except RefusedLabel as error:
            raise RowError(labels.index(label), str(error)) from None


def _refuse_kind(name: str, cells: pl.Series) -> None:
    """Refuse lists, bytes and far dates, which as text would pass for categories or ids."""
    kind = None
    if cells.dtype.is_nested():
        kind = "holds lists or maps that are not all numbers of one length"
    elif cells.dtype == pl.Binary and (as_texts(cells).cast(pl.Binary) != cells).any():
        kind = "holds bytes"
    elif cells.dtype == pl.String and cells.str.contains(_FAR_TIME).any():
        kind = "has dates past the year 9999"
    if kind:
        raise InputError(f"column {shown(name)} {kind}: leave it out ({keyword('ignore', [name])})")
