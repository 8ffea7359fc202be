"""What are an audit's labels worth, and how often is its alarm false?"""

import sys
from collections import defaultdict
from itertools import product
from unittest import mock

import numpy as np
from ppi_py import ppi_mean_ci

from benchmarks import trust_protocol as trust
from benchmarks.protocol import TIME_ORDERED, parser, publish, table
from benchmarks.trust_protocol import MODELS, STEADY
from confacq_stream.bias.estimates import wilson
from confacq_stream.estimates.alarm import FallAlarm
from confacq_stream.estimates.estimates import Totals, WeightedSample
from confacq_stream.policies.audit import Audit
from confacq_stream.pool.scoring import Scorer

LABELS, ROWS = 250, 4000
DRAWS = 200
# The sets, and the audits of each that go through the engine.
GROUPS = {"audit": (STEADY[:6], 4), "drifting": (TIME_ORDERED, 1)}
RULE = "its rule alone"
ALARM_RUNS, ALARM_LABELS = 200, 2000
AUDIT, UNIFORM, PPI = "`--objective audit`", "uniform labels", "`ppi-python`, uniform labels"
CONFIDENCE, PLAIN = "`--objective confidence`", "`--objective confidence`, weights alone"


def replayed(train, model, pool, seed, **settings):
    """The engine, and the truth over the samples that came while it could buy."""
    pace = {"budget": LABELS, "horizon": len(pool), "refit_every": 0, "on_shift": "off"}
    engine = trust.engine_of(train, model, seed, **pace, **settings)
    trust.offer(engine, pool)
    right = trust.right(engine.classifier, pool)
    return engine, right[: len(pool) - engine.status()["closed"]].mean()


def multipliers_of(chances):
    spreads = np.sqrt(chances * (1 - chances))
    return np.minimum(0.5 + 0.5 * spreads / spreads.mean(), Audit.highest_score)


def drawn_intervals(right, chances, tops, random):
    """With no engine, so that there can be many: by the audit's rule under a fixed f, or evenly."""
    rate, multipliers = LABELS / len(right), multipliers_of(chances)
    probabilities = rate * multipliers / multipliers.mean()
    bought = random.random(len(right)) < probabilities
    sample = WeightedSample.of(probabilities[bought], [rate / 2], np.ones(bought.sum(), bool))
    stream = Totals().plus(chances, np.ones(len(right)))
    drawn, rest = np.split(random.permutation(len(right)), [LABELS])
    low, high = np.ravel(ppi_mean_ci(right[drawn] * 1.0, tops[drawn], tops[rest], alpha=0.05))
    return {
        RULE: sample.accuracy(right[bought], chances[bought], stream),
        # Like the audit, it may allow for having seen a part of the stream.
        UNIFORM: wilson(right[drawn].mean(), LABELS / (1 - rate)),
        PPI: {"low": low, "high": high},
    }


def intervals(folder, name, model, runs):
    """For each way of buying, with labels as they are or changed: (estimate, truth) of each run."""
    split, found = trust.split_of(folder, name, 0), defaultdict(list)
    start, random = trust.start(split.train, model, 0), np.random.default_rng(0)
    scorer, rows = Scorer(*start, 0), split.pool[:ROWS]
    chances, tops = scorer.probability_correct(rows.x), start[0].predict_with_odds(rows.x)[1]
    for changed, pool in enumerate((rows, trust.with_changed_labels(rows, random))):
        right = trust.right(scorer.classifier, pool)
        for _ in range(DRAWS):
            for way, estimate in drawn_intervals(right, chances, tops, random).items():
                found[way, changed].append((estimate, right.mean()))
        # Every replay has this model and these folds, which is what costs.
        with (
            mock.patch.object(trust, "start", return_value=start),
            mock.patch("confacq_stream.estimates.evidence.fair_cases", return_value=scorer.folds),
        ):
            for seed in random.integers(2**31, size=runs).tolist():
                engine, truth = replayed(split.train, model, pool, seed, objective="audit")
                found[AUDIT, changed].append((trust.estimates(engine)["accuracy"], truth))
            if not changed and runs > 1:
                engine, truth = replayed(split.train, model, pool, seed, objective="confidence")
                for way in CONFIDENCE, PLAIN:
                    found[way, 0] = [
                        (trust.estimates(engine, way == CONFIDENCE)["accuracy"], truth)
                    ]
    widths = [f"{np.mean([trust.width(e) for e, _ in own]):.1f}" for own in found.values()]
    covered = [f"{np.mean([trust.covers(*run) for run in own]):.0%}" for own in found.values()]
    print(name, model, *widths, *covered, file=sys.stderr, flush=True)
    return found


def worth(folder, sets, runs):
    cases = [intervals(folder, name, model, runs) for name, model in product(sets, MODELS)]

    def widths(way, changed):
        return np.array([np.mean([trust.width(e) for e, _ in own[way, changed]]) for own in cases])

    def cell(way, changed):
        if not cases[0][way, changed]:
            return "–"
        covered = np.mean([trust.covers(*run) for own in cases for run in own[way, changed]])
        times = (widths(UNIFORM, changed) / widths(way, changed)) ** 2
        return f"{covered:.0%}, {np.median(widths(way, changed)):.1f}, {np.median(times):.1f}×"

    ways = AUDIT, RULE, PPI, UNIFORM, CONFIDENCE, PLAIN
    rows = [[way, cell(way, False), cell(way, True)] for way in ways if cases[0][way, 0]]
    least = [((widths(UNIFORM, c) / widths(AUDIT, c)) ** 2).min() for c in (False, True)]
    said = "At worst an audit's labels are worth {:.1f} and {:.1f} times as many.".format(*least)
    return f"{table(['Labels', 'As they are', 'A tenth changed'], rows)}\n\n{said}"


def alarms(folder):
    """Labels of `letter`, drawn as an audit draws them. A fall makes some right ones wrong."""
    split = trust.split_of(folder, "letter", 0)
    scorer, random = trust.scorer_of(split.train, MODELS[0], 0), np.random.default_rng(0)
    right, chances = (
        trust.right(scorer.classifier, split.pool),
        scorer.probability_correct(split.pool.x),
    )
    multipliers = multipliers_of(chances)

    def first_alarm(fall):
        rows = random.choice(len(right), ALARM_LABELS, p=multipliers / multipliers.sum())
        spoilt = random.random(ALARM_LABELS) < fall / right.mean()
        hits, alarm = right[rows] & ~(spoilt & (np.arange(ALARM_LABELS) >= 500)), FallAlarm()
        raised = (alarm.update(*label) for label in zip(hits, multipliers[rows], strict=True))
        return next((count for count, fell in enumerate(raised, 1) if fell), np.inf)

    false = sum(first_alarm(0) < np.inf for _ in range(ALARM_RUNS))
    delays = [np.median([first_alarm(fall) - 500 for _ in range(31)]) for fall in (0.3, 0.2, 0.15)]
    return (
        f"A steady {right.mean():.0%} set off the alarm in {false} of {ALARM_RUNS} audits of "
        f"{ALARM_LABELS:,} labels. After 500 labels, falls of 30, 20 and 15 points took a median "
        "of {:.0f}, {:.0f} and {:.0f} more.".format(*delays)
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["alarm", *GROUPS], action="append")
    chosen = arguments.parse_args()
    for name in chosen.only or ["alarm", *GROUPS]:
        found = worth(chosen.data, *GROUPS[name]) if name in GROUPS else alarms(chosen.data)
        publish(f"trust-{name}", found, chosen.write)


if __name__ == "__main__":
    main()
