"""The data splits, models and reporting that the benchmarks share."""

import argparse
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

IMAGES = ("mnist", "cifar10_grey", "cifar100_grey")
CORE = ("har70", "letter", "pendigits", "mnist")
SHUFFLED = (*CORE, "cifar10_grey", "cifar100_grey")
TIME_ORDERED = ("insects", "hapt", "covertype", "gas")
CONFIDENCE = {"objective": "confidence", "model": "extra-trees"}
DOCS = Path(__file__).parent.parent / "docs"

warnings.filterwarnings("ignore", category=ConvergenceWarning)


@dataclass
class Rows:
    x: np.ndarray
    y: np.ndarray

    def __getitem__(self, index):
        return Rows(self.x[index], self.y[index])

    def __len__(self):
        return len(self.y)


@dataclass
class Split:
    """Rows that are already scaled, so acquire from them with `scale="none"`."""

    train: Rows
    evaluation: Rows | None
    pool: Rows
    held_out: Rows | None
    budget: int


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder of Parquet data sets")
    arguments.add_argument("--write", action="store_true", help="put the figures in the docs")
    return arguments


def load(folder, name):
    """A data set in its own order. Pixels are divided by 255; labels become 0, 1, 2..."""
    frame = pl.read_parquet(Path(folder) / f"{name}.parquet")
    x = frame.drop("label").to_numpy(order="c").astype(np.float32)
    y = np.unique(frame["label"].to_numpy(), return_inverse=True)[1]
    return Rows(x / 255 if name.startswith(("mnist", "cifar")) else x, y)


def standardised(rows, like):
    spread = like.x.std(axis=0)
    return Rows((rows.x - like.x.mean(axis=0)) / np.where(spread > 0, spread, 1), rows.y)


def shuffled(folder, name, seed):
    rows = load(folder, name)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    return rows if name in IMAGES else standardised(rows, rows)


def shuffled_split(folder, name, seed):
    """Hold out up to 5,000 rows; split up to 10,000 more 1 : 4 : 5; buy 5% of the pool."""
    rows = shuffled(folder, name, seed)
    held = min(5000, len(rows) // 4)
    rest = rows[held : held + 10_000]
    tenth = len(rest) // 10
    pool = rest[5 * tenth :]
    return Split(rest[:tenth], rest[tenth : 5 * tenth], pool, rows[:held], len(pool) // 20)


def ordered_split(folder, name, seed):
    """Train on 500 of the first 2,500 rows, which fix the scaling; buy 2% of the rest."""
    rows = load(folder, name)
    if name == "hapt":
        rows = rows[::40][:20_000]
    rows = standardised(rows, rows[:2500])
    train = rows[np.random.default_rng(seed).choice(2500, 500, replace=False)]
    return Split(train, None, rows[2500:], None, (len(rows) - 2500) // 50)


def mlp(seed):
    """The classifier for shuffled data."""
    return MLPClassifier((64,), random_state=seed)


def trees(seed):
    """The classifier for time-ordered data."""
    return ExtraTreesClassifier(20, random_state=seed)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name, text, write):
    """Print figures and, if asked, put them between `<!-- name -->` and `<!-- /name -->`."""
    print(f"\n{text}\n", flush=True)
    if not write:
        return
    block = re.compile(f"<!-- {name} -->.*?<!-- /{name} -->", re.DOTALL)
    pages = [page for page in DOCS.rglob("*.md") if block.search(page.read_text("utf-8"))]
    if not pages:
        raise SystemExit(f"no page under docs/ has a block named {name}")
    filled = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    for page in pages:
        page.write_text(block.sub(lambda _: filled, page.read_text("utf-8")), "utf-8")
