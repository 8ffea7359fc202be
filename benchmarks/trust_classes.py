"""Do an audit's intervals for precision and recall hold, and how do other ways compare?"""

import json
import subprocess
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from benchmarks import trust_protocol as trust
from benchmarks.protocol import parser, publish, table
from confacq_stream.bias.estimates import wilson
from confacq_stream.pool.scoring import Scorer

TRAIN, ROWS, LABELS = 1000, 8000, 400
MEASURES = ("precision", "recall")


def audits(folder, name, seed, runs, changed):
    """One model and stream, with the figures by class from each of several audits of it."""
    rows, random = trust.shuffled(folder, name, seed), np.random.default_rng(seed)
    train, stream, reference = rows[:TRAIN], rows[TRAIN:][:ROWS], rows[-LABELS:]
    stream = trust.with_changed_labels(stream, random) if changed else stream
    start = trust.start(train, "auto", seed)
    model, folds = start[0], Scorer(*start, seed).folds
    predicted, truth = trust.predicted(model, stream), stream.y.astype(str)
    found = defaultdict(list)
    # Every audit has this model and these folds, which is what costs.
    with (
        mock.patch.object(trust, "start", return_value=start),
        mock.patch("confacq_stream.estimates.evidence.fair_cases", return_value=folds),
    ):
        for own in random.integers(2**31, size=runs).tolist():
            engine = trust.engine_of(
                train, "auto", own, objective="audit", budget=LABELS, horizon=ROWS
            )
            trust.offer(engine, stream)
            found["audit"].append(trust.estimates(engine)["classes"])
            drawn = random.permutation(ROWS)[:LABELS]
            found["uniform"].append(_counted(predicted[drawn], truth[drawn]))
    for_nannyml = {
        "classes": np.array(model.classes),
        "reference": model.probabilities(reference.x),
        "labels": reference.y.astype(str),
        "stream": model.probabilities(stream.x),
    }
    return trust.by_class(predicted, truth), found, for_nannyml


def _counted(predicted, truth):
    def share(hits):
        return wilson(hits.mean(), len(hits)) if len(hits) else None

    hits = predicted == truth
    return {
        name: {"precision": share(hits[predicted == name]), "recall": share(hits[truth == name])}
        for name in {*predicted, *truth}
    }


def by_nannyml(python, cases):
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.npz") for number in range(len(cases))]
        for path, arrays in zip(paths, cases, strict=True):
            np.savez(path, **arrays)
        script = Path(__file__).with_name("trust_nannyml.py")
        return json.loads(subprocess.check_output([python, script, *paths]))


def _cell(pairs):
    """No figure counts as the interval from 0 to 1, and as a guess of a half."""
    pairs = [(found or {"estimate": 0.5, "low": 0, "high": 1}, truth) for found, truth in pairs]
    error = f"{np.mean([100 * abs(found['estimate'] - truth) for found, truth in pairs]):.1f}"
    if not all("low" in found for found, _ in pairs):
        return error
    covered = np.mean([trust.covers(*pair) for pair in pairs])
    return f"{covered:.0%}, {np.mean([trust.width(found) for found, _ in pairs]):.0f}, {error}"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=4)
    arguments.add_argument("--runs", type=int, default=5)
    arguments.add_argument("--only", choices=trust.BY_CLASS, action="append")
    arguments.add_argument("--nannyml", metavar="PYTHON", help="an interpreter that has NannyML")
    chosen, pairs = arguments.parse_args(), defaultdict(lambda: defaultdict(list))
    cases = [*product(chosen.only or trust.BY_CLASS, [False], range(chosen.seeds))]
    cases += product(["htru2"], [True], range(chosen.seeds))
    results = [audits(chosen.data, n, seed, chosen.runs, changed) for n, changed, seed in cases]
    if chosen.nannyml:
        theirs = by_nannyml(chosen.nannyml, [result[2] for result in results])
        for (_, found, _), own in zip(results, theirs, strict=True):
            found["nannyml"] = [{n: {m: {"estimate": own[n][m]} for m in own[n]} for n in own}]
    for (name, changed, _), (truths, found, _) in zip(cases, results, strict=True):
        for (label, measure), (truth, is_rare) in truths.items():
            if is_rare or name not in trust.RARE:
                title = f"`{name}`{', a tenth changed' * changed}"
                for way, runs in found.items():
                    own = [(run.get(label, {}).get(measure), truth) for run in runs]
                    pairs[title, measure][way] += own
    rows = [[*key, *map(_cell, ways.values())] for key, ways in pairs.items()]
    header = ["Data", "", "An audit", "Uniform labels", "NannyML"][: len(rows[0])]
    publish("trust-classes", table(header, rows), chosen.write)


if __name__ == "__main__":
    main()
