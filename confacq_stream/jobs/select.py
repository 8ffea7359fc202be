"""Selection on files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import polars as pl

from confacq_stream._arrays import Indices, Values
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream._stopwatch import Stopwatch
from confacq_stream.features.labels import as_text
from confacq_stream.features.pictures.previews import as_kept
from confacq_stream.formats.tables.batches import Texts
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import write_table
from confacq_stream.formats.tables.reading import Batch, read_rows, report_rejected
from confacq_stream.formats.tables.roles import find_roles
from confacq_stream.formats.tables.sameness import same_features, spellings
from confacq_stream.formats.tables.sources import files_of, name_of, open_table
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.jobs.cluster_reading import read_scattered
from confacq_stream.jobs.sheets import with_payloads, write_sheet
from confacq_stream.labellers.llm import Llm
from confacq_stream.pool.cluster import Scattered
from confacq_stream.pool.selection import Problem, Selection, candidates, check_budget, select
from confacq_stream.pool.settings import SelectSettings
from confacq_stream.replay.rereading import source_of
from confacq_stream.store.carrying import cells_of
from confacq_stream.store.given import Files, Given, start_classifier
from confacq_stream.store.ledger.records import Source

_LONGEST_VALUE = 100  # characters, in a column that estimates may be grouped by


class SelectJob(NamedTuple):
    """One call of `select`. With `cluster`, a Dask client, the pool's features stay out there."""

    pool: Path
    files: Files
    out: Path | None
    spreadsheet: bool | None
    settings: SelectSettings
    cluster: Any
    progress: Progress
    predictions: Path | None = None
    llm: Llm | None = None
    accept: float | None = None
    checks: bool = False  # its one round is drawn at random, for people to label for a promise
    buys: bool = True  # or it only writes the predictions of a state

    @property
    def is_one_round(self) -> bool:
        """If not, the budget is a ceiling on all the rounds that a state runs by itself."""
        return self.buys and self.llm is None and self.accept is None


def read_usable(
    path: Path, given: Given, reading: TableOptions, cluster: Any = None, *, labelled: bool = False
) -> Batch:
    """A whole file, with its bad rows reported. Some row must be good."""
    read = (
        partial(read_rows, labelled=labelled)
        if cluster is None
        else partial(read_scattered, cluster)
    )
    batch = read(path, given.space, reading)
    report_rejected(path, batch.rejected)
    if not len(batch):
        raise InputError(f"{name_of(path)} has no {'usable ' * bool(batch.rejected)}rows")
    return batch


@dataclass(frozen=True)
class PoolFile:
    """A pool's rows on offer. An id is on offer once, at its first row."""

    job: SelectJob
    batch: Batch
    offered: Indices  # positions in the batch
    notes: list[str]
    own_ids: Texts  # as the file has them, whatever `told_apart` does

    @classmethod
    def read(cls, job: SelectJob, given: Given) -> Self:
        batch = read_usable(job.pool, given, job.files.reading, job.cluster)
        if job.settings.refit_every and not (batch.has_labels or job.llm):
            raise InputError(
                f"`refit_every` needs labels, and {name_of(job.pool)} has no column "
                f"{job.files.reading.label!r}"
            )
        if job.accept and job.buys and not (batch.has_labels or job.llm):
            raise InputError(
                "`accept` needs a labeller: give `llm`, or a pool with a label column. "
                "For people, it takes `out`, and a `state` to `resume`"
            )
        offered = np.flatnonzero(batch.ids.cells.is_first_distinct().to_numpy())
        if job.is_one_round:
            check_budget(job.settings.budget, len(offered))
        notes = list(given.notes)
        if repeats := len(batch) - len(offered):
            notes.append(f"pool rows left out for repeating an earlier id: {repeats:,}")
        return cls(job, batch, offered, notes, batch.ids)

    def label(self, at: int) -> str | None:
        """The label column plays the labeller, unless an LLM does."""
        return None if self.job.llm else self.batch.label(at)

    @property
    def values(self) -> Values:
        values = self.batch.values
        if len(self.offered) == len(self.batch):
            return values
        return values.view(self.offered) if isinstance(values, Scattered) else values[self.offered]

    def sample(self, most: int) -> Values:
        """A uniform draw from the whole pool, asked for or not."""
        return self.batch.values[self._drawn(most)]

    def kept_in_sample(self, most: int) -> dict[str, list[Any]]:
        """The same rows' cells in the kept columns, but for those of long texts."""
        kept, drawn = self.job.files.reading.keep, self._drawn(most)
        cells = {name: own.gather(drawn) for name, own in self.batch.kept.items() if name in kept}
        return {
            n: c.to_list()
            for n, c in cells.items()
            if not (c.str.len_chars() > _LONGEST_VALUE).any()
        }

    def _drawn(self, most: int) -> Indices:
        return np.sort(np.random.default_rng(0).permutation(len(self.batch))[:most])

    def places(self, ids: Sequence[str]) -> dict[str, int]:
        """The position in the batch of each of these ids that is on offer."""
        found = self.batch.ids.cells.is_in(pl.Series(ids, dtype=pl.String).implode()).to_numpy()
        return {self.batch.ids[at]: at for at in self.offered[found[self.offered]].tolist()}

    def without(self, ids: Sequence[str]) -> Self:
        if not (places := self.places(ids)):
            return self
        offered = np.setdiff1d(self.offered, list(places.values()))
        if (budget := self.job.settings.budget) > len(offered):
            raise InputError(f"`budget` is {budget:,}, but only {len(offered):,} rows are unasked")
        note = f"pool rows left out for having been asked for: {len(places):,}"
        return replace(self, offered=offered, notes=[*self.notes, note])

    def source(self, at: int, values: Any, previews: bool = True) -> Source:
        # The row's values are at hand, where the pool's may be on a cluster.
        return source_of(replace(self.batch, values=cast(Values, {at: values})), at, previews)

    def told_apart(self, bought: Mapping[str, Mapping[str, Any]], round: int) -> Self:
        """An id stands for the features that were `bought` under it. Other rows get a prefix.

        A row that was bought with a prefix gets the same again, so that its label finds it.
        """
        batch, prefix, names = self.batch, f"round{round}-", defaultdict(list)
        for id in bought:
            for bare in {*spellings(id), re.sub(r"^round\d+-", "", id)}:
                names[bare].append(id)
        places, known, reused = self.places(list(names)), {}, []
        rows = batch.values[np.array(list(places.values()), np.int64)] if places else ()
        for (id, at), values in zip(places.items(), rows, strict=True):
            source = self.source(at, values, previews=False)
            cells = cells_of(source.features, source.payload) | batch.space.likenesses(values)
            if same := [name for name in names[id] if same_features(bought[name], cells)]:
                known[at] = same[0]
            elif id in bought:
                reused.append(at)
        ids, notes = batch.ids.cells.clone(), list(self.notes)
        if reused:
            notes.append(
                f"{len(reused):,} ids were bought with other features, so new rows that would "
                f"share them get the prefix {prefix}"
            )
            are_row_numbers = (ids == pl.Series(batch.rows).cast(pl.String)).all()
            ids = prefix + ids if are_row_numbers else ids.scatter(reused, prefix + ids[reused])
        if known:
            ids = ids.scatter(list(known), list(known.values()))
        return replace(self, batch=replace(batch, ids=Texts(ids)), notes=notes)

    def select(self, problem: Problem) -> Selection:
        batch = self.batch
        oracle = (lambda row: self.label(int(self.offered[row]))) if batch.has_labels else None
        with Stopwatch().running() as clock:
            return select(problem, self.job.settings, oracle, self.job.progress, clock)

    def purchases(self, selection: Selection) -> dict[str, Any]:
        """The columns of `select --out`."""
        positions = self.offered[selection.rows]
        return {
            "id": [self.batch.ids[position] for position in positions],
            "predicted": [
                None if label is None else as_text(label) for label in selection.predicted
            ],
            "gain": selection.gains,
            "row": self.batch.rows[positions],
            "label": [self.label(position) for position in positions],
        }

    def write(
        self, selection: Selection, classes: Sequence[str], known: dict[str, set[str]] | None = None
    ) -> None:
        """`known` has a state's labels by id. A file that holds only those may be replaced."""
        job, columns = self.job, self.purchases(selection)
        if job.out is None:
            return
        places = self.offered[selection.rows]
        sources = list(map(self.source, places.tolist(), self.batch.values[places]))
        known = dict(known or {})
        if self.batch.has_labels and job.out.exists():
            for position, id in enumerate(self.batch.ids):  # the pool's own labels are safe too
                known[id] = {*known.get(id, ()), self.batch.label(position) or ""}
        write_sheet(job.out, columns, sources, self.batch.space, known, classes, job.spreadsheet)

    def summary(self, selection: Selection) -> dict[str, Any]:
        """The object of `select --json`."""
        reported = (
            "seconds method stopped gain bound top_b_independence progressive_dominance "
            "confidence evaluation_rows shift curve"
        )
        return {
            **self.counts(len(selection.rows)),
            **{name: getattr(selection, name) for name in reported.split()},
            "notes": self.notes + selection.notes,
        }

    def counts(self, spent: int) -> dict[str, Any]:
        return {
            "seen": len(self.batch),
            "spent": spent,
            "budget": self.job.settings.budget,
            "rejected": len(self.batch.rejected),
        }


def as_selection(rows: Indices, predicted: list[str | None], method: str) -> Selection:
    """Of rows that no objective has picked."""
    zeros = np.zeros(len(rows))
    return Selection(
        rows, predicted, labels=[None] * len(rows), gains=zeros, curve=zeros, confidence=0,
        evaluation_rows=0, method=method, stopped="budget", shift=None, seconds=0,
    )  # fmt: skip


def lacks_labels(pool: Path, reading: TableOptions) -> bool:
    """A pipe cannot be looked into, and so is not known to."""
    if not files_of(pool):
        return False
    with open_table(pool, wanted := Wanted(reading)) as table:
        return find_roles(table, wanted).label is None


def select_once(job: SelectJob) -> dict[str, Any]:
    pool, problem = _posed(job)
    selection = pool.select(problem)
    pool.write(selection, sorted(problem.classifier.classes))
    labels = pool.purchases(selection)["label"]
    return pool.summary(selection) | {"labelled": len(labels) - labels.count(None)}


def write_candidates(job: SelectJob) -> dict[str, Any]:
    """Write the kNN candidates as a pool of their own: ids and features, never labels."""
    assert job.out is not None
    pool, problem = _posed(job)
    job.progress(0, None, "Finding neighbours")
    with (stopwatch := Stopwatch()).running():
        rows, k = candidates(problem, job.settings)
    batch, positions = pool.batch, pool.offered[rows]
    records = [
        {job.files.reading.id or "id": batch.ids[at], **batch.features(at)} for at in positions
    ]
    columns = {name: [row[name] for row in records] for name in records[0]}
    if batch.kept:
        columns = with_payloads(columns, [batch.payload(at) for at in positions])
        columns |= {name: list(map(as_kept, columns[name])) for name in batch.space.images}
    write_table(job.out, columns, bool(job.spreadsheet))  # it is read again, as a pool
    found = {"seconds": stopwatch.seconds, "candidates": len(rows), "k": k, "notes": pool.notes}
    return pool.counts(0) | found


def _posed(job: SelectJob) -> tuple[PoolFile, Problem]:
    given = job.files.read(job.settings, job.pool)
    pool = PoolFile.read(job, given)
    classifier = start_classifier(given, job.settings)
    return pool, Problem(classifier, given.train, given.labels, given.evaluation, pool.values)
