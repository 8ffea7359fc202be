"""The data and the engines that the benchmarks of trust share."""

import numpy as np

from benchmarks import protocol
from benchmarks.accuracy_protocol import TEXTS, Case, prepared
from confacq_stream._settings import ModelSettings
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.summary import COLUMNS, summarise
from confacq_stream.learning.start import started
from confacq_stream.pool.scoring import Scorer
from confacq_stream.records.block import Samples
from confacq_stream.stream.engine import Engine

STEADY = (*protocol.CORE, *TEXTS)
SETS = (*STEADY, *protocol.TIME_ORDERED)
MODELS = ("extra-trees", "logistic")
RARE = ("bank_marketing", "htru2", "shuttle", "letter_h")  # only their rare classes are judged
BY_CLASS = (*RARE, "har70", "pendigits", "letter")
_FEWEST_ROWS = 10


def split_of(folder, name, seed, labels=1000):
    """A drifting set keeps its order, and has no held-out rows."""
    if name in protocol.TIME_ORDERED:
        return protocol.ordered_split(folder, name, seed)
    return Case(str(folder), name, "", seed, labels).split


def shuffled(folder, name, seed):
    rows = prepared(str(folder), name)
    return rows[np.random.default_rng(seed).permutation(len(rows))]


def with_changed_labels(pool, random):
    classes = pool.y.max() + 1
    others = (pool.y + random.integers(1, classes, len(pool))) % classes
    return protocol.Rows(pool.x, np.where(random.random(len(pool)) < 0.1, others, pool.y))


def start(train, model, seed):
    return started(train.x, train.y.astype(str), model, ModelSettings(scale="none", seed=seed))


def scorer_of(train, model, seed):
    return Scorer(*start(train, model, seed), seed)


def engine_of(train, model, seed, **settings):
    return Engine(
        Settings(scale="none", seed=seed, threads=1, **settings), *start(train, model, seed)
    )


def offer(engine, rows):
    ids = [str(engine.seen + row) for row in range(len(rows))]
    engine.offer(Samples(rows.x, ids), rows.y.astype(str).tolist().__getitem__)


def predicted(classifier, rows):
    return np.array(classifier.classes)[classifier.predict(rows.x)]


def right(classifier, rows):
    return predicted(classifier, rows) == rows.y.astype(str)


def by_class(guesses, truth):
    """Each class's precision and recall that enough rows can show, and whether it is rare."""
    found, names = {}, np.unique(truth).tolist()
    for name in names:
        is_rare = np.mean(truth == name) < 0.5 / len(names)
        for measure, among in ("precision", guesses == name), ("recall", truth == name):
            if among.sum() >= _FEWEST_ROWS:
                found[name, measure] = np.mean(guesses[among] == truth[among]), is_rare
    return found


def estimates(engine, assisted=True):
    """As `confacq status` gives them; or by the weights alone."""
    bought = {name: [getattr(p, name) for p in engine.purchases] for name in COLUMNS}
    return summarise(engine.status() | ({} if assisted else {"assessment": None}), bought, True)


def covers(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def width(estimate):
    return 100 * (estimate["high"] - estimate["low"])
