"""A sentence model that reads a long text whole, in pieces, and refuses what it cannot read."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import chain, pairwise
from math import ceil

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._text import keyword, shown
from confacq_stream.features.embedding.embedder import MULTILINGUAL, Embedder, of_length_one
from confacq_stream.features.embedding.onnx_model import OnnxModel, onnx_model
from confacq_stream.features.embedding.sentences import SentenceModel

MOST_CHARACTERS = 32_000  # some 5,000 words of English
_FEWEST_LETTERS = 4  # fewer may be symbols, or a face made of letters
_CHARACTERS_JUDGED = 1000
# An English model has tokens for the single letters of other scripts, and little else: the default
# has under 100 for any alphabet, and 488 ideographs. Multilingual ones have thousands.
_FEWEST_TOKENS, _FEWEST_IDEOGRAPHS = 250, 1000


def text_embedder(name: str, whole: bool) -> Embedder:
    if not whole:
        return OnnxModel.of_earlier_release(name)
    if (model := onnx_model(name)) is not None:
        return WholeTexts(name, model)
    from confacq_stream.features.embedding.library_model import LibraryModel

    return WholeTexts(name, LibraryModel(name))


class WholeTexts(Embedder):
    """A long text's vector is the mean of its pieces' vectors, weighed by their lengths."""

    def __init__(self, name: str, model: SentenceModel) -> None:
        self._name, self._model = name, model
        self.width, self.digest = model.width, model.digest
        self._frame = len(model.tokens([""])[0])  # the tokens that every text gets

    def embed(self, texts: Sequence[str]) -> Points:
        readable = [row for row, text in enumerate(texts) if self._can_read(text)]
        starts = [texts[row][:MOST_CHARACTERS] for row in readable]
        pieces = list(map(self._pieces, starts, map(len, self._model.tokens(starts))))
        found = self._model.embed(list(chain.from_iterable(pieces)))
        vectors, first = np.full((len(texts), self.width), np.nan, np.float32), 0
        for row, own in zip(readable, pieces, strict=True):
            vectors[row] = found[first]
            if len(own) > 1:
                lengths = np.array([len(piece) for piece in own])[:, None]
                vectors[row] = of_length_one((found[first : first + len(own)] * lengths).sum(0))
            first += len(own)
        return vectors

    def fault(self, text: str) -> str | None:
        if self._can_read(text):
            return None
        other = keyword("embedder", MULTILINGUAL)
        advice = "give one for its language" if self._name == MULTILINGUAL else f"try {other}"
        return f"the embedder {self._name} cannot read the script of {shown(text)}; {advice}"

    def _pieces(self, text: str, tokens: int) -> list[str]:
        """Of like lengths, cut between words where there are any."""
        room = self._model.most_tokens - self._frame
        if tokens <= self._model.most_tokens or len(text) < 2 or room < 1:
            return [text]
        count = min(ceil(1.1 * (tokens - self._frame) / room), len(text))
        step = len(text) / count
        ends = (round(step * number) for number in range(1, count))
        cuts = [text.rfind(" ", end - int(step / 4), end) + 1 or end for end in ends]
        parts = [text[start:end].strip() for start, end in pairwise([0, *cuts, len(text)])]
        parts = list(filter(None, parts))
        sizes = map(len, self._model.tokens(parts))
        return list(chain.from_iterable(map(self._pieces, parts, sizes)))

    def _can_read(self, text: str) -> bool:
        """False if most of it is in scripts for which the model has no words."""
        if text.isascii():
            return True
        letters = list(
            filter(str.isalpha, unicodedata.normalize("NFKC", text[:_CHARACTERS_JUDGED]))
        )
        foreign = [script for script in map(_script, letters) if script != "LATIN"]
        if len(foreign) < max(_FEWEST_LETTERS, len(letters) / 2):
            return True
        return 2 * sum(script not in self._scripts for script in foreign) <= len(letters)

    @cached_property
    def _scripts(self) -> set[str]:
        firsts = (next(filter(str.isalpha, word), "a") for word in self._model.vocabulary())
        counts = Counter(map(_script, firsts))
        return {
            script
            for script, count in counts.items()
            if count >= (_FEWEST_IDEOGRAPHS if script == "CJK" else _FEWEST_TOKENS)
        }


@cache
def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
