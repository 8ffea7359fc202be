"""How a sheet shows images, which depends on its format."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from confacq_stream.features.pictures.previews import (
    BESIDE_PATH,
    is_preview,
    previews_in,
    with_previews,
)

log = logging.getLogger(__name__)


def shown_in(out: Path, payloads: list[Any], images: Sequence[str]) -> tuple[list[Any], list[str]]:
    """The payloads for this sheet, and the columns of paths that a thumbnail stands in for."""
    if not images:
        return payloads, []
    rows = [dict(it) if isinstance(it, dict) else {"payload": it} for it in payloads]
    if out.suffix.lower() in (".csv", ".tsv"):  # a spreadsheet would break so long a cell
        if any(is_preview(row.get(name)) for row in rows for name in images):
            log.warning("%s cannot show the images, which have no files: a .xlsx sheet does.", out)
        return [{n: cell for n, cell in row.items() if not is_preview(cell)} for row in rows], []
    # A training row has only its path.
    rows = [row if previews_in(row) else with_previews(row, images) for row in rows]
    paths = [name for name in images if any(name + BESIDE_PATH in row for row in rows)]
    for row, name in product(rows, paths):  # a column may mix paths with bytes
        if is_preview(row.get(name)):
            row[name + BESIDE_PATH] = row.pop(name)
    return rows, paths
