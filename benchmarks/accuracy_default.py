"""The model that a user ends up with under default settings, and where its lead comes from.

The cache keeps every run, confacq's too, so empty it when confacq changes.
"""

import sys
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks import protocol
from benchmarks.accuracy_protocol import RARE, TEXTS, prepared
from benchmarks.protocol import TIME_ORDERED
from confacq_stream import Acquirer, Selector
from confacq_stream.estimates.accept import certify

SIX = ("har70", "letter", "pendigits", "mnist", "covertype", "banking77")
NOISY = ("pendigits", "letter", "har70", "htru2")
HELD_OUT, STREAM, BUDGET, STRETCH = 3000, 4000, 200, 100
ACCEPT, FAIR_LABELS, DRAWS = 0.95, 500, 50
DEFAULT, USUAL = "**Default settings**", "The usual learner, bought for it"


@cache
def texts_of(folder, name):
    return pl.read_parquet(Path(folder) / f"{name}.parquet")


class Run:
    """One split. `noise` adds so many columns of it. Texts reach confacq as texts."""

    def __init__(self, folder, name, seed, start=100, noise=0):
        rows = prepared(folder, name)
        extra = np.random.default_rng(seed).standard_normal((len(rows), noise), np.float32)
        self.x, self.y, self.seed = np.hstack([rows.x, extra]), rows.y, seed
        order = np.random.default_rng(seed).permutation(len(rows))
        self.held, rest = np.split(order, [min(HELD_OUT, len(rows) // 4)])
        self.train, self.stream = rest[:start], rest[start:][:STREAM]
        self.is_text, self.given = name in TEXTS, self.x
        self.settings = {"scale": "none", "seed": seed}
        if self.is_text:
            self.given, self.settings["embed"] = texts_of(folder, name).select("text"), "text"
        self.measure = balanced_accuracy_score if start > 100 else accuracy_score

    def judged(self, predicted):
        return {"accuracy": 100 * self.measure(self.y[self.held], predicted)}

    def random(self, times):
        return np.concatenate([self.train, self.stream[: times * BUDGET]])

    def usual_on_random(self, times):
        rows, model = self.random(times), ExtraTreesClassifier(50, random_state=self.seed)
        model = LogisticRegression(C=10, max_iter=1000) if self.is_text else model
        return self.judged(model.fit(self.x[rows], self.y[rows]).predict(self.x[self.held]))

    def auto_on_random(self):
        rows, selector = self.random(1), Selector(**self.settings)
        selector.fit(self.given[rows], self.y[rows], evaluation=self.given[self.stream])
        return self.judged(selector.model_.predict(self.given[self.held]))

    def usual_bought(self):
        return self._bought(model="logistic" if self.is_text else "extra-trees")

    def default(self):
        return self._bought()

    def _bought(self, **model):
        given, y, pace = self.given, self.y, {"budget": BUDGET, "horizon": len(self.stream)}
        acquirer = Acquirer(given[self.train], y[self.train], **pace, **self.settings, **model)
        acquirer.offer(given[self.stream], labels=y[self.stream])
        predicted = acquirer.model.predict(given[self.held])
        right, told = predicted == y[self.held], acquirer.status()["estimates"]["current_accuracy"]
        chances = acquirer.probability_correct(given[self.held])
        return self.judged(predicted) | _promises(told, chances, right)


def _promises(told, chances, right):
    """How the interval and `--accept` fare on the held-out rows."""
    draws = np.random.default_rng(0).integers(len(right), size=(DRAWS, FAIR_LABELS))
    taken = [chances >= certify(chances, chances[d], right[d], ACCEPT).cutoff for d in draws]
    return {
        "covered": told["low"] <= right.mean() <= told["high"] if told else np.nan,
        "error": told["estimate"] - right.mean() if told else np.nan,
        "width": told["high"] - told["low"] if told else np.nan,
        "accepted": np.mean(taken),
        "broken": np.mean([rows.any() and right[rows].mean() < ACCEPT for rows in taken]),
    }


def steady(folder, name, seed, start, noise, way, *arguments):
    return getattr(Run(folder, name, seed, start, noise), way)(*arguments)


def drifting(folder, name, seed, model):
    """Each stretch of the stream is predicted before it is offered."""
    split = protocol.ordered_split(folder, name, seed)
    settings = {"budget": split.budget, "horizon": len(split.pool), "scale": "none", "seed": seed}
    acquirer, right = Acquirer(split.train.x, split.train.y, model=model, **settings), 0
    for first in range(0, len(split.pool), STRETCH):
        rows = split.pool[first : first + STRETCH]
        right += (acquirer.model.predict(rows.x) == rows.y).sum()
        acquirer.offer(rows.x, labels=rows.y)
    return {"accuracy": 100 * right / len(split.pool)}


def names_alone(folder, name, seed):
    run, labels = Run(folder, name, seed), texts_of(folder, name)["label"].to_numpy()
    selector = Selector(classes=sorted(set(labels)), **run.settings)
    model = selector.fit(None, evaluation=run.given[run.stream]).model_
    return {"accuracy": 100 * model.score(run.given[run.held], labels[run.held])}


# Each table's sets, and for each of its rows a function and the arguments that follow the seed.
TABLES = {
    "default": (
        SIX,
        {
            "The usual learner, random labels": (steady, 100, 0, "usual_on_random", 1),
            USUAL: (steady, 100, 0, "usual_bought"),
            "`auto`, random labels": (steady, 100, 0, "auto_on_random"),
            DEFAULT: (steady, 100, 0, "default"),
            "The usual learner, 3 times the random labels": (steady, 100, 0, "usual_on_random", 3),
            "The usual learner, 5 times": (steady, 100, 0, "usual_on_random", 5),
        },
    ),
    "names": (("banking77",), {"The names of the classes alone": (names_alone,)}),
    "rare": (RARE, {USUAL: (steady, 500, 0, "usual_bought"), DEFAULT: (steady, 500, 0, "default")}),
    "drift": (TIME_ORDERED, {USUAL: (drifting, "extra-trees"), DEFAULT: (drifting, "auto")}),
    "noise": (
        NOISY,
        {"As they are": (steady, 100, 0, "default"), "With noise": (steady, 100, 30, "default")},
    ),
}


def figures(found, key):
    """By seed and set."""
    return np.array([[run[key] for run in runs] for runs in found], float)


def accuracy_table(sets, found):
    rows = []
    for label, runs in found.items():
        by_seed = figures(runs, "accuracy")
        error = by_seed.mean(axis=1).std(ddof=1) / len(by_seed) ** 0.5 if len(by_seed) > 1 else 0
        cells = (f"{mean:.1f}" for mean in by_seed.mean(axis=0))
        rows.append([label, f"{by_seed.mean():.1f} ± {error:.1f}", *cells])
    return protocol.table([f"Seeds: {len(by_seed)}", "Mean", *sets], rows)


def promises_table(found):
    columns = {
        "covered": "Interval covers",
        "error": "Mean bias",
        "width": "Width",
        "accepted": "Accepted",
        "broken": "Promise broken",
    }
    rows = [
        [label, *(f"{np.nanmean(figures(found[label], key)):.1%}" for key in columns)]
        for label in (USUAL, DEFAULT)
    ]
    return protocol.table([f"{figures(found[USUAL], 'width').size} runs", *columns.values()], rows)


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--cache", help="a folder that keeps every run")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0, help="tune on 100 and up")
    chosen = parser.parse_args()
    cached = joblib.Memory(chosen.cache, verbose=0).cache
    for name in chosen.only:
        sets, ways = TABLES[name]
        found = {label: [] for label in ways}
        for seed in range(chosen.first_seed, chosen.first_seed + chosen.seeds):
            for label, (work, *rest) in ways.items():
                found[label].append([cached(work)(str(chosen.data), s, seed, *rest) for s in sets])
                print(name, seed, label, found[label][-1], file=sys.stderr, flush=True)
        protocol.publish(f"league-{name}", accuracy_table(sets, found), chosen.write)
        if name == "default":
            protocol.publish("league-promises", promises_table(found), chosen.write)


if __name__ == "__main__":
    main()
