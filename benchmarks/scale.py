"""Exact selection at full size, beside a bare product, a KD-tree and two other libraries."""

import os
import re
import tracemalloc
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import scale_runs as runs
from benchmarks.judge import fitted, with_bought
from benchmarks.protocol import Rows, Split, mlp, parser, publish, table, trees
from benchmarks.scale_runs import OverLimitError, alone, held_out_gain, select, timed
from confacq_stream._threads import using

WIDE_POOL, NARROW_POOL, WARM_UP_POOL = 30_000, 70_000, 1000
PEER_POOLS = (2000, 4000, 8000, 15_000, WIDE_POOL)
PEER_LIMITS = {"seconds": 30, "gigabytes": 4}
PEERS = {
    "apricot, facility location": runs.facility_location,
    "scikit-activeml, MaxHerding": runs.max_herding,
}
TINY_TRAIN = 12
ACCURACY_TRAINS, ACCURACY_BUDGET = (0, 100, 10_000), 1000
REPEATS = 3


class Cases:
    def __init__(self, folder):
        self.rows = cache(lambda name: runs.first_rows(folder, name))
        self.fitted = cache(self._fitted)

    def split(self, name, pool_rows):
        return runs.split_for(pool_rows, *self.rows(name))

    def _fitted(self, name, pool_rows):
        split = self.split(name, pool_rows)
        return split, fitted(mlp, runs.SEED, split.train)


def medians(*calls):
    """Each call's median time. They take turns, after a turn that loads the kernels."""
    turns = [[runs.elapsed(*call) for call in calls] for _ in range(1 + REPEATS)]
    return [median(times) for times in zip(*turns[1:], strict=True)]


def machine():
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    # SciPy's wheel loads a BLAS of its own.
    loaded = [found for found in threadpool_info() if found["user_api"] == "blas"]
    blas = max(loaded, key=lambda found: "numpy" in found["filepath"])
    vectors = "with" if "avx512f" in Path("/proc/cpuinfo").read_text() else "without"
    return (
        f"{processor or 'An unnamed processor'}, {vectors} AVX-512. The product ran "
        f"on {blas['internal_api']} {blas['version']}, with its {blas.get('architecture')} kernels."
    )


def wide(cases):
    split, model = cases.fitted("mnist", WIDE_POOL)
    one, two = medians((select, split, model, "sa", 1), (select, split, model, "sa", 2))
    product = runs.elapsed(runs.bare_product, split)
    noise = runs.elapsed(select, *cases.fitted("noise", WIDE_POOL))
    outcome = alone(select, (cases.split("mnist", WARM_UP_POOL), model), (split, model))
    seconds = {
        "The product, one thread": product,
        "SA, one thread": one,
        "SA, two threads": two,
        "SA on noise, one thread": noise,
    }
    lines = [[name, f"{time:.2f}", f"{time / product:.2f}"] for name, time in seconds.items()]
    return "\n\n".join(
        [
            table(["Work", "Seconds", "Over the product"], lines),
            f"Two threads are {one / two:.2f} times as fast as one. "
            f"SA peaks at {outcome.gigabytes:.2f} GB. {machine()}",
        ]
    )


def accuracy(cases):
    rows, held_out = cases.rows("hapt")
    pool, lines = rows[max(ACCURACY_TRAINS) :], []
    ways = [(0, ", all offered", runs.from_every_row)]
    for size, remark, way in ways + [(size, "", runs.for_accuracy) for size in ACCURACY_TRAINS]:
        split = Split(rows[:size], None, pool, held_out, ACCURACY_BUDGET)
        warm_up = replace(split, pool=pool[:NARROW_POOL], budget=10)
        outcome = alone(way, (warm_up,), (split,))
        known = with_bought(split, outcome.rows)
        right = [fitted(trees, seed, known).score(held_out.x, held_out.y) for seed in range(10)]
        measured = f"{outcome.seconds:.1f}", f"{outcome.gigabytes:.2f}", f"{np.mean(right):.1%}"
        lines.append([f"{size:,}", f"{len(pool):,}{remark}", *measured])
    return table(["Rows in T", "Rows in D", "Seconds", "Peak GB", "Accuracy"], lines)


def allocated_megabytes(*given):
    tracemalloc.start()
    select(*given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def narrow(cases):
    whole, tenth = (cases.fitted("hapt", rows) for rows in (NARROW_POOL, NARROW_POOL // 10))
    split, model = whole
    parts = split.train, split.evaluation, split.pool
    labelled = [Rows(part.x, model.predict(part.x).astype(np.int32)) for part in parts]
    ours, (tree, theirs) = runs.own_table(*labelled), timed(runs.kd_tree_table, *labelled)
    ours = csr_array((ours.distances, ours.members, ours.starts), theirs.shape)
    # SciPy keeps a pair that lies exactly on a radius, where its term is zero.
    if (differing := (abs(ours - theirs) > 1e-9).sum()) > 1e-4 * ours.nnz:
        raise SystemExit(f"the two tables differ in {differing} of {ours.nnz} pairs")
    own, sa, small = medians((runs.own_table, *labelled), (select, *whole), (select, *tenth))
    memory, small_memory = allocated_megabytes(*whole), allocated_megabytes(*tenth)
    work = [
        [f"SciPy: radii and table ({theirs.nnz:,} pairs)", f"{tree:.2f}", ""],
        [f"confacq: radii and table ({ours.nnz:,} pairs)", f"{own:.2f}", ""],
        ["All of SA", f"{sa:.2f}", f"{memory:.0f}"],
        ["All of SA, at a tenth of the size", f"{small:.3f}", f"{small_memory:.1f}"],
    ]
    return table(["Work", "Seconds", "MB allocated at the peak"], work)


def tiny_train(cases):
    split, model = cases.fitted("hapt", NARROW_POOL)
    warm_up, lines = cases.split("hapt", 5 * WARM_UP_POOL), []
    for size in len(split.train), TINY_TRAIN:
        small, given = (replace(each, train=each.train[:size]) for each in (warm_up, split))
        stride = max(1, 1000 // size)
        parts = given.train, given.evaluation, given.pool[::stride]
        sampled = runs.own_table(*(Rows(part.x, model.predict(part.x)) for part in parts))
        pairs = stride * len(sampled.members)
        outcome = alone(select, (small, model), (given, model))
        measured = f"{outcome.seconds:.1f}", f"{outcome.gigabytes:.2f}"
        lines.append([f"{size:,}", f"{pairs / 1e6:,.1f}", f"{pairs * 24 / 1e9:.2f}", *measured])
    header = ["Rows in T", "Pairs, millions", "GB to keep them", "Seconds", "Peak GB"]
    return table(header, lines)


def largest_managed(peer, cases):
    """The largest pool that the peer finishes, its outcome there, and what stopped it after."""
    managed, warm_up = None, (cases.split("mnist", WARM_UP_POOL),)
    for size in PEER_POOLS:
        try:
            managed = size, alone(peer, warm_up, (cases.split("mnist", size),), **PEER_LIMITS)
        except OverLimitError as error:
            if managed is None:
                raise
            return *managed, f"{error} at {size:,}"
    return *managed, ""


def peers(cases):
    lines, sizes = [], {WIDE_POOL}

    def add(name, size, outcome, stopped=""):
        gain = held_out_gain(*cases.fitted("mnist", size), outcome.rows)
        measured = f"{outcome.seconds:.1f}", f"{outcome.gigabytes:.2f}", f"{gain:.4f}"
        lines.append((size, [f"{size:,}", name, *measured, stopped]))

    for name, peer in PEERS.items():
        size, *managed = largest_managed(peer, cases)
        sizes.add(size)
        add(name, size, *managed)
    for size in sizes:
        split, model = cases.fitted("mnist", size)
        warm_up = cases.split("mnist", WARM_UP_POOL), model
        add("confacq, SA", size, alone(select, warm_up, (split, model)))
    header = ["Rows in D", "Method", "Seconds", "Peak GB", "Held-out gain", "Next size"]
    return table(header, [line for _, line in sorted(lines)])


PARTS = {
    "accuracy": accuracy,
    "wide": wide,
    "narrow": narrow,
    "tiny-train": tiny_train,
    "peers": peers,
}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = arguments.parse_args()
    cases = Cases(given.data)
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        raise SystemExit("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE, which slow the product")
    with threadpool_limits(1), using(1):
        for name in given.only:
            publish(f"scale-{name}", PARTS[name](cases), given.write)


if __name__ == "__main__":
    main()
