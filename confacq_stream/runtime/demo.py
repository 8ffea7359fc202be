"""The demo's data: the handwritten digits that scikit-learn ships, split into files."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from confacq_stream.formats.output import write_table

_ROWS = {"train": 100, "eval": 400, "log": 900}


def write_files(folder: Path) -> list[Path]:
    """Write train.csv, eval.csv and log.csv, each with an `id`, 64 pixels and a `label`."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.csv" for name in _ROWS]
    for path, rows in zip(paths, np.split(order, np.cumsum(list(_ROWS.values()))), strict=False):
        pixels = dict(zip(digits.feature_names, digits.data[rows].astype(int).T, strict=True))
        ids = [f"digit-{row:04}" for row in rows]
        write_table(path, {"id": ids, **pixels, "label": digits.target[rows]})
    return paths
