"""The embedder that needs no download: hashed pieces of words. It knows spelling, not meaning."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from confacq_stream._arrays import Points
from confacq_stream.features.embedding.embedder import Embedder

# Short words and every run of four letters. A text with no word is its own only piece, because a
# vector of zeros would be nearer to every text than texts are to each other.
_PIECES = r"(?=(\b\w{1,3}\b|\w{4}|^\W*$))"


class Hashing(Embedder):
    width = 1024
    digest = "hashing-1"

    def __init__(self) -> None:
        self.vectorizer = HashingVectorizer(
            token_pattern=_PIECES, n_features=self.width, binary=True, dtype=np.float32
        )

    def embed(self, texts: Sequence[str]) -> Points:
        return np.asarray(self.vectorizer.transform(texts).toarray())
