"""Small streams and engines for the tests of the online layer."""

import json
from copy import deepcopy
from dataclasses import asdict, dataclass

import numpy as np
from sklearn.naive_bayes import GaussianNB

from confacq_stream.books.restarts import Resume
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.block import Samples
from confacq_stream.records.snapshot import Snapshot
from confacq_stream.stream.engine import Engine


@dataclass
class World:
    train: np.ndarray
    train_labels: list
    evaluation: np.ndarray | None
    stream: np.ndarray
    labels: list
    times: np.ndarray | None = None
    columns: np.ndarray | None = None  # the rows that fix the space, if not the training rows

    def engine(self, model=None, resume=None, policy_class=None, **settings):
        if not settings.get("per"):
            settings.setdefault("horizon", len(self.stream))
        settings.setdefault("refit_every", 0)
        settings.setdefault("objective", "confidence")
        space = FeatureSpace.fit(self.train if self.columns is None else self.columns)
        classifier = Classifier(GaussianNB() if model is None else model, space, 0)
        classifier.start(self.train, self.train_labels)
        given = self.train, self.train_labels, self.evaluation
        return Engine(Settings(**settings), classifier, *given, resume, policy_class)

    def offer(self, engine, start=0, stop=None, batch=10_000, answer=True, delay=0):
        stop = len(self.stream) if stop is None else stop
        for first in range(start, stop, batch):
            rows = slice(first, min(first + batch, stop))
            times = None if self.times is None else self.times[rows]
            ids = [str(row) for row in range(rows.start, rows.stop)]
            oracle = self.labels[rows].__getitem__ if answer else None
            engine.offer(Samples(self.stream[rows], ids, times), oracle, delay)
        return engine

    def restarted(self, engine, model=None, change=None, **changed):
        """A new engine from nothing but plain data, as a ledger would hold it."""
        snapshot = engine.snapshot()
        assert all(array.dtype.kind in "fiub" for array in snapshot.arrays.values())
        facts = json.loads(json.dumps(snapshot.facts, allow_nan=False))
        past = Snapshot(facts, deepcopy(snapshot.arrays)), deepcopy(engine.purchases)
        stored = Resume(*past, change, engine.settings)
        settings = (
            engine.settings.model_dump(
                exclude={"model"},
            )
            | changed
        )
        return self.engine(model, stored, **settings)


def blobs(seed=0, samples=1000, width=3, evaluation=300, classes=3, drift=0.0, timed=False):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=60 + evaluation + samples)
    labels[:classes] = range(classes)
    rows = 1.5 * rng.normal(size=(classes, width))[labels] + rng.normal(size=(len(labels), width))
    rows[-samples // 2 :] += drift
    texts = [str(label) for label in labels]
    given = rows[60 : 60 + evaluation] if evaluation else None
    times = 1e9 + np.arange(samples) + rng.normal(0, 2, samples) if timed else None
    return World(rows[:60], texts[:60], given, rows[-samples:], texts[-samples:], times)


def record(engine):
    return [asdict(p) | {"values": p.values.tolist()} for p in engine.purchases]
