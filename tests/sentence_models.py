"""Sentence models of other kinds, made from the default one by changing its settings."""

import json
from pathlib import Path

from huggingface_hub import snapshot_download

from confacq_stream.features.embedding import DEFAULT


def folder_like(folder, settings=None, sources=(DEFAULT,)):
    """Links to the files of the `sources`, but for `settings`, which are JSON by file name."""
    wanted = ["tokenizer.json", "onnx/model.onnx"]
    files = {}
    for source in sources:
        patterns = wanted if source == DEFAULT else ["*.json", "*.txt", "*.safetensors"]
        copy = Path(snapshot_download(source, allow_patterns=patterns))
        files |= {str(it.relative_to(copy)): it for each in patterns for it in copy.rglob(each)}
    for name, content in (files | (settings or {})).items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_text(json.dumps(content))
    return folder
