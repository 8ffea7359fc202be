"""Fifty kills of each of two daemons, and five restarts of their broker, then an audit."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.daemon_load import verdict
from benchmarks.protocol import parser, publish, shuffled, table
from tests.broker import Broker
from tests.runtime.chaos import chaos
from tests.runtime.daemons import Stream

KILLS, RESTARTS = 50, 5


def main():
    arguments = parser(__doc__).parse_args()
    rows = shuffled(arguments.data, "har70", seed=0)
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        stream = Stream(Path(folder), rows.x, rows.y, train=1000, evaluation=4000)
        results = asyncio.run(chaos(broker, stream, Path(folder), 1000, KILLS, RESTARTS))
    columns = [
        {name: f"{count:,}" for name, count in figures.items()}
        | {name: verdict(held) for name, held in checks.items()}
        for figures, checks in results.values()
    ]
    lines = [[name, *(column.get(name, "-") for column in columns)] for name in columns[-1]]
    header = [f"{KILLS} kills, {RESTARTS} broker restarts", *results]
    publish("chaos", table(header, lines), arguments.write)
    if not all(all(checks.values()) for _, checks in results.values()):
        raise SystemExit("a guarantee was broken")


if __name__ == "__main__":
    main()
