"""Whether `replay` and `select` buy exactly what another checkout buys.

    python -m benchmarks.equivalence DATA CHECKOUT

Each side is one process that calls only the command line, so the checkout may be of any age.
Every setting in the grid meets every other, on one of the four data sets. The model and the
objective are always named, so that a change of default is no difference.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import polars as pl

DATA_SETS = {"pendigits": "shuffled", "har70": "shuffled", "insects": "ordered", "gas": "ordered"}
TRAIN_ROWS, EVAL_ROWS, LOG_ROWS = 150, 400, 3000
OBJECTIVES = ("--objective confidence", "--objective balanced", "--objective accuracy")
RANKINGS = (
    *(f"--scorer {s} {o}" for s in ("verified", "da", "exact") for o in OBJECTIVES),
    "--policy margin",
    "--policy random",
    "--objective audit",
)
PACES = ("--budget 60", "--budget 15 --per 1d --time at --label-delay 40")
EVALUATIONS = ("--window 600", "--eval eval.parquet", "--eval eval.parquet --grow-eval")
METHODS = (
    *(f"--method {m}" for m in ("sa", "ba", "ba-independent", "knn-sa", "knn-ba", "da")),
    *("--method random", "--method equal", "--refit-every 10"),
)
OTHERS = ("--dominance", "--policy margin", "--policy margin --refit-every 10")
TRAIN = "--train train.parquet"
GRIDS = {
    f"replay log.parquet --delta-b 15 {TRAIN}": (RANKINGS, PACES, EVALUATIONS),
    "replay log.parquet --budget 40 --window 600 --eval eval.parquet": (RANKINGS,),
    f"select log.parquet --budget 30 --delta-b 15 {TRAIN}": (
        METHODS,
        OBJECTIVES,
        ("", EVALUATIONS[1]),
    ),
    f"select log.parquet --budget 30 --objective confidence {TRAIN}": (OTHERS,),
    "select log.parquet --budget 30 --refit-every 10 --eval eval.parquet": (OBJECTIVES,),
}
COMPARED = ("id", "predicted", "gain", "probability")


def write_files(data, name, folder):
    rows = pl.read_parquet(data / f"{name}.parquet")
    wanted = TRAIN_ROWS + EVAL_ROWS + LOG_ROWS
    if DATA_SETS[name] == "shuffled":
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:wanted]]
    else:
        rows = rows.gather_every(len(rows) // wanted)[:wanted]
    folder.mkdir()
    rows[:TRAIN_ROWS].write_parquet(folder / "train.parquet")
    rows[TRAIN_ROWS:-LOG_ROWS].write_parquet(folder / "eval.parquet")
    times = 1_700_000_000 + 120 * pl.int_range(pl.len())
    rows[-LOG_ROWS:].with_columns(at=times).write_parquet(folder / "log.parquet")


def cases():
    for command, factors in GRIDS.items():
        for (place, name), *levels in product(enumerate(DATA_SETS), *map(enumerate, factors)):
            if (place + sum(level for level, _ in levels)) % len(DATA_SETS) == 0:
                yield name, " ".join([command, *(flags for _, flags in levels)])


def buy_everything(folder):
    """One side's work: run every case with whichever confacq is on the path."""
    from click.testing import CliRunner

    from confacq_stream.cli import main as confacq

    results = {}
    for name, command in cases():
        os.chdir(folder / name)
        with TemporaryDirectory() as scratch:
            out = Path(scratch, "bought.parquet")
            words = [*command.split(), "--model", "extra-trees", "--out", str(out)]
            words += ["--state", scratch] if words[0] == "replay" else []
            ended = CliRunner().invoke(confacq, words, catch_exceptions=False)
            if ended.exit_code:
                sys.exit(f"{name}: {command}: {ended.stderr}")
            bought = pl.read_parquet(out).to_dict(as_series=False)
        results[f"{name}: {command}"] = {key: bought[key] for key in COMPARED if key in bought}
    return results


def side(checkout, data):
    with TemporaryDirectory() as folder:
        for name in DATA_SETS:
            write_files(data, name, Path(folder, name))
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
        command = [sys.executable, __file__, folder, str(checkout), "--side"]
        ended = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(ended.stdout)


def cached_side(checkout, data):
    """The other checkout's purchases are kept until its code, this file or the data change."""
    inputs = [Path(__file__), *(data / f"{name}.parquet" for name in DATA_SETS)]
    digest = hashlib.sha256()
    for path in [*inputs, *sorted((checkout / "confacq_stream").rglob("*.py"))]:
        digest.update(path.read_bytes())
    cache = Path(gettempdir(), f"confacq-equivalence-{digest.hexdigest()[:16]}.json")
    if not cache.exists():
        cache.write_text(json.dumps(side(checkout, data)))
    return json.loads(cache.read_text())


def first_difference(theirs, ours):
    for key, expected in theirs.items():
        if ours[key] != expected:
            pairs = enumerate(zip([*expected, "nothing"], [*ours[key], "nothing"], strict=False))
            number, (before, now) = next(found for found in pairs if found[1][0] != found[1][1])
            return f"the {key} of purchase {number} was {before} and is {now}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Parquet data sets")
    parser.add_argument("checkout", type=Path, help="the root of the other checkout")
    parser.add_argument("--prepare", action="store_true", help="run only the other checkout")
    parser.add_argument("--side", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(buy_everything(arguments.data)))
        return
    if not (arguments.checkout / "confacq_stream").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of confacq")
    theirs = cached_side(arguments.checkout, arguments.data)
    if arguments.prepare:
        return
    ours = side(Path(__file__).parent.parent, arguments.data)
    differences = {case: first_difference(theirs[case], ours[case]) for case in theirs}
    for case, difference in differences.items():
        if difference:
            print(f"{case}: {difference}")
    same = sum(difference is None for difference in differences.values())
    purchases = sum(len(bought["id"]) for bought in theirs.values())
    print(f"{same} of {len(theirs)} runs buy exactly the same ({purchases:,} purchases in all).")
    sys.exit(same < len(theirs))


if __name__ == "__main__":
    main()
