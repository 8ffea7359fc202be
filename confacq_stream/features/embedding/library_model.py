"""Any other sentence model, run by sentence-transformers with its own layers and prompt."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

from confacq_stream._arrays import Points
from confacq_stream._extras import need_extra
from confacq_stream.features.embedding import hub
from confacq_stream.features.embedding.embedder import of_length_one
from confacq_stream.features.embedding.sentences import SentenceModel


class LibraryModel(SentenceModel):
    def __init__(self, name: str) -> None:
        by = f"the embedder {name}, which has no ONNX form or does more than pool its tokens,"
        need_extra("sentence-transformers", "sentence_transformers", by=by)
        folder = hub.folder_with_weights(name)

        from sentence_transformers import SentenceTransformer

        from confacq_stream.features.embedding import torch_use

        with torch_use.loading(name), torch_use.one_thread():
            self._model = model = SentenceTransformer(str(folder), device=torch_use.device())
            self._prompt = model.prompts.get(model.default_prompt_name) or ""
            # A copy of its own, as the library changes the settings of the one that it uses.
            self._tokenizer = deepcopy(model.tokenizer)
            self.most_tokens = model.max_seq_length
            self._probe()
        self.digest = hub.model_digest(folder)

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        prompted = [self._prompt + text for text in texts]
        return list(self._tokenizer(prompted, verbose=False)["input_ids"]) if texts else []

    def vocabulary(self) -> Iterable[str]:
        return list(self._tokenizer.batch_decode([[id] for id in range(len(self._tokenizer))]))

    def embed(self, texts: Sequence[str]) -> Points:
        from confacq_stream.features.embedding import torch_use

        with torch_use.one_thread():
            return super().embed(texts)

    def _run(self, texts: list[str], tokens: list[list[int]]) -> Points:
        from confacq_stream.features.embedding import torch_use

        with torch_use.inferring():
            vectors = self._model.encode(texts, batch_size=len(texts), show_progress_bar=False)
        return of_length_one(vectors)
