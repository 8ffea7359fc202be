"""What every embedder does, and the names of those that come with confacq."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream._arrays import Points

DEFAULT = "Xenova/all-MiniLM-L6-v2"
DEFAULT_FOR_IMAGES = "facebook/dinov2-small"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HASHING = "hashing"
PIXELS = "pixels"


class Embedder(Protocol):
    width: int
    digest: str  # differs whenever the vectors would

    def embed(self, items: Sequence[Any], /) -> Points:
        """An item that it cannot read gets a row of NaN, and costs the others nothing."""

    def fault(self, item: Any, /) -> str | None:
        """Why it cannot read this item, if it cannot."""
        return None


def of_length_one(vectors: ArrayLike) -> Points:
    rows = np.asarray(vectors, np.float64)
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True), np.float32)
