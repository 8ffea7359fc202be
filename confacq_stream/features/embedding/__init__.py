"""Texts and images as vectors of length 1. A vector never depends on the others in its batch."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.columns import RowError
from confacq_stream.features.embedding.embedder import (
    DEFAULT,
    DEFAULT_FOR_IMAGES,
    HASHING,
    PIXELS,
    Embedder,
)

__all__ = ["BUILT_IN", "DEFAULT", "HASHING", "Faults", "Recorded"]

BUILT_IN = (DEFAULT, DEFAULT_FOR_IMAGES, HASHING, PIXELS)
# Earlier releases read only a text's `start`. Their states go on so, and keep their vectors.
Reads = Literal["start", "whole", "images"]
Faults = dict[int, str]  # why a row cannot be embedded, by its position
_NUDGE = 8e-6  # of a number's size: far below what matters, and enough for float32 to hold


@dataclass(frozen=True)
class Recorded:
    """An embedder as a state or an exported model remembers it. It is loaded when it is needed."""

    name: str
    width: int
    digest: str
    reads: Reads = "start"

    @classmethod
    def of(cls, name: str | None, reads: Reads = "whole") -> "Recorded":
        name = str(name or (DEFAULT_FOR_IMAGES if reads == "images" else DEFAULT))
        if name not in (HASHING, PIXELS) and Path(name).expanduser().is_dir():
            name = str(Path(name).expanduser().resolve())
        embedder = load(name, reads)
        return cls(name, embedder.width, embedder.digest, reads)

    def loaded(self) -> Embedder:
        embedder = load(self.name, self.reads)
        if embedder.digest != self.digest:
            raise InputError(
                f"the embedder {shown(self.name)} has changed since the training rows were embedded"
            )
        return embedder

    def refuse_if_unread(self, column: str, cells: Sequence[Any]) -> None:
        """If most texts are unreadable, the embedder is the wrong one, and the rows are not bad."""
        texts = [cell for cell in cells[:: len(cells) // 200 + 1] if isinstance(cell, str)]
        texts = [text.encode(errors="replace").decode() for text in texts if text.strip()]
        faults = list(filter(None, map(self.loaded().fault, texts)))
        if 2 * len(faults) > len(texts):
            raise InputError(f"column {shown(column)}: {faults[0]}")

    def embed(self, cells: Sequence[Any], faults: Faults | None = None) -> Points:
        """Empty cells are all one point. One that cannot be read is an error, unless `faults` is
        there to take its cause."""
        from confacq_stream.features.embedding.cache import embed_once

        if not len(cells):
            return np.empty((0, self.width), np.float32)
        if self.reads == "images":
            items, rows = cells, list(range(len(cells)))
        else:
            places: dict[str, int] = {}
            rows = [places.setdefault((text or "").strip(), len(places)) for text in cells]
            # JSON can carry half of a surrogate pair, which no tokenizer takes.
            items = [text.encode(errors="replace").decode() for text in places]
        if self.name == HASHING:  # quicker than the cache
            vectors = self.loaded().embed(items)
        else:
            kind: Literal["images", "texts"] = "images" if self.reads == "images" else "texts"
            vectors = embed_once(
                items, kind, f"{self.digest} {self.reads}", self.width, self.loaded
            )
        vectors = (_told_apart(vectors, items) if self.reads == "whole" else vectors)[rows]
        for row in np.flatnonzero(np.isnan(vectors[:, 0])).tolist():
            cause = self.loaded().fault(items[rows[row]]) or "it cannot be embedded"
            vectors[row] = 0
            if faults is None:
                raise RowError(row, cause)
            faults.setdefault(row, cause)
        return vectors


@functools.cache
def load(name: str, reads: Reads) -> Embedder:
    if name == (HASHING if reads == "images" else PIXELS):
        raise InputError(
            f"the embedder {name} is not for {'images' if name == HASHING else 'text'}"
        )
    if name == HASHING:
        from confacq_stream.features.embedding.hashing import Hashing

        return Hashing()
    if reads == "images":
        from confacq_stream.features.embedding.images import Pixels, VisionModel

        return Pixels() if name == PIXELS else VisionModel(name)
    from confacq_stream.features.embedding.texts import text_embedder

    return text_embedder(name, whole=reads == "whole")


def _told_apart(vectors: Points, texts: Sequence[str]) -> Points:
    """Equal vectors are taken for copies, so each is nudged by a hash of its text.

    An embedder may be blind to case, to an emoji, or to whatever follows its limit.
    """
    hashes = b"".join(hashlib.blake2b(text.encode()).digest() for text in texts)
    noise = np.frombuffer(hashes, np.int8).reshape(len(texts), -1)
    factors = (1 + noise * (_NUDGE / 128)).astype(np.float32)
    for start in range(0, vectors.shape[1], factors.shape[1]):
        part = vectors[:, start : start + factors.shape[1]]
        part *= factors[:, : part.shape[1]]
    return vectors
