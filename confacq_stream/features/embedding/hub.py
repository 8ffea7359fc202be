"""A model's files, in a folder of the user's or in a copy from the Hugging Face Hub."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream._text import shown

SETTINGS = ("*.json",)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the better form first
_log = logging.getLogger(__name__)


def folder_with(name: str, files: Sequence[str], advice: str = "") -> Path:
    """Download whichever of the `files` the model has, unless they are here already.

    A copy is only ever added to from its own revision, so vectors stay as they were.
    """
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    revision = None
    with suppress(OSError, ValueError, CachedRepoTreeNotFoundError):
        revision = Path(snapshot_download(name, allow_patterns=[], local_files_only=True)).name
        # Another library may have fetched only some files, and it takes the listing to tell.
        get_cached_repo_tree(name, revision=revision)
        return Path(snapshot_download(name, allow_patterns=list(files), local_files_only=True))
    try:
        _log.info("Downloading the embedder %s, once.", name)
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the embedder {shown(name)} is no folder and could not be downloaded from the Hugging "
            f"Face Hub ({cause}). Check the name, or copy its files into a folder and give that as "
            f"`embedder`. {advice}".strip()
        ) from error


def folder_with_weights(name: str) -> Path:
    """With all that transformers needs to load it."""
    for weights in _WEIGHTS:
        files = [*SETTINGS, "*.txt", "*.model", weights, f"[0-9]*/{weights}"]
        if has(folder := folder_with(name, files), [weights]):
            return folder
    raise InputError(f"the embedder {name} has no model.safetensors")


def has(folder: Path, patterns: Iterable[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def digest_of(files: Iterable[Path], start: bytes = b"") -> str:
    digest = hashlib.sha256(start)
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def model_digest(folder: Path) -> str:
    """Of the settings and weights that transformers reads. Later layers have numbered folders."""
    weights = next(pattern for pattern in _WEIGHTS if has(folder, [pattern]))
    patterns = [prefix + each for prefix in ("", "[0-9]*/") for each in (*SETTINGS, weights)]
    return digest_of(file for pattern in patterns for file in sorted(folder.glob(pattern)))
