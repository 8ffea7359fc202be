"""Reading a pool on the workers of a Dask cluster.

How a line is read can depend on the lines before it, so each worker goes through the whole file
with the ordinary reader and keeps only its own blocks.
"""

import logging
import threading
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.batches import Batch, joined
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_batches
from confacq_stream.formats.tables.sources import files_of
from confacq_stream.pool.cluster import Scattered

logger = logging.getLogger(__name__)


class _Share(NamedTuple):
    blocks: list[Values]
    outlines: list[Batch]  # each block's ids, labels and rejected rows
    warnings: list[str]


def read_scattered(client: Any, path: Path, space: FeatureSpace, options: TableOptions) -> Batch:
    """Like `read_rows`, but the values are `Scattered`, and a payload is only the kept cells."""
    if not files_of(path):
        raise InputError("with `dask` the workers read the pool, so it must be a file, not a pipe")
    if space.images:
        raise InputError("`dask` is not for images, since every worker would embed them all")
    workers = list(client.nthreads())
    file = path.absolute(), _size(path), space, options
    shares = [
        client.submit(
            _read, *file, turn, len(workers), workers=worker, allow_other_workers=True, pure=False
        )
        for turn, worker in enumerate(workers)
    ]
    found = client.gather(client.map(lambda share: share._replace(blocks=[]), shares))
    for warning in found[0].warnings:
        logger.warning("%s", warning)
    outlines, blocks = [], []
    for number in range(sum(len(share.outlines) for share in found)):
        place, turn = divmod(number, len(workers))
        outlines.append(found[turn].outlines[place])
        blocks.append(client.submit(lambda share, at: share.blocks[at], shares[turn], place))
    starts = np.cumsum([0, *map(len, outlines)])
    values = Scattered(client, blocks, starts[:-1], np.arange(starts[-1]))
    return replace(joined(outlines, space), values=cast(Values, values))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in files_of(path))


def _read(
    path: Path, size: int, space: FeatureSpace, options: TableOptions, turn: int, turns: int
) -> _Share:
    if _size(path) != size:
        raise InputError(f"every Dask worker must see the same file at {path}, and one does not")
    share, thread = _Share([], [], []), threading.get_ident()
    package, heard = logging.getLogger("confacq_stream"), BufferingHandler(10**6)
    package.addHandler(heard)
    try:
        for number, batch in enumerate(read_batches(path, space, options)):
            if number % turns == turn:
                share.blocks.append(batch.values)
                outline = replace(batch, values=batch.values[:0], own_payload=lambda _: None)
                share.outlines.append(outline)
    finally:
        package.removeHandler(heard)
    share.warnings.extend(record.getMessage() for record in heard.buffer if record.thread == thread)
    return share
