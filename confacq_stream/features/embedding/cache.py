"""Vectors kept on disk, so that no text is embedded twice. Any process may share the file."""

import hashlib
import logging
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream.features.embedding import Embedder

MOST_VECTORS = 500_000  # about 1 GB at 384 numbers each; the oldest go first
_STEP = 4096  # texts between writes, which is all that an interrupted run loses
_log = logging.getLogger(__name__)


def cache_path() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(os.environ.get("CONFACQ_VECTOR_CACHE") or Path(home, "confacq"), "vectors-1.sqlite")


class Cached:
    def __init__(self, embedder: Embedder) -> None:
        self.width, self.digest = embedder.width, embedder.digest
        self._embedder, self._usable, self._lock = embedder, True, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def embed(self, texts: Sequence[str]) -> Points:
        vectors = np.empty((len(texts), self.width), np.float32)
        keys = [hashlib.sha256(f"{self.digest} {text}".encode()).digest()[:16] for text in texts]
        new = self._recall(keys, vectors)
        new.sort(key=lambda row: len(texts[row]))  # like lengths make full batches
        if len(new) > _STEP:
            _log.info("Embedding %s texts.", f"{len(new):,}")
        for start in range(0, len(new), _STEP):
            rows = new[start : start + _STEP]
            vectors[rows] = self._embedder.embed([texts[row] for row in rows])
            self._keep([(keys[row], vectors[row].tobytes()) for row in rows])
        return vectors

    def _recall(self, keys: list[bytes], vectors: Points) -> list[int]:
        """Fill in the vectors that are kept, and give the rows that are not."""
        new = set(range(len(keys)))
        with self._tolerantly():
            for row, key in enumerate(keys if self._usable else ()):
                query = self._open().execute("SELECT vector FROM vectors WHERE key = ?", (key,))
                for (kept,) in query.fetchall():
                    if len(kept) == vectors[row].nbytes:
                        vectors[row] = np.frombuffer(kept, np.float32)
                        new.remove(row)
        return sorted(new)

    def _keep(self, entries: list[tuple[bytes, bytes]]) -> None:
        if self._usable:
            with self._tolerantly(), self._open() as database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", entries)
                database.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?",
                    (MOST_VECTORS,),
                )

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            path = cache_path()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB);"
            )
        return self._connection

    @contextmanager
    def _tolerantly(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            self._usable = False
            _log.warning("Vectors are not cached, as %s cannot be used: %s", cache_path(), error)
