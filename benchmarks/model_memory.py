"""The peak memory of `confacq replay` with many classes, rows or features, on synthetic blobs."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.protocol import publish, table

CASES = [
    (5000, 16, 1000, "auto"),
    (22_000, 16, 11_000, "auto"),
    (22_000, 16, 11_000, "knn"),
    (100_000, 6, 12, "auto"),
    (100_000, 768, 10, "auto"),
]
STREAM, BUDGET = 5000, 50


def write_blobs(folder, rows, width, classes):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, width), np.float32)
    for name, count in (("train", rows), ("log", STREAM)):
        labels = rng.permutation(np.arange(count) % classes)
        x = centres[labels] + rng.standard_normal((count, width), np.float32)
        frame = pl.DataFrame(x, schema=[f"x{place}" for place in range(width)], orient="row")
        frame.with_columns(label=labels).write_parquet(folder / f"{name}.parquet")


def peak(folder, model):
    command = [sys.executable, "-m", "confacq_stream", "replay", folder / "log.parquet"]
    command += ["--train", folder / "train.parquet", "--model", model, "--budget", str(BUDGET)]
    command += ["--state", folder / "state"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    outcomes = {0: f"{usage.ru_maxrss / 1e6:.1f} GB", 2: "refused"}
    return outcomes.get(os.waitstatus_to_exitcode(status), "failed")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--write", action="store_true", help="put the figures in the docs")
    write, lines = arguments.parse_args().write, []
    for *shape, model in CASES:
        with tempfile.TemporaryDirectory() as folder:
            # A child starts with its parent's peak, so the parent must never hold the rows.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_blobs, Path(folder), *shape).result()
            lines.append([*(f"{size:,}" for size in shape), model, peak(Path(folder), model)])
    header = ["Training rows", "Features", "Classes", "Model", "Peak"]
    publish("model-memory", table(header, lines), write)


if __name__ == "__main__":
    main()
