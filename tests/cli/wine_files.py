"""Small real files for the commands that work on a whole pool."""

import numpy as np
import polars as pl
from sklearn.datasets import load_wine


def write_wine(folder):
    """Write train.csv, eval.csv and pool.csv, and return their frames."""
    wine = load_wine()
    frame = pl.DataFrame(wine.data, schema=list(wine.feature_names), orient="row").with_columns(
        id=pl.Series([f"{row:03}" for row in range(len(wine.target))]),
        label=pl.Series(wine.target_names[wine.target]),
    )[np.random.default_rng(0).permutation(len(wine.target))]
    frames = {"train": frame[:18], "eval": frame[18:78], "pool": frame[78:]}
    for name, rows in frames.items():
        rows.write_csv(folder / f"{name}.csv")
    return frames


def features(frame):
    return frame.drop("id", "label")


def read(path):
    return pl.read_csv(path, schema_overrides={"id": pl.String})
