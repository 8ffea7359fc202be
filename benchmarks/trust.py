"""Does the chance of being right rank the errors, and is the current accuracy as stated?"""

import sys
from itertools import product

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import trust_protocol as trust
from benchmarks.accuracy_protocol import TEXTS
from benchmarks.protocol import TIME_ORDERED, Rows, parser, publish, table
from benchmarks.trust_protocol import MODELS, SETS, STEADY

STRETCH = 500
FIRST_SPLIT = 100  # the estimator's constants were chosen on the first few


def ranking(folder, _):
    """The area under the ROC curve of right against wrong, by the gap and by f."""
    means = np.array([[_areas(folder, name, model) for model in MODELS] for name in SETS])
    rows = [(f"`{name}`", *map(_pair, own)) for name, own in zip(SETS, means, strict=True)]
    return table(["Data", *MODELS], [("Mean", *map(_pair, means.mean(axis=0))), *rows])


def _areas(folder, name, model):
    split = trust.split_of(folder, name, 0)
    scorer, rows = trust.scorer_of(split.train, model, 0), split.held_out or split.pool
    ways = scorer.classifier.predict_with_gap(rows.x)[1], scorer.probability_correct(rows.x)
    return [roc_auc_score(trust.right(scorer.classifier, rows), way) for way in ways]


def _pair(areas):
    return "{:.3f}→{:.3f}".format(*areas)


def current(folder, seeds):
    """The estimate at the end of buying for accuracy, against held-out rows."""
    runs = {}
    for seed, name, start, model in product(range(seeds), STEADY, (1000, 100), MODELS):
        if name in TEXTS and seed >= 0.4 * seeds:  # they take three times as long
            continue
        split = trust.split_of(folder, name, FIRST_SPLIT + seed, start)
        pace = {"budget": split.budget, "horizon": len(split.pool)}
        engine = trust.engine_of(split.train, model, seed, objective="accuracy", **pace)
        trust.offer(engine, split.pool)
        engine.release_labels()
        found = trust.estimates(engine)["current_accuracy"]
        truth = trust.right(engine.classifier, split.held_out).mean()
        print(name, start, model, seed, truth, found, file=sys.stderr, flush=True)
        for key in name, "All":
            runs.setdefault((key, start), []).append((found, truth))
    rows = [
        [name if name == "All" else f"`{name}`", *(_judged(runs[name, n]) for n in (1000, 100))]
        for name in ("All", *STEADY)
    ]
    every = runs["All", 1000] + runs["All", 100]
    unknown = sum(found is None for found, _ in every)
    said = f"It could not tell in {unknown} of {len(every)} runs."
    return f"{table(['Data', 'From 1,000 labels', 'From 100'], rows)}\n\n{said}"


def _judged(runs):
    told = [(found, truth) for found, truth in runs if found]
    errors = [100 * abs(found["estimate"] - truth) for found, truth in told]
    covered = np.mean([trust.covers(*run) for run in told])
    return f"{np.mean(errors):.1f}, {np.mean([trust.width(f) for f, _ in told]):.0f}, {covered:.0%}"


def changing(folder, _):
    """The estimate after each stretch of a stream that changes, against the next stretch."""
    looks_of = {}
    for name in (*TIME_ORDERED, "letter", "pendigits"):
        looks = looks_of[name] = []
        for seed, model in enumerate((*MODELS, "auto") * (1 if name in TIME_ORDERED else 2)):
            split = trust.split_of(folder, name, seed)
            pool = split.pool[:6000] if name in TIME_ORDERED else _changed(split.pool)
            pace = {"budget": len(pool) // 20, "horizon": len(pool)}
            engine = trust.engine_of(split.train, model, seed, objective="accuracy", **pace)
            for first in range(STRETCH, len(pool) - STRETCH + 1, STRETCH):
                trust.offer(engine, pool[first - STRETCH : first])
                found = trust.estimates(engine)["current_accuracy"]
                truth = trust.right(engine.classifier, pool[first : first + STRETCH]).mean()
                if name in TIME_ORDERED or first > len(pool) // 2:
                    looks.append((found, truth))
    drifting = [look for name in TIME_ORDERED for look in looks_of[name]]
    rows = [[f"`{name}`", *_told(looks)] for name, looks in looks_of.items()]
    rows.insert(len(TIME_ORDERED), ["All four", *_told(drifting)])
    return table(["Data", "Has a figure", "Covered", "Width", "Error"], rows)


def _told(looks):
    told = [(found, truth) for found, truth in looks if found]
    return (
        f"{len(told) / len(looks):.0%}",
        f"{np.mean([_agrees(*look) for look in told]):.0%}",
        f"{np.mean([trust.width(found) for found, _ in told]):.0f}",
        f"{np.mean([100 * abs(found['estimate'] - truth) for found, truth in told]):.0f}",
    )


def _changed(pool):
    """From halfway on, the first half of the classes each take the label of the next."""
    moved = (pool.y.max() + 1) // 2
    late = (np.arange(len(pool)) >= len(pool) // 2) & (pool.y < moved)
    return Rows(pool.x, np.where(late, (pool.y + 1) % moved, pool.y))


def _agrees(found, truth):
    """The truth is itself measured on a stretch, so its own error counts too."""
    reach = abs(found["high" if truth > found["estimate"] else "low"] - found["estimate"])
    own = 1.96 * np.sqrt(truth * (1 - truth) / STRETCH)
    return bool(abs(truth - found["estimate"]) <= np.hypot(reach, own))


def main():
    tables = {"ranking": ranking, "current": current, "changing": changing}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=tables, action="append")
    arguments.add_argument("--seeds", type=int, default=10)
    chosen = arguments.parse_args()
    for name in chosen.only or tables:
        publish(f"trust-{name}", tables[name](chosen.data, chosen.seeds), chosen.write)


if __name__ == "__main__":
    main()
