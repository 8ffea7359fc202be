"""What do 30 columns of noise cost, and does weighing the columns cost anything on clean data?

python -m benchmarks.noise DATA [--seeds N] [--write]
"""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from benchmarks import protocol
from benchmarks.accuracy_protocol import Case
from confacq_stream import Acquirer
from confacq_stream.features.metric import Metric

SETS = ("pendigits", "letter", "har70", "htru2", "covertype")
NOISE = 30
ARMS = {
    "Clean": (0, True),
    "Clean, with plain distance": (0, False),
    "Noisy": (NOISE, True),
    "Noisy, with plain distance": (NOISE, False),
}


def accuracy(split, seed, noise, weighed, **settings):
    """Of the model that a run ends with, on the held-out rows."""
    rng = np.random.default_rng([seed, 1])
    train, pool, held_out = (
        np.hstack([rows.x, rng.normal(size=(len(rows), noise))])
        for rows in (split.train, split.pool, split.held_out)
    )
    # No setting turns the learnt metric off, as there is no reason for a user to.
    with nullcontext() if weighed else patch.object(Metric, "learn", return_value=False):
        settings |= {"budget": split.budget, "horizon": len(pool), "seed": seed}
        acquirer = Acquirer(train, split.train.y, **settings)
        acquirer.offer(pool, labels=split.pool.y)
    return 100 * np.mean(acquirer.model.predict(held_out) == split.held_out.y)


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    found = np.empty((len(ARMS), len(SETS), arguments.seeds))
    for place, name in enumerate(SETS):
        for seed in range(arguments.seeds):
            split = Case(str(arguments.data), name, "", seed, 100).split
            found[:, place, seed] = [accuracy(split, seed, *arm) for arm in ARMS.values()]
    lines = []
    for name, runs in zip(ARMS, found, strict=True):
        loss = (runs - found[0]).mean(axis=0)
        error = loss.std(ddof=1) / np.sqrt(len(loss))
        beside = f"{loss.mean():+.2f} ± {error:.2f}" if loss.any() else ""
        lines.append((name, *(f"{mean:.1f}" for mean in runs.mean(axis=1)), beside))
    header = "Columns", *(f"`{name}`" for name in SETS), "Beside clean"
    protocol.publish("noise", protocol.table(header, lines), arguments.write)


if __name__ == "__main__":
    main()
