"""Some of a pool's images, kept beside the ledger so that a report can show the doubted ones.

The model changes as labels come, so it is their vectors that are kept, and not a verdict.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream.features.pictures.cells import is_path
from confacq_stream.features.pictures.previews import GALLERY_SIDE, preview
from confacq_stream.formats.tables.batches import Batch
from confacq_stream.formats.tables.output import atomic_path

_FILE_NAME = "pictures.npz"
_MOST_PATHS, _MOST_PREVIEWS = 2000, 200  # bytes have to be decoded and stored, and paths do not


class PoolPictures(NamedTuple):
    ids: list[str]
    cells: list[str | None]  # paths or previews
    values: Values


def keep_pictures(folder: Path, pool: Batch) -> None:
    if not pool.space.images:
        return
    cells = pool.kept[pool.space.images[0]]
    given = np.flatnonzero(cells.is_not_null().to_numpy())
    rows = np.random.default_rng(0).permutation(given)[:_MOST_PATHS]
    rows = rows if all(map(is_path, cells.gather(rows))) else rows[:_MOST_PREVIEWS]
    kept = [cell if is_path(cell) else preview(cell, GALLERY_SIDE) for cell in cells.gather(rows)]
    named = json.dumps([pool.ids.cells.gather(rows).to_list(), kept]).encode()
    with atomic_path(folder / _FILE_NAME) as draft:
        values = pool.values[rows].astype(np.float32)
        np.savez(draft, values=values, named=np.frombuffer(named, np.uint8))


def kept_pictures(folder: Path) -> PoolPictures | None:
    """A report can do without them, as it must for a ledger that was restored alone."""
    damage = OSError, ValueError, KeyError, EOFError, BadZipFile
    with suppress(*damage), np.load(folder / _FILE_NAME) as file:
        ids, cells = json.loads(file["named"].tobytes())
        return PoolPictures(ids, cells, file["values"].astype(np.float64))
    return None
