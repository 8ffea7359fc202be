"""What each way of buying adds to a model, in points over random buying with the same budget."""

import joblib
import numpy as np

from benchmarks import accuracy_peers, protocol, trials
from benchmarks.accuracy_peers import POOL, STREAM
from benchmarks.accuracy_protocol import MODELS, RARE, Case

SEEDS = range(10)
SETS = ("har70", "letter", "pendigits", "mnist", "banking77", "sms_spam")
LONG = ("har70", "letter", "mnist")
RANDOM_DRAWS = 2
TOO_SLOW = {("Badge", "banking77")}  # its embedding there has 29,568 columns
ACCURACY, MARGIN = "`--objective accuracy`", "`--policy margin`"
EXACT, LATE, WORKERS = "with `--scorer exact`", "with labels 1,000 samples late", "behind workers"
OURS = {
    ACCURACY: lambda case: case.streamed(objective="accuracy"),
    EXACT: lambda case: case.streamed(objective="accuracy", scorer="exact"),
    LATE: lambda case: case.streamed(objective="accuracy", label_delay=1000),
    WORKERS: lambda case: case.behind_workers(objective="accuracy"),
    MARGIN: lambda case: case.streamed(policy="margin"),
    "`--objective confidence`": lambda case: case.streamed(objective="confidence"),
}
_EVERYONE = [name for name in OURS if name != WORKERS]

# For each table: its sets, the rows to start from, the rate, the buyers, and random's multiples.
TABLES = {
    "100": (SETS, 100, None, [*_EVERYONE, *STREAM, *POOL], (2, 2.5, 3, 5)),
    "1000": (SETS[:5], 1000, None, [ACCURACY, MARGIN], (3, 5)),
    "none": (SETS[1:5], 0, None, [ACCURACY, MARGIN], (1.7, 2, 3)),
    "rare": (RARE, 500, None, [ACCURACY, MARGIN], (3,)),
    "rare-seldom": (RARE, 500, 0.002, [ACCURACY, EXACT, MARGIN], (3,)),
    "seldom": (LONG, 100, 0.002, [ACCURACY, EXACT, WORKERS], (3,)),
}


def _by_peer(name, case):
    return accuracy_peers.bought_by(name, case)


def _judged(case, rows):
    return case.judged(rows)


class Leads:
    """The cache keeps the peers' purchases, and the judging of any list of them."""

    def __init__(self, cache):
        cached = joblib.Memory(cache, verbose=0).cache
        self._by_peer, self._judged = cached(_by_peer), cached(_judged)

    def of(self, case, buyers, multiples):
        base = self.random(case, 1)
        leads = {name: self.bought(case, name) - base for name in buyers}
        return leads | {
            f"random, {n:g} times the labels": self.random(case, n) - base for n in multiples
        }

    def bought(self, case, name):
        if (name, case.name) in TOO_SLOW:
            return np.nan
        return self._judged(case, OURS[name](case) if name in OURS else self._by_peer(name, case))

    def random(self, case, times):
        return np.mean([self._judged(case, case.random(times, n)) for n in range(RANDOM_DRAWS)])


def with_error(by_seed):
    return f"{np.mean(by_seed):.2f} ± {np.std(by_seed, ddof=1) / len(by_seed) ** 0.5:.2f}"


def table(leads, folder, sets, start, rate, buyers, multiples):
    found = {}
    for name in sets:
        for seed in SEEDS:
            for model in MODELS:
                case = Case(str(folder), name, model, seed, start, rate)
                for buyer, lead in leads.of(case, buyers, multiples).items():
                    found.setdefault(buyer, []).append(lead)
    rows = []
    for buyer, flat in found.items():
        by_set = np.reshape(flat, (len(sets), len(SEEDS), len(MODELS))).mean(axis=2)
        means = (f"{mean:.1f}" for mean in by_set.mean(axis=1))
        cells = [f"**{with_error(by_set.mean(axis=0))}**", *means]
        rows.append([buyer, *("" if "nan" in cell else cell for cell in cells)])
    return protocol.table(["Buying", "Mean", *sets], rows)


def main():
    parser = trials.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    leads = Leads(arguments.cache)
    for name in arguments.only:
        text = table(leads, arguments.data, *TABLES[name])
        protocol.publish(f"accuracy-{name}", text, arguments.write)


if __name__ == "__main__":
    main()
