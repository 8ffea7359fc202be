"""The two-sample test, on files and state folders."""

from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream._arrays import Points, Values
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream._settings import SpaceSettings
from confacq_stream._text import folded, listed
from confacq_stream.bias.columns import Layout, differing
from confacq_stream.bias.mmd import shift_test
from confacq_stream.bias.settings import ShiftSettings
from confacq_stream.estimates.change import described
from confacq_stream.features.columns import locate
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_training, read_values
from confacq_stream.formats.tables.roles import find_roles, insist
from confacq_stream.formats.tables.sources import open_table
from confacq_stream.formats.tables.sources.pictures import pictures_in
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.store.ledger.view import LedgerView, holds_ledger

# Columns of a list of purchases that describe the decision, not the sample.
DECISION = ("predicted", "gain", "reason")
_MOST_ROWS = 20_000  # of each table, in the tests of single columns


def compare_tables(
    first: Path,
    second: Path,
    options: TableOptions,
    space_settings: SpaceSettings,
    settings: ShiftSettings,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Test two files against each other. A state folder stands for its purchases."""
    if is_state(second):
        raise InputError(f"{second} is a state; only the first table may be a state folder")
    if is_state(first):
        with LedgerView.open(first) as ledger:
            space, purchases = ledger.given().space, ledger.purchases()
        bought = [purchase.values for purchase in purchases if len(purchase.values)]
        values: Values = np.reshape(bought, (-1, space.value_width))
        notes = []
    else:
        options = _without_decisions(first, _without_decisions(second, options))
        _refuse_other_columns(first, second, options)
        table = read_training(first, options, space_settings.scale, labelled=False, beside=[second])
        space, values, notes = table.space, table.values, table.notes
    rows = [values, read_values(second, space, options)]
    sides = list(map(space.points, rows))
    for path, side in zip((first, second), sides, strict=True):
        if len(side) < 2:
            raise InputError(f"{path} needs at least 2 rows to be compared, but has {len(side)}")
    if space_settings.scale == "standard":
        _standardise_together(sides, space)
    test = shift_test(sides[0], sides[1], progress=progress, **settings.model_dump())
    sizes = {"rows": [len(side) for side in sides], "features": len(space.columns)}
    thinned = (side[:: len(side) // _MOST_ROWS + 1, : space.vectors.stop] for side in rows)
    changed = differing(Layout.of(space.to_plain()), *thinned)
    columns = {"changed_columns": [c.name for c in changed], "columns": [*map(described, changed)]}
    return asdict(test) | sizes | columns | {"permutations": settings.permutations, "notes": notes}


def is_state(path: Path) -> bool:
    """A table may be a folder too, of images or as Spark writes it."""
    if not path.is_dir() or holds_ledger(path):
        return path.is_dir()
    return not (pictures_in(path) or any(path.rglob("*.parquet")))


def _without_decisions(path: Path, options: TableOptions) -> TableOptions:
    """A list of purchases is compared by its features alone."""
    names = feature_names(path, options) or []
    if None in locate(DECISION, names):
        return options
    ours = [name for name in names if name in (*DECISION, "row", "probability", "weight")]
    if ours == names:
        raise InputError(f"{path} lists purchases without features; give their state folder")
    return options.model_copy(update={"ignore": (*options.ignore, *ours)})


def _refuse_other_columns(first: Path, second: Path, options: TableOptions) -> None:
    tables = [(path, feature_names(path, options)) for path in (first, second)]
    for (path, names), (other, others) in (tables, tables[::-1]):
        if names is None or others is None:
            return
        extra = [name for name, at in zip(names, locate(names, others), strict=True) if at is None]
        if extra:
            raise InputError(
                f"{path} has columns that {other} lacks: {listed(extra)}; "
                "leave them out with `ignore`, or name a label column with `label`"
            )


def feature_names(path: Path, options: TableOptions) -> list[str] | None:
    request = Wanted(options)
    with open_table(path, request) as table:
        roles = find_roles(table, request)
        names = [table.names[place] for place in roles.others]
        # A label column is optional, but a mistyped one would be compared as a feature.
        mistyped = get_close_matches(folded(options.label), [*map(folded, names)], cutoff=0.8)
        if roles.label is None and mistyped and "label" in options.model_fields_set:
            insist(table, options.label, "label")
        return names if table.named and not table.sparse else None


def _standardise_together(sides: list[Points], space: FeatureSpace) -> None:
    """Scale by both samples' spread: permuting is fair only if neither is treated specially."""
    widths = [column.width for column in space.plain]
    is_number = np.repeat([column.kind == "number" for column in space.plain], widths)
    for axis in np.flatnonzero(is_number):
        spread = np.concatenate([side[:, axis] for side in sides], dtype=float).std()
        for side in sides:
            side[:, axis] /= spread or 1
