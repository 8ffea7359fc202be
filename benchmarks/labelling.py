"""The spreadsheet loop on raw text, and the search for wrong labels, by the commands alone."""

import tempfile
from contextlib import chdir

import joblib
import numpy as np
import polars as pl

from benchmarks import protocol
from tests.cli.invoke import confacq

HELD_OUT, TRAIN, POOL, ROUNDS = 3000, 100, 4000, (70, 70, 60)
ARMS = {
    "at random": ["--method", "random"],
    "with `--objective confidence`": ["--objective", "confidence"],
    "by default": [],
}
FLAGS = {"pendigits": [], "banking77": ["--embed", "text"]}
FLIPPED = 0.1


def shuffled(folder, name, seed):
    rows = pl.read_parquet(folder / f"{name}.parquet")
    rows = rows.with_columns(pl.col("label").cast(pl.String))
    return rows[np.random.default_rng(seed).permutation(len(rows))].with_row_index("id")


def accuracy_after_rounds(rows, seed, flags):
    """The pool has no labels: they reach the state through the filled-in sheets."""
    held_out, train, pool = (
        rows[:HELD_OUT],
        rows[HELD_OUT:][:TRAIN],
        rows[HELD_OUT + TRAIN :][:POOL],
    )
    train.write_csv("train.csv")
    pool.drop("label").write_csv("pool.csv")
    with tempfile.TemporaryDirectory() as state:
        # Rounds make no difference to a random draw.
        for number, budget in enumerate([sum(ROUNDS)] if "random" in flags else ROUNDS):
            start = ["--resume"] if number else ["--train", "train.csv", "--embed", "text"]
            picking = ["--budget", budget, "--seed", seed, "--out", f"{state}/sheet.csv", *flags]
            confacq("select", "pool.csv", "--state", state, *start, *picking)
            sheet = pl.read_csv(f"{state}/sheet.csv")
            sheet.with_columns(label=rows["label"][sheet["id"]]).write_csv(f"{state}/sheet.csv")
            labelled = confacq("label", f"{state}/sheet.csv", "--state", state, "--json").json
        if labelled["labelled"] != sum(ROUNDS):
            raise SystemExit(f"{flags} bought {labelled['labelled']} labels")
        confacq("export", "--state", state, "--what", "model", "--out", "model.joblib")
    predicted = joblib.load("model.joblib").predict(held_out.select("text"))
    return 100 * np.mean(np.asarray(predicted) == held_out["label"].to_numpy())


def loop_table(folder, seeds):
    splits = {seed: shuffled(folder, "banking77", seed) for seed in range(seeds)}
    found = {
        arm: np.array([accuracy_after_rounds(rows, seed, flags) for seed, rows in splits.items()])
        for arm, flags in ARMS.items()
    }
    rows = [
        [arm, f"{each.mean():.1f}%", with_error(each - found["at random"])]
        for arm, each in found.items()
    ]
    rows[0][2] = ""
    return protocol.table(["200 rows picked", "Accuracy", "Lead, points"], rows)


def suspects_found(rows, seed, flags):
    """The share of flips in the top tenth and in the whole list, and of all flips in the list."""
    rng = np.random.default_rng([seed, 1])
    classes, codes = np.unique(rows["label"].to_numpy(), return_inverse=True)
    flips = rng.choice(len(rows), round(FLIPPED * len(rows)), replace=False)
    codes[flips] = (codes[flips] + rng.integers(1, len(classes), len(flips))) % len(classes)
    rows.with_columns(label=pl.Series(classes[codes].tolist())).write_parquet("noisy.parquet")
    more = ["--what", "suspects", "--out", "suspects.parquet", "--seed", seed, *flags]
    confacq("export", "--train", "noisy.parquet", *more)
    hits = np.isin(pl.read_parquet("suspects.parquet")["row"], flips)
    # A list that is shorter than a tenth is taken to go on with misses.
    return hits[: len(flips)].sum() / len(flips), hits.mean(), hits.sum() / len(flips)


def suspects_table(folder, seeds):
    rows = []
    for name, flags in FLAGS.items():
        for size in (1000, 5000):
            parts = [shuffled(folder, name, seed)[:size] for seed in range(seeds)]
            found = [suspects_found(part, seed, flags) for seed, part in enumerate(parts)]
            shares = [f"{share:.0%}" for share in np.mean(found, axis=0)]
            rows.append([f"`{name}`", f"{len(parts[0]):,}", *shares])
    header = ["Data", "Labels", "Flips among the top tenth", "among all listed", "Flips listed"]
    return protocol.table(header, rows)


def with_error(values):
    return f"{values.mean():+.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--only", choices=["loop", "suspects"])
    parser.add_argument("--seeds", type=int, help="by default 10 for the loop and 3 for suspects")
    given = parser.parse_args()
    folder = given.data.resolve()
    for name, measure, seeds in (("loop", loop_table, 10), ("suspects", suspects_table, 3)):
        if given.only in (None, name):
            with tempfile.TemporaryDirectory() as work, chdir(work):
                text = measure(folder, given.seeds or seeds)
            protocol.publish(f"labelling-{name}", text, given.write)


if __name__ == "__main__":
    main()
