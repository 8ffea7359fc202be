"""In rounds of `select`, does the forecast come true, and do the classes' intervals hold?"""

import io
import json
from collections import defaultdict
from contextlib import chdir, redirect_stdout, suppress
from itertools import pairwise, product
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import polars as pl

from benchmarks import trust_protocol as trust
from benchmarks.protocol import parser, publish, table
from confacq_stream.cli import main as command

POOL, HELD_OUT, ROUND, ROUNDS = 4000, 10_000, 100, 4
STARTS = (0, 100, 1000)
FIRST_SPLIT = 200  # the constants were chosen on others


def confacq(line):
    with redirect_stdout(said := io.StringIO()), suppress(SystemExit):
        command([*line.split(), "--state", "state", "--json"])
    return json.loads(said.getvalue())


def rounds(rows, start):
    """After each: the estimates, and the predictions for held-out rows with their labels."""
    pool, train, held = rows[:POOL], rows[POOL:][:start], rows[POOL + max(STARTS) :][:HELD_OUT]
    with TemporaryDirectory() as folder, chdir(folder):
        for name, own in ("pool", pool), ("train", train):
            pl.DataFrame(own.x).with_columns(label=own.y).write_parquet(f"{name}.parquet")
        for number in range(ROUNDS):
            flags = "--resume" if number else "--train train.parquet" * bool(start)
            found = confacq(f"select pool.parquet --budget {ROUND} --out {number}.csv {flags}")
            confacq("export --what model --out model.joblib")
            predicted = joblib.load("model.joblib").predict(held.x).astype(str)
            yield found["estimates"], predicted, held.y.astype(str)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=1, help="for each number of first labels")
    chosen, gains, figures = arguments.parse_args(), defaultdict(list), defaultdict(list)
    for name, start, seed in product(trust.BY_CLASS, STARTS, range(chosen.seeds)):
        looks = [*rounds(trust.shuffled(chosen.data, name, FIRST_SPLIT + start + seed), start)]
        for (found, before, truth), (_, after, _) in pairwise(looks):
            added = np.mean(after == truth) - np.mean(before == truth)
            for key in (name, "All") if (gain := found["next_round"]) else ():
                gains[key].append((gain["estimate"], added, trust.covers(gain, added)))
        for found, predicted, labels in looks:
            for (label, measure), (truth, is_rare) in trust.by_class(predicted, labels).items():
                if label in found["classes"] and (is_rare or name not in trust.RARE):
                    own = found["classes"][label][measure]
                    for key in name, "All":
                        figures[key, measure].append((trust.covers(own, truth), trust.width(own)))
    rows = []
    for name in (*trust.BY_CLASS, "All"):
        forecast, added, covered = 100 * np.array(gains[name], float).T
        means = (f"{each.mean():.1f}" for each in (forecast, added, abs(forecast - added)))
        classes = (np.mean(figures[name, measure], axis=0) for measure in ("precision", "recall"))
        title = name if name == "All" else f"`{name}`"
        rows.append(
            [
                title,
                *means,
                f"{covered.mean():.0f}%",
                *("{:.0%}, {:.0f}".format(*c) for c in classes),
            ]
        )
    header = ["Data", "Forecast", "Added", "Error", "Covered", "Precision", "Recall"]
    publish("trust-rounds", table(header, rows), chosen.write)


if __name__ == "__main__":
    main()
