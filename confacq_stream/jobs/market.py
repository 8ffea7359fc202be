"""Buying from a seller who shows only the rows that are sold, picked by the buyer's regressor."""

import heapq
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._settings import AS_IN_THE_PAPER
from confacq_stream._text import shown
from confacq_stream.books.settings import ScoringSettings
from confacq_stream.features.embedding import BUILT_IN
from confacq_stream.features.pictures.previews import preview
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import check_output, write_table
from confacq_stream.formats.tables.reading import read_batches, read_records, read_values
from confacq_stream.formats.wire.regressor_file import read_regressor, write_regressor
from confacq_stream.store.given import read_given, start_classifier
from confacq_stream.stream.first_screen import first_screen

_REJECTIONS_LOGGED = 10

log = logging.getLogger(__name__)


class _Offer(NamedTuple):
    gain: float
    precedence: int  # minus the row, so that a tie goes to the earlier one
    id: str
    label: str | None
    features: dict[str, Any]


def screen_pool(
    pool: Path,
    regressor: Path,
    count: int,
    sold: Sequence[Path],
    reading: TableOptions,
    out: Path,
    on_progress: Callable[[int], None],
) -> dict[str, Any]:
    """The seller's turn: write the `count` best unsold rows by estimate, in bounded memory."""
    check_output(out, inputs=(pool, regressor, *sold))
    space, screen = read_regressor(regressor).embedding_with(reading)
    # A stranger's file must not choose what is downloaded and run.
    for embedder in space.embedders.values():
        if embedder.name not in (reading.embedder, reading.image_embedder, *BUILT_IN):
            raise InputError(
                f"{regressor} needs the embedder {shown(embedder.name)}: if you trust it, "
                "name it or its folder with `embedder`"
            )
    taken = {record.id for path in sold for record in read_records(path, _as_written(reading))}
    best: list[_Offer] = []  # a heap, worst first
    seen = rejected = 0
    for batch in read_batches(pool, space, reading):
        for fault in batch.rejected[: max(0, _REJECTIONS_LOGGED - rejected)]:
            log.warning("%s: %s", pool, fault)
        seen, rejected = seen + len(batch), rejected + len(batch.rejected)
        gains = screen.estimate(space.points(batch.values))
        for place in map(int, np.argsort(-gains, kind="stable")):
            if len(best) == count and gains[place] <= best[0].gain:
                break
            if (id := batch.ids[place]) not in taken:
                taken.add(id)
                kept = {name: cells[place] for name, cells in batch.kept.items()}
                row = (
                    -int(batch.rows[place]),
                    id,
                    batch.label(place),
                    kept | batch.features(place),
                )
                heapq.heappush(best, _Offer(float(gains[place]), *row))
                if len(best) > count:
                    taken.remove(heapq.heappop(best).id)
        on_progress(seen)
    if not best:
        raise InputError(f"{pool} has no {'unsold' if seen else 'usable'} rows")
    write_table(out, _columns(sorted(best, reverse=True), reading, space.images))
    return {"seen": seen, "spent": len(best), "budget": count, "rejected": rejected}


def _columns(
    offers: list[_Offer], reading: TableOptions, images: Sequence[str]
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {reading.id or "id": [offer.id for offer in offers]}
    features = {name: [offer.features[name] for offer in offers] for name in offers[0].features}
    features |= {name: [it and preview(it) for it in features[name]] for name in images}
    if any(offer.label is not None for offer in offers):
        features[reading.label] = [offer.label for offer in offers]
    ours: dict[str, list[Any]] = {"row": [-offer.precedence for offer in offers]}
    ours["gain"] = [offer.gain for offer in offers]
    # The seller's columns keep their names, and names match whatever their case.
    theirs = {name.strip().casefold() for name in (*columns, *features)}
    columns |= {f"confacq_{n}" if n in theirs else n: cells for n, cells in ours.items()}
    return columns | features


def _as_written(reading: TableOptions) -> TableOptions:
    """How to read what `screen_pool` wrote, whatever the form of the user's own files."""
    return TableOptions(id=reading.id, label=reading.label)


def export_next_regressor(
    train: Sequence[Path],
    evaluation: Path,
    bought: Sequence[Path],
    reading: TableOptions,
    settings: ScoringSettings,
    out: Path,
) -> dict[str, Any]:
    """The buyer's turn: refit the classifier with the bought rows, and write the regressor."""
    check_output(out, table=False, inputs=(*train, evaluation, *bought))
    given = read_given(train, evaluation, reading, settings.scale)
    assert given.evaluation is not None
    classifier = start_classifier(given, settings)
    rows: dict[tuple[str, bytes], tuple[Any, str | None]] = {}
    for path in bought:
        values = read_values(path, given.space, _as_written(reading))
        records = read_records(path, _as_written(reading), on_rejected=_refuse)
        for record, row in zip(records, values, strict=True):
            # Two sellers may use the same id; the same row given twice counts once.
            rows[record.id, row.astype(np.float64).tobytes()] = row, record.label
    labelled = [(row, label) for row, label in rows.values() if label is not None]
    labels = [*given.labels, *(label for _, label in labelled)]
    frozen = classifier.prefitted if settings.refit_every is None else not settings.refit_every
    if labelled and not frozen:
        classifier.refit(np.vstack([given.train, *(row for row, _ in labelled)]), labels)
    # Confidence is measured by predicted classes, so rows with no label count as training rows too.
    enlarged = np.vstack([given.train, *(row for row, _ in rows.values())])
    settings = settings.model_copy(update=AS_IN_THE_PAPER)
    screen, confidence = first_screen(settings, classifier, enlarged, given.evaluation)
    write_regressor(out, given.space, screen)
    totals = {"seen": len(rows), "spent": len(rows), "budget": None, "rejected": 0}
    found = {"bought": len(rows), "labelled": len(labelled), "notes": given.notes}
    return totals | found | {"confidence": confidence}


def _refuse(fault: object) -> None:
    raise InputError(str(fault))
