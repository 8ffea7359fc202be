"""A sentence model in ONNX form, from the Hugging Face Hub or a folder."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Indices, Points
from confacq_stream._errors import InputError
from confacq_stream._text import keyword, shown
from confacq_stream.features.embedding import DEFAULT, HASHING

MOST_TOKENS = 256
_MOST_CHARACTERS = 32 * MOST_TOKENS  # spares tokenizing a book to keep its first page
_BATCH_TOKENS = 512
_MODELS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_WITHOUT = f"{keyword('embedder', HASHING)} needs neither the extra nor a download"
_log = logging.getLogger(__name__)


class SentenceModel:
    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise InputError(
                "embedding text needs the text extra: pip install 'confacq-stream[text]'. "
                f"{_WITHOUT}"
            )
        folder = Path(name) if Path(name).is_dir() else _downloaded(name)
        model = _model_in(folder)
        if model is None:
            raise InputError(
                f"the embedder {name} lacks {_TOKENIZER} or {_MODELS[0]}; "
                f"it must be a sentence model in ONNX form, as {DEFAULT} is"
            )
        try:
            self._load(folder, model)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"the embedder {name} cannot be used: {error}") from error

    def embed(self, texts: Sequence[str]) -> Points:
        """Only texts of one length share a batch, since padding would change their sums."""
        encodings = self._tokenizer.encode_batch([text[:_MOST_CHARACTERS] for text in texts])
        tokens = [encoding.ids for encoding in encodings]
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = []
        for length, rows in by_length.items():
            size = max(self._batch_tokens // max(length, 1), 1)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        vectors = np.empty((len(texts), self.width), np.float32)

        def embed_batch(rows: list[int]) -> None:
            vectors[rows] = self._run(np.array([tokens[row] for row in rows], np.int64))

        threads.each(embed_batch, batches)
        return vectors

    def _load(self, folder: Path, model: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(folder / _TOKENIZER)
        tokenizer.padding, tokenizer.truncation = None, Truncation(MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # our threads take a batch each, so sums keep their order
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        pooling = (
            json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
        )
        self._first_token = bool(pooling.get("pooling_mode_cls_token"))
        digest = hashlib.sha256(bytes([self._first_token]) + (folder / _TOKENIZER).read_bytes())
        with model.open("rb") as file:
            self.digest = hashlib.file_digest(file, lambda: digest).hexdigest()[:16]
        # Some models mix the rows of a batch, as quantised ones do in choosing their scales.
        probe = np.array([self._tokenizer.encode("a b c d e f g h").ids] * 7, np.int64)
        probe = np.array([np.roll(ids, shift) for shift, ids in enumerate(probe)])
        together, alone = self._run(probe), [self._run(ids[None])[0] for ids in probe]
        self._batch_tokens = _BATCH_TOKENS if np.array_equal(together, alone) else 1
        self.width = int(together.shape[1])

    def _run(self, ids: Indices) -> Points:
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        feed = {name: known[name] for name in self._inputs}
        states: Any = self._session.run([self._output], feed)[0].astype(np.float64)
        if states.ndim == 3:
            states = states[:, 0] if self._first_token else states.mean(axis=1)
        return np.asarray(states / np.linalg.norm(states, axis=1, keepdims=True), np.float32)


def _model_in(folder: Path) -> Path | None:
    found = [folder / model for model in _MODELS if (folder / model).is_file()]
    return found[0] if found and (folder / _TOKENIZER).is_file() else None


def _downloaded(name: str) -> Path:
    """A copy that is here already is never renewed, so vectors stay as they were."""
    from huggingface_hub import snapshot_download

    files = [*_MODELS, _TOKENIZER, _POOLING]
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, allow_patterns=files, local_files_only=True))
        if _model_in(folder):
            return folder
    try:
        _log.info("Downloading the embedder %s, once.", name)
        return Path(snapshot_download(name, allow_patterns=files))
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the embedder {shown(name)} is no folder and could not be downloaded from the Hugging "
            f"Face Hub ({cause}). Check the name, or copy its {_TOKENIZER} and {_MODELS[0]} into a "
            f"folder and give that as `embedder`. {_WITHOUT}"
        ) from error
