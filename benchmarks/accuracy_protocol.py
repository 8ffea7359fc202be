"""The protocol for accuracy: the splits, the two classifiers, and every way of buying."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks import protocol
from benchmarks.judge import with_bought
from benchmarks.protocol import Rows, Split
from confacq_stream import Acquirer
from confacq_stream.kafka.daemon.cutoff import RecentRows, screen_for_workers
from confacq_stream.records.block import Samples

TEXTS = ("banking77", "sms_spam", "ag_news")
RARE = ("shuttle", "htru2", "letter_h")
MODELS = {
    "extra-trees": lambda seed: ExtraTreesClassifier(50, random_state=seed),
    "logistic": lambda seed: LogisticRegression(max_iter=1000),
}
REFIT_EVERY = 25
_H = 7  # among the letters


@cache
def prepared(folder, name):
    if name == "letter_h":
        rows = protocol.load(folder, "letter")
        others, h = np.flatnonzero(rows.y != _H), np.flatnonzero(rows.y == _H)
        rows = Rows(rows.x, (rows.y == _H).astype(int))[np.r_[others, h[: len(others) // 99]]]
    elif name in TEXTS:
        return embedded(Path(folder) / f"{name}.parquet")
    else:
        rows = protocol.load(folder, name)
    if name == "mnist":
        return Rows(PCA(50, random_state=0).fit_transform(rows.x), rows.y)
    return protocol.standardised(rows, rows)


def embedded(path):
    """By the default embedder, unless the file holds vectors already."""
    frame = pl.read_parquet(path)
    labels = np.unique(frame["label"].to_numpy(), return_inverse=True)[1]
    if "text" not in frame.columns:
        return Rows(frame.drop("label").to_numpy(order="c").astype(np.float32), labels)
    from confacq_stream.features.space import FeatureSpace

    space = FeatureSpace.fit(frame.select("text"), embed=["text"])
    return Rows(space.values(frame.select("text")).astype(np.float32), labels)


@dataclass(frozen=True)
class Case:
    """One data set, classifier and seed. With `rate`, that share of a long stream is bought."""

    folder: str
    name: str
    model: str
    seed: int
    start: int
    rate: float | None = None

    @property
    def split(self):
        return _split(replace(self, model=""))

    def fitted(self, rows):
        return MODELS[self.model](self.seed).fit(rows.x, rows.y)

    def judged(self, bought):
        """Points of accuracy, balanced on the rare-class sets, of a fresh M on held-out rows."""
        train, held = with_bought(self.split, bought), self.split.held_out
        one_class = len(set(train.y)) < 2
        predicted = (
            train.y[:1].repeat(len(held)) if one_class else self.fitted(train).predict(held.x)
        )
        measure = balanced_accuracy_score if self.name in RARE else accuracy_score
        return 100 * measure(held.y, predicted)

    def random(self, times, draw):
        order = np.random.default_rng([self.seed, draw]).permutation(len(self.split.pool))
        return order[: round(times * self.split.budget)].tolist()

    def streamed(self, label_delay=0, **settings):
        bought = self._acquirer(settings).offer(
            self.split.pool.x, labels=self.split.pool.y, label_delay=label_delay
        )
        return [purchase.row for purchase in bought]

    def behind_workers(self, **settings):
        """The engine is offered only what a worker would forward, with F renewed every 500 rows."""
        engine, pool = self._acquirer(settings)._engine, self.split.pool
        recent, points = RecentRows(), engine.classifier.space.points(pool.x)
        for first in range(0, len(pool), 500):
            keys = np.arange(first, min(first + 500, len(pool)))
            screen = recent.with_cutoff(screen_for_workers(engine, fills_window=True), None)
            forwarded = screen.forward(points[keys], keys, 0)
            rows = keys[forwarded.positions]
            recent.add(points[rows], forwarded)
            samples = Samples(pool.x[rows], [*map(str, rows)], None, forwarded)
            engine.offer(samples, pool.y[rows].__getitem__)
        return [int(purchase.id) for purchase in engine.purchases]

    def _acquirer(self, settings):
        split = self.split
        given = (split.train.x, split.train.y) if self.start else (split.pool.x[:1000], None)
        usual = {"model": self.model, "scale": "none", "seed": self.seed}
        return Acquirer(*given, budget=split.budget, horizon=len(split.pool), **usual, **settings)


@lru_cache(maxsize=1)
def _split(case):
    rows = prepared(case.folder, case.name)
    order = np.random.default_rng(case.seed).permutation(len(rows))
    held = min(3000, len(rows) // 4)
    pool = order[held + case.start :][: 4000 if case.rate is None else 100_000]
    budget = 200 if case.rate is None else round(case.rate * len(pool))
    return Split(rows[order[held:][: case.start]], None, rows[pool], rows[order[:held]], budget)
