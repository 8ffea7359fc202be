"""The file of `--predictions`: a row for every sample."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream.features.labels import as_text
from confacq_stream.formats.tables.output import atomic_path, check_output, write_table
from confacq_stream.records.predictions import Prediction


def check_predictions(path: Path, others: Iterable[Path | Sequence[Path] | None]) -> None:
    """Refuse, before any long work, a path that cannot be written or is one of the `others`."""
    others = list(others)
    try:
        check_output(path, inputs=others)
    except InputError as error:
        raise InputError(str(error).replace("`out`", "`predictions`")) from None
    if any(isinstance(other, Path) and other.resolve() == path.resolve() for other in others):
        raise InputError(f"`predictions` needs a file of its own, and {path} has another use")


def write_predictions(
    path: Path,
    predictions: Iterable[Prediction],
    spreadsheet: bool | None = None,
    last: str | None = None,
) -> str | None:
    """Returns the file's digest, to give as `last` next time.

    Any other file with labels at `path` is first copied, as a person may have corrected them.
    """
    rows = list(predictions)
    columns = {
        "id": [row.id for row in rows],
        "label": [None if row.label is None else as_text(row.label) for row in rows],
        "source": [row.source for row in rows],
        "probability_correct": np.array([row.probability_correct for row in rows], float).round(4),
    }
    is_untouched = last is not None and _digest(path) == last
    with atomic_path(path) if is_untouched else nullcontext(path) as target:
        write_table(target, columns, spreadsheet)
    return _digest(path)


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
