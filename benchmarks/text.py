"""How fast raw text goes through, beside the bare embedder on the same threads."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks.protocol import parser, publish, table
from confacq_stream import _threads as threads
from confacq_stream.features.embedding import DEFAULT

LABELLED, BATCH, MOST_TOKENS = 100, 32, 256


def bare_seconds(texts):
    """ONNX Runtime as it is usually driven: padded batches of texts sorted by length."""
    files = ["tokenizer.json", "onnx/model.onnx"]
    folder = Path(snapshot_download(DEFAULT, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / files[0]))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads.count()
    session = onnxruntime.InferenceSession(folder / files[1], options)
    start, texts = time.perf_counter(), sorted(texts, key=len)
    for first in range(0, len(texts), BATCH):
        tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts[first : first + BATCH])]
        ids, mask = np.zeros((2, len(tokens), max(map(len, tokens))), np.int64)
        for row, found in enumerate(tokens):
            ids[row, : len(found)], mask[row, : len(found)] = found, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        (session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
    return time.perf_counter() - start


def replay_seconds(folder, rows, cache):
    """The whole command, from its start to its exit."""
    rows[:LABELLED].write_parquet(folder / "train.parquet")
    rows[LABELLED:].write_parquet(folder / "log.parquet")
    command = [sys.executable, "-m", "confacq_stream", "replay", folder / "log.parquet"]
    command += ["--train", folder / "train.parquet", "--embed", "text", "--budget", "200"]
    command += ["--state", tempfile.mkdtemp(dir=folder)]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=with_cache(folder / cache))
    return time.perf_counter() - start


def with_cache(folder):
    """Vectors are cached afresh, while the model and the kernels stay where they are."""
    return os.environ | {"CONFACQ_VECTOR_CACHE": str(folder)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, help="use only the first rows")
    given = arguments.parse_args()
    rows = pl.read_parquet(given.data / "banking77.parquet")[: given.rows]
    with tempfile.TemporaryDirectory() as folder:
        replay_seconds(Path(folder), rows[:400], "warm-up")
        seconds = {
            "The bare embedder": bare_seconds(rows["text"].to_list()),
            "`confacq replay --embed`": replay_seconds(Path(folder), rows, "vectors"),
            "The same again, from the cache": replay_seconds(Path(folder), rows, "vectors"),
        }
    bare = seconds["The bare embedder"]
    lines = [[name, f"{len(rows) / s:,.0f}", f"{bare / s:.0%}"] for name, s in seconds.items()]
    publish("text-rate", table(["", "Texts a second", "Of the bare rate"], lines), given.write)


if __name__ == "__main__":
    main()
