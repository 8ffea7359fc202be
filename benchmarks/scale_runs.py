"""What the scale benchmark times: splits, contenders, and processes that are held to limits."""

import multiprocessing
import re
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from benchmarks.judge import confidences, with_bought
from benchmarks.protocol import Rows, Split, load, shuffled
from confacq_stream import Selector
from confacq_stream.geometry.evaluation import EvaluationSet, radius_cap
from confacq_stream.pool import problem

SEED = 0
HELD_OUT = 5000
BLOCK_ROWS = 1000


def first_rows(folder, name):
    """A shuffled set, and rows held out from it. `noise` is as large as `mnist`."""
    if name == "noise":
        x = np.random.default_rng(SEED).standard_normal((60_000 + HELD_OUT, 784), np.float32)
        rows = Rows(x, x[:, :10].argmax(axis=1))
    else:
        rows = shuffled(folder, name, SEED)
    if name == "mnist":
        return rows, load(folder, "mnist_test")[:HELD_OUT]
    return rows[HELD_OUT:], rows[:HELD_OUT]


def split_for(pool_rows, rows, held_out):
    """T : E : D is 1 : 4 : 5, and B is 5% of D."""
    fifth = pool_rows // 5
    parts = rows[:fifth], rows[fifth:pool_rows], rows[pool_rows : 2 * pool_rows]
    return Split(*parts, held_out, pool_rows // 20)


def timed(work, *given):
    began = time.process_time()
    result = work(*given)
    return time.process_time() - began, result


def held_out_gain(split, model, rows):
    def mean_confidence(train):
        blocks = np.array_split(split.held_out.x, HELD_OUT // BLOCK_ROWS)
        return np.concatenate([confidences(model, train.x, block) for block in blocks]).mean()

    return mean_confidence(with_bought(split, rows)) - mean_confidence(split.train)


def elapsed(work, *given):
    began = time.perf_counter()
    work(*given)
    return time.perf_counter() - began


def select(split, model, method="sa", threads=1):
    chosen = {"method": method, "objective": "confidence", "model": model}
    selector = Selector(split.budget, scale="none", threads=threads, **chosen)
    return selector.fit(split.train.x, split.train.y, split.evaluation.x).select(split.pool.x).rows


def for_accuracy(split):
    """The default model, and the pool as E. With no training rows it is a cold start."""
    selector = Selector(split.budget, threads=1)
    known = (split.train.x, split.train.y) if len(split.train) else (split.pool.x,)
    return selector.fit(*known).select(split.pool.x).rows


def from_every_row(split):
    """A cold start that offers the whole pool, where the default offers a random part."""
    with patch.object(problem, "_FEWEST_OFFERED_COLD", len(split.pool)):
        return for_accuracy(split)


def bare_product(split):
    """D × Eᵀ, block by block into one buffer, so that none of its time goes on fresh memory."""
    out = np.empty((BLOCK_ROWS, len(split.evaluation)), np.float32)
    for block in split.pool.x.reshape(-1, BLOCK_ROWS, split.pool.x.shape[1]):
        np.matmul(block, split.evaluation.x.T, out=out)


def own_table(train, evaluation, pool):
    """Radii and the influence table, from rows under M's labels."""
    radii = EvaluationSet(evaluation.x, evaluation.y, train.x, train.y, radius_cap(train.x))
    return radii.influence(pool.x, pool.y)


def kd_tree_table(train, evaluation, pool):
    """The same from a tree for each label, so that no query returns a pair that is then dropped."""
    same, other = np.full((2, len(evaluation)), np.inf)
    for label in np.unique(train.y):
        alike = evaluation.y == label
        same[alike] = KDTree(train.x[train.y == label]).query(evaluation.x[alike])[0]
        other[alike] = KDTree(train.x[train.y != label]).query(evaluation.x[alike])[0]
    radii = np.where(np.isinf([same, other]), radius_cap(train.x), [same, other])
    samples, members = [], []
    for label in np.unique(pool.y):
        rows = np.flatnonzero(pool.y == label)
        reach = np.where(evaluation.y == label, *radii)
        found = KDTree(pool.x[rows]).query_ball_point(evaluation.x, reach, return_sorted=False)
        samples.append(rows[[row for inside in found for row in inside]])
        members.append(np.arange(len(found)).repeat([*map(len, found)]))
    samples, members = np.concatenate(samples), np.concatenate(members)
    distances = np.linalg.norm(pool.x[samples] - evaluation.x[members].astype(float), axis=1)
    return coo_array((distances, (samples, members)), (len(pool), len(evaluation))).tocsr()


def facility_location(split):
    from apricot import FacilityLocationSelection

    known = np.arange(len(split.train))
    peer = FacilityLocationSelection(split.budget, "euclidean", initial_subset=known)
    return peer.fit(np.vstack([split.train.x, split.pool.x])).ranking - len(known)


def max_herding(split):
    from benchmarks.peers import run_pool

    return run_pool("MaxHerding", split, SEED, None).rows


@dataclass
class Outcome:
    seconds: float  # CPU
    gigabytes: float  # the process's peak, with its libraries and the data
    rows: np.ndarray


class OverLimitError(Exception):
    pass


def alone(contender, warm_up, given, seconds=np.inf, gigabytes=np.inf):
    """Time `contender(*given)` in a new process, after a small run that loads and compiles."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(contender, theirs))
    child.start()
    theirs.close()
    try:
        ours.send((warm_up, given))
        ours.recv()
        watched = psutil.Process(child.pid)
        deadline = sum(watched.cpu_times()[:2]) + seconds
        while not ours.poll(0.05):
            if sum(watched.cpu_times()[:2]) > deadline:
                raise OverLimitError(f"over {seconds} s")
            if watched.memory_info().rss > gigabytes * 1e9:
                raise OverLimitError(f"over {gigabytes} GB")
        return ours.recv()
    finally:
        child.kill()
        child.join()


def _serve(contender, pipe):
    warm_up, given = pipe.recv()
    with threadpool_limits(1):
        contender(*warm_up)
        pipe.send("started")
        seconds, rows = timed(contender, *given)
    # Linux's `ru_maxrss` would start from the parent's peak.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    pipe.send(Outcome(seconds, peak * 1024 / 1e9, rows))
