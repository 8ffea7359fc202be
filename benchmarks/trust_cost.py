"""Does `cost` lower the cost? A missed customer of `bank_marketing` costs ten needless calls."""

import numpy as np

from benchmarks.protocol import parser, publish, shuffled, table
from confacq_stream import Acquirer

HELD_OUT, STREAM, BUDGET, MISS = 10_000, 4000, 200, 10


def cost_of(predicted, truth):
    return np.mean((predicted != truth) * np.where(truth == 1, MISS, 1))


def costs(rows, start, seed):
    held, train, stream = rows[:HELD_OUT], rows[HELD_OUT:][:start], rows[-STREAM:]
    found = {}
    for name, cost in (("Without `--cost`", None), ("`--cost`", {1: MISS})):
        acquirer = Acquirer(train.x, train.y, budget=BUDGET, horizon=STREAM, seed=seed, cost=cost)
        acquirer.offer(stream.x, labels=stream.y)
        found[name] = cost_of(acquirer.model.predict(held.x), held.y)
        if cost is None:
            shifted = acquirer.model.predict_proba(held.x)[:, 1] > 1 / (1 + MISS)
            found["The same, with its threshold moved afterwards"] = cost_of(shifted, held.y)
    return found | {"Always no": cost_of(0, held.y), "Always yes": cost_of(1, held.y)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=10)
    chosen, columns = arguments.parse_args(), []
    for start in (1000, 100):
        seeds = range(chosen.seeds)
        runs = [costs(shuffled(chosen.data, "bank_marketing", s), start, s) for s in seeds]
        figures = np.array([list(run.values()) for run in runs])
        errors = figures.std(axis=0, ddof=1) / len(runs) ** 0.5
        columns.append(list(map("{:.3f} ± {:.3f}".format, figures.mean(axis=0), errors)))
    rows = zip(runs[0], *columns, strict=True)
    publish(
        "trust-cost", table(["Cost a row", "From 1,000 labels", "From 100"], rows), chosen.write
    )


if __name__ == "__main__":
    main()
