"""Does a purchase cost as much in the third year as in the first month?

    python -m benchmarks.longevity DATA [--write]

One state buys 100 labels a day for 1,000 simulated days, at default settings and with a commit
each day. Costs are processor time, so other work on the machine moves them little.

`--leap` lives only the `--compared` days and then the last month, in a new state that is given
as many training rows as would have been bought.
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import protocol
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.records.block import Samples
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint, Given

DAY, MONTH = 86_400, 30
TRAIN_ROWS, HELD_OUT_ROWS, ROWS_A_DAY, LABELS_A_DAY = 1000, 10_000, 800, 100
_FILLING_DAYS = 10  # until a new state's window is full


def live(rows, days, judged_days=0, train_rows=TRAIN_ROWS, **settings):
    """Each day's seconds and purchases, the accuracy on the first days, and the last status."""
    held_out, rows = rows[:HELD_OUT_ROWS], rows[HELD_OUT_ROWS:]
    train, stream = rows[:train_rows], rows[train_rows:]
    given = Given(FeatureSpace.fit(train.x), train.x, train.y.astype(str).tolist())
    chosen = Settings(budget=LABELS_A_DAY, per=DAY, **settings)
    seconds, bought, accuracies = np.zeros(days), np.zeros(days), []
    with TemporaryDirectory() as folder:
        with State(Path(folder), given, chosen, {"command": "replay"}) as state:
            classifier = state.engine.classifier
            for day in range(days):
                numbers = np.arange(day * ROWS_A_DAY, (day + 1) * ROWS_A_DAY)
                today, times = stream[numbers], (20_000 + numbers / ROWS_A_DAY) * DAY
                samples = Samples(today.x, numbers.astype(str).tolist(), times)
                began = time.process_time()
                bought[day] = len(state.engine.offer(samples, today.y.astype(str).item))
                state.commit(Checkpoint())
                seconds[day] = time.process_time() - began
                if (day + 1) % MONTH == 0:
                    each = cost(seconds, bought, day + 1 - MONTH)
                    print(f"day {day + 1}: {each:.1f} ms a purchase", file=sys.stderr, flush=True)
                if day < judged_days:
                    predicted = np.array(classifier.classes)[classifier.predict(held_out.x)]
                    accuracies.append(np.mean(predicted == held_out.y.astype(str)))
            status = state.engine.status()
        status["megabytes"] = Path(folder, "ledger.sqlite").stat().st_size / 1e6
    return seconds, bought, np.array(accuracies), status


def cost(seconds, bought, start):
    """Milliseconds a purchase, in the month from this day."""
    return 1000 * seconds[start : start + MONTH].sum() / bought[start : start + MONTH].sum()


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--compared", type=int, default=120, help="days against refits every 25")
    parser.add_argument("--leap", action="store_true", help="skip the days between")
    arguments = parser.parse_args()
    rows, days = protocol.shuffled(arguments.data, "hapt", 0), arguments.days
    live(rows, 3)  # compiles the kernels, which would flatter every later month
    lived = arguments.compared if arguments.leap else days
    seconds, bought, accuracies, status = live(rows, lived, arguments.compared)
    starts = {*(start for start in (0, 90, 335, 700) if start + MONTH < lived), lived - MONTH}
    costs = {
        f"{start + 1} to {start + MONTH:,}": cost(seconds, bought, start)
        for start in sorted(starts)
    }
    if arguments.leap:
        grown = TRAIN_ROWS + LABELS_A_DAY * (days - MONTH - _FILLING_DAYS)
        late = live(rows, _FILLING_DAYS + MONTH, train_rows=grown)
        name = f"{days - MONTH + 1} to {days:,}, by a leap to {grown:,} given rows"
        costs[name] = cost(*late[:2], _FILLING_DAYS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    first = next(iter(costs.values()))
    header = "Days", "Processor time a purchase", "Against the first month"
    cells = [(name, f"{each:.1f} ms", f"{each / first:.2f}") for name, each in costs.items()]
    totals = (
        f"Memory peaked at {peak / 1e6:,.0f} MB. After {lived:,} days the model had been refitted "
        f"{status['refits']:,} times, and the ledger held {status['megabytes']:,.0f} MB."
    )
    protocol.publish("longevity", f"{protocol.table(header, cells)}\n\n{totals}", arguments.write)
    if arguments.compared:
        often = live(rows, arguments.compared, arguments.compared, refit_every=25)[2]
        text = (
            f"Over days {MONTH + 1} to {arguments.compared}, mean held-out accuracy was "
            f"{accuracies[MONTH:].mean():.2%}, against {often[MONTH:].mean():.2%} with "
            "`--refit-every 25`."
        )
        protocol.publish("longevity-accuracy", text, arguments.write)


if __name__ == "__main__":
    main()
