"""Raw text as vectors of length 1. A text's vector never depends on the others in its batch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._errors import InputError
from confacq_stream._text import shown

DEFAULT = "Xenova/all-MiniLM-L6-v2"
HASHING = "hashing"


class Embedder(Protocol):
    width: int
    digest: str  # differs whenever the vectors would

    def embed(self, texts: Sequence[str]) -> Points: ...


@dataclass(frozen=True)
class Recorded:
    """An embedder as a state or an exported model remembers it. It is loaded on first use."""

    name: str
    width: int
    digest: str

    @classmethod
    def of(cls, name: str | None) -> "Recorded":
        name = str(name or DEFAULT)
        if name != HASHING and Path(name).expanduser().is_dir():
            name = str(Path(name).expanduser().resolve())
        embedder = load(name)
        return cls(name, embedder.width, embedder.digest)

    def embed(self, texts: Sequence[str | None]) -> Points:
        """A missing or blank text counts as the empty one, so they are all one point."""
        if not len(texts):
            return np.empty((0, self.width), np.float32)
        embedder = load(self.name)
        if embedder.digest != self.digest:
            raise InputError(
                f"the embedder {shown(self.name)} has changed since the training rows were embedded"
            )
        places: dict[str, int] = {}
        rows = [places.setdefault((text or "").strip(), len(places)) for text in texts]
        # JSON can carry half of a surrogate pair, which no tokenizer takes.
        return embedder.embed([text.encode(errors="replace").decode() for text in places])[rows]


@functools.cache
def load(name: str) -> Embedder:
    if name == HASHING:
        from confacq_stream.features.embedding.hashing import Hashing

        return Hashing()
    from confacq_stream.features.embedding.cache import Cached
    from confacq_stream.features.embedding.sentences import SentenceModel

    return Cached(SentenceModel(name))
