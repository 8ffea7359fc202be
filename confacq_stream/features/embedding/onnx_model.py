"""Sentence models in ONNX form, which need no torch. Only the plainest can be followed exactly."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra
from confacq_stream._text import keyword
from confacq_stream.features.embedding import hub
from confacq_stream.features.embedding.embedder import DEFAULT, HASHING, of_length_one
from confacq_stream.features.embedding.sentences import SentenceModel

WITHOUT = f"{keyword('embedder', HASHING)} needs no extra and no download. "
_USUAL_TOKENS = 256  # the default model's, which its ONNX copy does not state
_MODELS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_OLD_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class Recipe(NamedTuple):
    first_token: bool  # or else the mean of all
    most_tokens: int


def onnx_model(name: str) -> "OnnxModel | None":
    """None if it has no ONNX form, or does more than pool its tokens."""
    _need_libraries()
    # The default has no settings that matter, and an earlier release's copy of it lacks them.
    folder = hub.folder_with(name, [_TOKENIZER] if name == DEFAULT else hub.SETTINGS, WITHOUT)
    if not hub.has(folder, ["config.json", "modules.json", _TOKENIZER]):
        raise InputError(f"the embedder {name} has no config.json, and so is no sentence model")
    try:
        recipe = Recipe(False, _USUAL_TOKENS) if name == DEFAULT else _recipe(folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"the embedder {name} has damaged settings: {error!r}") from None
    if recipe is None or not (folder / _TOKENIZER).is_file():
        return None
    files = [f"{model}{suffix}" for model in _MODELS for suffix in ("", "_data*", ".data")]
    folder = hub.folder_with(name, files, WITHOUT)
    return OnnxModel(name, folder, recipe, whole=True) if hub.has(folder, _MODELS) else None


class OnnxModel(SentenceModel):
    def __init__(self, name: str, folder: Path, recipe: Recipe, whole: bool) -> None:
        """Unless it is given `whole` texts in pieces that fit, it reads the start of each."""
        self._first_token, self.most_tokens = recipe
        self._most_characters = None if whole else 32 * self.most_tokens
        try:
            model = next(folder / each for each in _MODELS if (folder / each).is_file())
            self._load(folder, model, whole)
            self._probe()
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"the embedder {name} cannot be used: {error!r}") from error
        # For the usual model this is the digest of earlier releases, whose exports so still fit.
        files = [folder / _TOKENIZER, model, *sorted(model.parent.glob("model.onnx?data*")) * whole]
        length = b"" if self.most_tokens == _USUAL_TOKENS else b"%d" % self.most_tokens
        self.digest = hub.digest_of(files, bytes([self._first_token]) + length)

    @classmethod
    def of_earlier_release(cls, name: str) -> Self:
        """Heeding no more of its settings than those did, so that a state keeps its vectors."""
        _need_libraries()
        folder = hub.folder_with(name, [*_MODELS, _TOKENIZER, _POOLING])
        first_token = bool(_settings(folder / _POOLING).get("pooling_mode_cls_token"))
        return cls(name, folder, Recipe(first_token, _USUAL_TOKENS), whole=False)

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        starts = [text[: self._most_characters] for text in texts]
        return [list(encoding.ids) for encoding in self._tokenizer.encode_batch(starts)]

    def vocabulary(self) -> Iterable[str]:
        return (self._tokenizer.decode([id]) for id in self._tokenizer.get_vocab().values())

    def _load(self, folder: Path, model: Path, whole: bool) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        # Through its JSON, as the library's methods changed at 1.0 and transformers needs an older.
        cut = {"max_length": self.most_tokens, "strategy": "LongestFirst", "stride": 0}
        settings = _settings(folder / _TOKENIZER) | {"padding": None}
        settings["truncation"] = None if whole else cut | {"direction": "Right"}
        tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # our threads take a batch each, so sums keep their order
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def _run(self, texts: list[str], tokens: list[list[int]]) -> Points:
        ids = np.array(tokens, np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        feed = {name: known[name] for name in self._inputs}
        states: Any = self._session.run([self._output], feed)[0].astype(np.float64)
        if states.ndim == 3:
            states = states[:, 0] if self._first_token else states.mean(axis=1)
        return of_length_one(states)


def _recipe(folder: Path) -> Recipe | None:
    """What sentence-transformers would do with the folder, if that is a plain pooling."""
    modules = _settings(folder / "modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] not in ([], ["Transformer", "Pooling"]) or set(kinds[2:]) - {"Normalize"}:
        return None
    pooling = _settings(folder / (f"{modules[1]['path']}/config.json" if modules else _POOLING))
    old_modes = [key for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on]
    modes = pooling.get("pooling_mode") or [_OLD_MODES.get(key) for key in old_modes] or "mean"
    own = _settings(folder / "sentence_bert_config.json")
    prompted = _settings(folder / "config_sentence_transformers.json")
    config = _settings(folder / "config.json")
    is_plain = (
        modes in ("mean", "cls", ["mean"], ["cls"])
        and not any(
            own.get(key) for key in ("do_lower_case", "tokenizer_args", "processing_kwargs")
        )
        and not (prompted.get("prompts") or {}).get(prompted.get("default_prompt_name"))
        and not prompted.get("truncate_dim")
        and (modules or not str(config.get("architectures")).endswith("ForCausalLM']"))
    )
    limits = [
        own.get("max_seq_length")
        or _settings(folder / "tokenizer_config.json").get("model_max_length")
        or _USUAL_TOKENS,
        config.get("max_position_embeddings"),
    ]
    return Recipe("cls" in modes, int(min(filter(None, limits)))) if is_plain else None


def _settings(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _need_libraries() -> None:
    modules = "onnxruntime", "tokenizers", "huggingface_hub"
    need_extra("text", *modules, by="embedding text", instead=WITHOUT)
