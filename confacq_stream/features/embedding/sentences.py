"""What sentence models share, whichever library runs them: batches that change no vector."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Points
from confacq_stream.features.embedding.embedder import Embedder

_BATCH_TOKENS = 512


class SentenceModel(Embedder):
    most_tokens: int

    @abstractmethod
    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """As the model is given them, with its prompt and special tokens."""

    @abstractmethod
    def vocabulary(self) -> Iterable[str]:
        """Each token as text."""

    @abstractmethod
    def _run(self, texts: list[str], tokens: list[list[int]]) -> Points:
        """For texts with equally many tokens."""

    def embed(self, texts: Sequence[str]) -> Points:
        """Only texts of one length share a batch, since padding would change their sums."""
        tokens, by_length = self.tokens(texts), defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = []
        for length, rows in by_length.items():
            size = max(self._batch_tokens // max(length, 1), 1)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        vectors = np.empty((len(texts), self.width), np.float32)

        def embed_batch(rows: list[int]) -> None:
            vectors[rows] = self._run([texts[row] for row in rows], [tokens[row] for row in rows])

        threads.each(embed_batch, batches)
        return vectors

    def _probe(self) -> None:
        """Some models mix the rows of a batch, as quantised ones do in choosing their scales."""
        texts = [" ".join(np.roll(list("abcdefgh"), shift)) for shift in range(7)]
        tokens = self.tokens(texts)
        alike = [row for row, ids in enumerate(tokens) if len(ids) == len(tokens[-1])]
        together = self._run([texts[row] for row in alike], [tokens[row] for row in alike])
        alone = [self._run([texts[row]], [tokens[row]])[0] for row in alike]
        self._batch_tokens = _BATCH_TOKENS if np.array_equal(together, alone) else 1
        self.width = int(together.shape[1])
