"""Vectors kept on disk, so that nothing is embedded twice. Any process may share the file.

Whatever is wrong with the file costs only time. Home folders are often on NFS, where SQLite's
write-ahead log does not work and its locks may not either, so each vector has a checksum.
"""

import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Points
from confacq_stream._errors import InputError
from confacq_stream._progress import shown_step
from confacq_stream.features.embedding.embedder import Embedder
from confacq_stream.features.pictures.cells import content_hash

MOST_VECTORS = 500_000  # about 1 GB at 384 numbers each; the oldest go first
# Items for each thread between writes, which is all that an interrupted run loses.
_STEP = {"texts": 1024, "images": 16}
_KEYS_A_QUERY = 500
_PATIENCE = 1.0  # seconds, for another process's write
_log = logging.getLogger(__name__)


def cache_path() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("CONFACQ_VECTOR_CACHE") or Path(home, "confacq"), "vectors-2.sqlite")


def embed_once(
    items: Sequence[Any],
    kind: Literal["texts", "images"],
    digest: str,
    width: int,
    embedder: Callable[[], Embedder],
) -> Points:
    """The `embedder` is loaded only if some item is new, which spares seconds of imports."""
    contents = map(str.encode, items) if kind == "texts" else threads.each(_content, items)
    start = f"{digest} ".encode()
    keys = [None if c is None else hashlib.sha256(start + c).digest()[:16] for c in contents]
    file, vectors = _file(cache_path()), np.empty((len(items), width), np.float32)
    new = file.recall(keys, vectors)
    if kind == "texts":
        new.sort(key=lambda row: len(items[row]))  # like lengths make full batches
    for rows in _steps(new, kind):
        vectors[rows] = embedder().embed([items[row] for row in rows])
        good = (row for row in rows if not np.isnan(vectors[row, 0]))
        file.keep([(key, vectors[row].tobytes()) for row in good if (key := keys[row])])
    return vectors


def _content(picture: Any) -> bytes | None:
    """None for what has no bytes to go by, or cannot be opened. The embedder then says why."""
    with suppress(InputError, OSError):
        if picture is None or isinstance(picture, str | bytes):
            return b"" if picture is None else content_hash(picture)
    return None


def _steps(rows: list[int], kind: str) -> Iterator[list[int]]:
    step = _STEP[kind] * threads.count()
    if len(rows) <= step:
        yield from filter(None, [rows])
        return
    with shown_step.get()(f"Embedding {len(rows):,} {kind}", len(rows)) as advance:
        for start in range(0, len(rows), step):
            advance(start)
            yield rows[start : start + step]


class _File:
    """It is opened for each use, so it may be deleted at any time."""

    def __init__(self, path: Path) -> None:
        self._path, self._has_warned = path, False

    def recall(self, keys: list[bytes | None], vectors: Points) -> list[int]:
        """Fill in the vectors that are kept, and give the rows that are not."""
        new = set(range(len(keys)))

        def read(database: sqlite3.Connection) -> None:
            for start in range(0, len(keys), _KEYS_A_QUERY):
                some = keys[start : start + _KEYS_A_QUERY]
                query = f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                found = {key: rest for key, *rest in database.execute(query, some)}
                for row, key in enumerate(some, start):
                    kept, checksum = found.get(key, (None, None))
                    is_whole = isinstance(kept, bytes) and len(kept) == vectors[row].nbytes
                    if is_whole and zlib.crc32(key + kept) == checksum:
                        vectors[row] = np.frombuffer(kept, np.float32)
                        new.remove(row)

        self._tolerantly(read)
        return sorted(new)

    def keep(self, entries: list[tuple[bytes, bytes]]) -> None:
        def write(database: sqlite3.Connection) -> None:
            rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in entries]
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            database.execute(
                "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?",
                (MOST_VECTORS,),
            )

        self._tolerantly(write)

    def _tolerantly(self, use: Callable[[sqlite3.Connection], None]) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, _PATIENCE)) as database, database:
                database.executescript(
                    "PRAGMA synchronous = OFF;"
                    "CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB, checksum);"
                )
                use(database)
        except (sqlite3.Error, OSError, ValueError) as error:
            if type(error) is sqlite3.DatabaseError:  # it is damaged, so start another
                with suppress(OSError):
                    self._path.unlink()
            if not self._has_warned:
                _log.warning("The cache of vectors, %s, could not be used: %s", self._path, error)
            self._has_warned = True


_file = cache(_File)
