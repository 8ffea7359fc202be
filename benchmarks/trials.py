"""One policy on one data set with one seed, bought and judged.

With a cache folder, the peers' runs and the judging of any list of purchases are kept between
runs of a benchmark. confacq's own purchases are always made afresh.
"""

import time
from functools import lru_cache

import joblib
import numpy as np

from benchmarks import judge, peers, protocol
from confacq_stream import Acquirer, Selector

SEEDS = range(5)


def parser(description):
    arguments = protocol.parser(description)
    arguments.add_argument("--cache", help="a folder that keeps peers' runs and fitted models")
    return arguments


def with_spread(values, digits=2):
    """The mean over seeds, and their standard deviation."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


@lru_cache(maxsize=1)
def split_of(folder, name, seed):
    ordered = name in protocol.TIME_ORDERED
    return (protocol.ordered_split if ordered else protocol.shuffled_split)(folder, name, seed)


def _first_model(folder, name, seed):
    return judge.fitted(protocol.mlp, seed, split_of(folder, name, seed).train)


def _peer(folder, name, seed, peer, model):
    run = peers.run_pool if peer in peers.POOL_PEERS else peers.run_stream
    return run(peer, split_of(folder, name, seed), seed, model)


def _frozen(folder, name, seed, rows, model):
    return judge.held_out(split_of(folder, name, seed), model, rows)


def _refitted(folder, name, seed, rows):
    figures = judge.as_it_ran if name in protocol.TIME_ORDERED else judge.held_out_refitted
    return figures(split_of(folder, name, seed), seed, rows)


class Trial:
    def __init__(self, folder, name, seed, cache=None):
        self.key, self.name, self.seed = (str(folder), name, seed), name, seed
        self.split = split_of(*self.key)
        self.ordered = name in protocol.TIME_ORDERED
        self._cached = joblib.Memory(cache, verbose=0).cache
        self.model = None if self.ordered else self._cached(_first_model)(*self.key)

    def confacq(self, label_delay=0, **settings):
        """By the protocol: a frozen M and a given E, or else refits and the moving window."""
        split = self.split
        if self.ordered:
            usual = {"model": protocol.trees(self.seed), "refit_every": judge.REFIT_EVERY}
        else:
            usual = {"model": self.model, "evaluation": split.evaluation.x}
        usual |= {"budget": split.budget, "horizon": len(split.pool), "seed": self.seed}
        usual["objective"] = "confidence"
        began = time.process_time()
        acquirer = Acquirer(split.train.x, split.train.y, scale="none", **usual | settings)
        bought = acquirer.offer(split.pool.x, labels=split.pool.y, label_delay=label_delay)
        return judge.Run([p.row for p in bought], len(bought), time.process_time() - began)

    def exact_sa(self):
        split, began = self.split, time.process_time()
        selector = Selector(split.budget, method="sa", model=self.model, scale="none")
        selector.fit(split.train.x, split.train.y, evaluation=split.evaluation.x)
        rows = [int(row) for row in selector.select(split.pool.x).rows]
        return judge.Run(rows, len(rows), time.process_time() - began)

    def random(self, draw=0):
        split, began = self.split, time.process_time()
        drawn = np.random.default_rng([self.seed, draw]).permutation(len(split.pool))[
            : split.budget
        ]
        return judge.Run(sorted(drawn.tolist()), split.budget, time.process_time() - began)

    def peer(self, name):
        return self._cached(_peer, ignore=["model"])(*self.key, name, self.model)

    def gain(self, run):
        """The change in mean held-out confidence, with M frozen."""
        frozen = self._cached(_frozen, ignore=["model"])
        return (frozen(*self.key, run.rows, self.model) - frozen(*self.key, [], self.model))[0]

    def refitted(self, rows):
        """Confidence, accuracy and calibration error with M refitted."""
        return self._cached(_refitted)(*self.key, rows)
