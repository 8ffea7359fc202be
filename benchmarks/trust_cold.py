"""After a start with no labels, does the interval for the current accuracy hold the truth?"""

import sys
from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks import trust_protocol as trust
from benchmarks.accuracy_protocol import TEXTS
from benchmarks.protocol import parser, publish, table
from confacq_stream import Selector
from confacq_stream._settings import ModelSettings
from confacq_stream.books.settings import Settings
from confacq_stream.learning import catalogue
from confacq_stream.learning.start import started
from confacq_stream.stream.engine import Engine

SETS = ("htru2", "har70", "pendigits", "letter", "banking77")
LABELS = (20, 50, 150)
POOL_ROWS = 2000
FIRST_SPLIT = 100  # the estimator's constants were chosen on the first few


def cold_engine(pool, model, seed, budget, judged_on=None, **settings):
    common = {"scale": "none", "seed": seed}
    start = started(pool.x, None, model, ModelSettings(**common))
    pace = {"budget": budget, "horizon": len(pool), "objective": "accuracy", "threads": 1}
    return Engine(Settings(**common, **pace, **settings), *start, judged_on)


def by_rounds(pool, model, seed, totals):
    """As `select --state` does: the engine takes the picks, and learns each round at once."""
    judged_on = pool.x.astype(float)
    engine = cold_engine(pool, model, seed, totals[-1], judged_on, scorer="exact", explore=0)
    bought = np.empty(0, int)
    for total in totals:
        options = {"model": model, "scale": "none", "objective": "accuracy", "on_shift": "off"}
        selector = Selector(total - len(bought), seed=seed, threads=1, **options)
        selector.fit(*((pool.x[bought], pool.y[bought]) if len(bought) else (pool.x,)))
        rest = np.delete(np.arange(len(pool)), bought)
        picks = rest[selector.select(pool.x[rest]).rows]
        for row in picks:
            engine.adopt(str(row), pool.x[row])
        with engine.one_refit():
            for row in picks:
                engine.label(str(row), str(pool.y[row]))
        bought = np.concatenate([bought, picks])
        yield total, engine


def in_one_round(pool, model, seed):
    for total in LABELS:
        yield from by_rounds(pool, model, seed, [total])


def in_three_rounds(pool, model, seed):
    yield from by_rounds(pool, model, seed, LABELS)


def from_a_stream(pool, model, seed):
    for total in LABELS:
        engine = cold_engine(pool, model, seed, total)
        trust.offer(engine, pool)
        engine.release_labels()
        yield total, engine


WAYS = {
    "`select`, one round": in_one_round,
    "`select`, three rounds": in_three_rounds,
    "a stream": from_a_stream,
}


def usual_learner(name):
    return catalogue.build("logistic", 0, text=True) if name in TEXTS else "extra-trees"


def runs_of(folder, name, seed):
    """Each way, count of labels, estimate and true accuracy."""
    split = trust.split_of(folder, name, seed, labels=0)
    for way, run in WAYS.items():
        for labels, engine in run(split.pool[:POOL_ROWS], usual_learner(name), seed):
            found = trust.estimates(engine)["current_accuracy"]
            truth = trust.right(engine.classifier, split.held_out).mean()
            print(name, seed, way, labels, truth, found, file=sys.stderr, flush=True)
            yield way, labels, found, truth


def judged(runs):
    told = [(found, truth) for found, truth in runs if found]
    unknown = f"{1 - len(told) / len(runs):.0%}"
    if not told:
        return f"–, –, {unknown}"
    covered = np.mean([trust.covers(*run) for run in told])
    return f"{covered:.0%}, {np.mean([trust.width(found) for found, _ in told]):.0f}, {unknown}"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    chosen = arguments.parse_args()
    runs = defaultdict(list)
    for name, seed in product(SETS, range(chosen.seeds)):
        for way, labels, *run in runs_of(chosen.data, name, FIRST_SPLIT + seed):
            for group in "All", way, f"`{name}`":
                runs[group, labels].append(run)
    groups = "All", *WAYS, *(f"`{name}`" for name in SETS)
    rows = [[group, *(judged(runs[group, labels]) for labels in LABELS)] for group in groups]
    publish("trust-cold", table(["Runs", *(f"{n} labels" for n in LABELS)], rows), chosen.write)


if __name__ == "__main__":
    main()
