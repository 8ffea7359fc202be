"""Three classes that two columns tell apart, for tests of what other columns and labels do."""

import numpy as np
import polars as pl

from tests.cli.invoke import confacq

CLASSES = ["billing", "card lost", "refund"]


def tickets(rows, seed=0, names=CLASSES):
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=rows)
    points = np.array([[0, 0], [3, 0], [0, 3]])[codes] + rng.normal(size=(rows, 2))
    return pl.DataFrame({"a": points[:, 0], "b": points[:, 1], "label": np.array(names)[codes]})


def written(folder, name, frame):
    frame.write_csv(folder / name)
    return folder / name


def scored(folder, train, rows, *flags):
    """What `score` predicts for each row, and its notes."""
    files = written(folder, "rows.csv", rows), "--train", written(folder, "train.csv", train)
    notes = confacq("score", *files, "--out", folder / "out.csv", "--json", *flags).json["notes"]
    return pl.read_csv(folder / "out.csv", infer_schema=False)["predicted"], " ".join(notes)
