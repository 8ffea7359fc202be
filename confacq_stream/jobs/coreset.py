"""Coresets of files and state folders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Points, Values
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream._settings import SpaceSettings
from confacq_stream._text import shown
from confacq_stream.bias.coresets import coreset
from confacq_stream.bias.settings import CoresetSettings
from confacq_stream.bias.weights import effective_sample_size
from confacq_stream.features.columns import locate
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_rows, read_training
from confacq_stream.formats.tables.roles import insist
from confacq_stream.formats.tables.sources import open_table
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.jobs.export import feature_columns, unrepresented
from confacq_stream.jobs.shift import DECISION, feature_names, is_state
from confacq_stream.records.purchase import learnable
from confacq_stream.replay.rereading import source_of
from confacq_stream.store.ledger.records import Source
from confacq_stream.store.ledger.view import LedgerView


class _Labelled(NamedTuple):
    """Rows to draw a coreset from."""

    space: FeatureSpace
    values: Values
    ids: list[str]
    labels: list[str]
    probabilities: Floats | None
    source: Callable[[int], Source]
    notes: list[str]
    label_column: str
    not_a_feature: int | None = None  # the place of the probabilities among the columns

    def points(self) -> Points:
        points = self.space.points(self.values)
        if self.not_a_feature is None:
            return points
        before = self.space.plain[: self.not_a_feature]
        return np.delete(points, sum(column.width for column in before), axis=1)


def draw_coreset(
    source: Path,
    options: TableOptions,
    space_settings: SpaceSettings,
    probability_column: str | None,
    weight_column: str,
    settings: CoresetSettings,
    progress: Progress | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The coreset of a labelled file or of a state's labelled purchases: its columns, its facts."""
    if is_state(source):
        rows = _labelled_purchases(source)
    else:
        rows = _labelled_file(source, options, space_settings, probability_column)
    if locate([weight_column], ["id", "row", rows.label_column, *rows.space.columns]) != [None]:
        raise InputError(
            f"there is already a column named {shown(weight_column)}: name the new one with "
            "`weight_column`, or `ignore` the old one if it is not a feature"
        )
    if len(rows.labels) < 2:
        raise InputError(f"{source} needs at least 2 labelled rows, but has {len(rows.labels)}")
    chosen = coreset(
        rows.points(),
        rows.labels,
        probabilities=rows.probabilities,
        progress=progress,
        **settings.model_dump(),
    )
    kept = chosen.rows.tolist()
    sources = [rows.source(position) for position in kept]
    columns: dict[str, Any] = {"id": [rows.ids[position] for position in kept]}
    if sources[0].row is not None:
        columns["row"] = [source.row for source in sources]
    columns |= feature_columns(rows.space, rows.values[kept], sources)
    if rows.not_a_feature is not None:
        del columns[rows.space.columns[rows.not_a_feature]]
    columns[rows.label_column] = [rows.labels[position] for position in kept]
    columns[weight_column] = chosen.weights
    return columns, {
        "size": len(kept),
        "rows": len(rows.labels),
        "method": settings.method,
        "probabilities": rows.probabilities is not None,
        "epsilon": chosen.epsilon,
        "radius": chosen.radius,
        "vectors": settings.vectors,
        "effective_sample_size": effective_sample_size(chosen.weights),
        "notes": rows.notes,
    }


def _labelled_purchases(folder: Path) -> _Labelled:
    with LedgerView.open(folder) as ledger:
        given, purchases, sources = ledger.given(), ledger.purchases(), ledger.sources()
        notes = unrepresented(ledger)
    bought = learnable(purchases)
    if len(bought) < len(purchases):
        notes.append(
            f"Purchases left out for having no label or features: {len(purchases) - len(bought):,}."
        )
    return _Labelled(
        given.space,
        np.array([purchase.values for purchase in bought]),
        [purchase.id for purchase in bought],
        [str(purchase.label) for purchase in bought],
        np.array([purchase.probability for purchase in bought]),
        lambda position: sources[bought[position].number],
        notes,
        given.label_column,
    )


def _labelled_file(
    path: Path, options: TableOptions, space_settings: SpaceSettings, probability_column: str | None
) -> _Labelled:
    if probability_column is not None:
        with open_table(path, Wanted(options)) as table:
            insist(table, probability_column, "probability")
    names = feature_names(path, options) or []
    if None not in locate(DECISION, names):
        decision = [name for name in names if name in (*DECISION, "row")]
        if not set(names) - {*decision, "probability", "weight"}:
            raise InputError(f"{path} lists purchases without features; give their state folder")
        options = options.model_copy(update={"ignore": (*options.ignore, *decision)})

    # The probabilities are read as one more feature, and then set apart.
    training = read_training(path, options, space_settings.scale)
    space, batch = training.space, read_rows(path, training.space, options, labelled=True)
    if bad := [each for each in batch.rejected if not each.is_unreadable]:
        raise InputError(f"{path}: {bad[0]}")
    kept = [position for position in range(len(batch)) if batch.label(position) is not None]
    values, probabilities = batch.values[kept], None
    (place,) = locate([probability_column or "probability"], space.columns)
    if place is None and probability_column is not None:
        raise InputError(
            f"`probability` cannot be {shown(probability_column)}: that column has another role"
        )
    if place is not None:
        probabilities = values[:, place].astype(np.float64)
        column = space.fitted[place]
        usable = (probabilities > 0) & (probabilities <= 1) & (column.kind == "number")
        if not usable.all():
            raise InputError(
                f"{path}: column {shown(column.name)} is not a probability above 0 and at most 1 "
                f"for the id {shown(batch.ids[kept[usable.argmin()]])}"
            )

    def source(position: int) -> Source:
        return source_of(batch, kept[position])

    ids = [batch.ids[position] for position in kept]
    return _Labelled(
        space,
        values,
        ids,
        training.labels,
        probabilities,
        source,
        training.notes,
        options.label,
        place,
    )
