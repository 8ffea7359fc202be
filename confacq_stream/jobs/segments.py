"""Makes sure, before any work, that the column named by `by` will be there to group by."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.features.columns import locate, require
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sources import files_of, open_table
from confacq_stream.formats.tables.sources.table import Wanted
from confacq_stream.jobs.shift import feature_names
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError


def kept_with(
    by: str,
    options: TableOptions,
    train: Sequence[Path] | None,
    rows: Path | None,
    state: Path | None,
) -> tuple[str, ...]:
    """The columns to keep, if `by` must be added to them. A pipe cannot be looked into."""
    if rows and files_of(rows):
        with open_table(rows, Wanted(options)) as table:
            try:
                require([by], table.names)
            except InputError as error:
                raise InputError(f"`by` names a column of {rows}, but {error}") from None
    features = None
    if source := next((path for path in train or () if files_of(path)), None):
        features = feature_names(source, options)
    elif state is not None:
        with suppress(NoLedgerError), LedgerView.open(state) as ledger:
            features = [column.name for column in ledger.layout().columns]
    is_feature = _has(features, by) if features is not None else not _has(options.ignore, by)
    return () if is_feature or _has(options.keep, by) else (*options.keep, by)


def _has(names: Sequence[str], name: str) -> bool:
    return locate([name], names) != [None]
