"""Are planted changes in 1 to 3 of 30 columns named and dated, and steady streams left alone?"""

import numpy as np

from benchmarks.protocol import load, parser, publish, table
from confacq_stream import Acquirer

SETS = ("bank_marketing", "covertype", "insects", "gas")  # each is shuffled, so that it is steady
COLUMNS, TRAIN, STREAM, BUDGET = 30, 500, 6000, 60
CHANGES = {
    "Moved by one standard deviation": lambda cells, _: cells + cells.std(),
    "Moved by half of one": lambda cells, _: cells + cells.std() / 2,
    "Spread doubled": lambda cells, _: 2 * cells - np.median(cells),
    "In other units (× 100)": lambda cells, _: 100 * cells,
    "Stuck at the mean": lambda cells, _: np.full(len(cells), cells.mean()),
    "Empty in a fifth of the rows": lambda c, random: np.where(
        random.random(len(c)) < 0.2, np.nan, c
    ),
}


def run(rows, change, seed):
    """Whether just the planted columns were named, and whether they were dated to within 5%."""
    random = np.random.default_rng(seed)
    rows = rows[random.permutation(len(rows))[: TRAIN + STREAM]]
    # In a column that is nearly always 0, most of these changes would alter next to no cell.
    varied = [at for at, cells in enumerate(rows.x.T) if np.mean(cells != np.median(cells)) > 0.1]
    planted = random.choice(varied, 1 + seed % 3, replace=False)
    others = random.permutation(np.delete(np.arange(rows.x.shape[1]), planted))
    x, first = rows.x[:, [*planted, *others][:COLUMNS]], int(random.uniform(0.2, 0.8) * STREAM)
    for at in range(len(planted)) if change else ():
        x[TRAIN + first :, at] = change(x[TRAIN + first :, at], random)
    # The columns are surveyed alike under any model, so a quick one stands in for the default.
    settings = {"budget": BUDGET, "horizon": STREAM, "model": "naive-bayes", "seed": seed}
    acquirer = Acquirer(x[:TRAIN], rows.y[:TRAIN], **settings)
    acquirer.offer(x[TRAIN:], labels=rows.y[TRAIN:])
    status = acquirer.status()
    expected = {f"x{at}" for at in range(len(planted))} if change else set()
    sample = (status["what_changed"] or {}).get("sample", -STREAM)
    return set(status["changed_columns"]) == expected, abs(sample - first) <= 0.05 * STREAM


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=36, help="of each kind of change")
    chosen, rows, every = arguments.parse_args(), [], []
    data = [load(chosen.data, name) for name in SETS]

    def runs(change, seeds):
        return [run(data[seed % len(data)], change, seed) for seed in seeds]

    for number, (name, change) in enumerate(CHANGES.items()):
        every += (own := runs(change, range(number * chosen.runs, (number + 1) * chosen.runs)))
        rows.append([name, *map("{:.0%}".format, np.mean(own, axis=0))])
    rows.append(["All", *map("{:.0%}".format, np.mean(every, axis=0))])
    steady = runs(None, range(10**6, 10**6 + 4 * chosen.runs))
    said = (
        f"A column was named in {sum(not each[0] for each in steady)} of {len(steady)} steady runs."
    )
    found = table(["Change", "Named exactly", "Dated to within 5%"], rows)
    publish("trust-changes", f"{found}\n\n{said}", chosen.write)


if __name__ == "__main__":
    main()
