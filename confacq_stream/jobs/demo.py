"""The demo: scikit-learn's handwritten digits, bought from as a stream."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import atomic_path, write_table
from confacq_stream.jobs.compare import compare
from confacq_stream.replay.log import ReplayJob, replay
from confacq_stream.replay.settings import CompareOptions, ReplayOptions
from confacq_stream.store.given import Files, read_given

_PARTS = {
    "train": slice(0, 100),
    "eval": slice(100, 500),
    "log": slice(500, 1400),
    "held-out": slice(1400, None),
}
# Pixels share a unit, and standardising them would blow up the corners, which are rarely inked.
_SETTINGS = {"budget": 60, "refit_every": 30, "scale": "none"}


def write_examples(folder: Path) -> list[Path]:
    """Write train.csv, eval.csv and log.csv, unless that would replace other data."""
    with TemporaryDirectory() as scratch:
        drafts = (_write_part(Path(scratch), name) for name in ("train", "eval", "log"))
        contents = {folder / draft.name: draft.read_bytes() for draft in drafts}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} holds other data; give `files` another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        with atomic_path(path) as draft:
            draft.write_bytes(content)
    return list(contents)


def _write_part(folder: Path, name: str) -> Path:
    """Write NAME.csv, with an `id`, 64 pixels and a `label`. No two parts share a row."""
    digits = load_digits()
    rows = np.random.default_rng(0).permutation(len(digits.target))[_PARTS[name]]
    pixels = dict(zip(digits.feature_names, digits.data[rows].astype(int).T, strict=True))
    ids = [f"digit-{row:04}" for row in rows]
    path = folder / f"{name}.csv"
    write_table(path, {"id": ids, **pixels, "label": digits.target[rows]})
    return path


def run_demo(folder: Path, seeds: int, progress: Progress) -> dict[str, Any]:
    """Replay the log into the state `folder`, then compare policies on rows that none saw."""
    train, evaluation, log, held_out = (_write_part(folder, name) for name in _PARTS)
    reading = TableOptions.checked()
    options = CompareOptions.checked(policies=("accuracy", "cip", "random"), seeds=seeds)
    progress(0, None, "Buying (the first run also compiles)")
    files = Files([train], evaluation, held_out, reading)
    replay(log, ReplayJob(files, folder, _SETTINGS, ReplayOptions()))
    given = read_given(train, evaluation, reading, "none")
    progress(0, None, "Comparing with buying at random")
    comparison = compare(log, given, reading, _SETTINGS, options, progress, held_out)
    return comparison | {"train": len(given.labels)}
