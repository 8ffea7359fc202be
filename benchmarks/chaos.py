"""Kills of two daemons and restarts of Kafka, with changes and restored backups; then an audit."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.protocol import parser, publish, shuffled, table
from tests.broker import Broker, Cluster
from tests.kafka.chaos import CHANGED, FROZEN, chaos
from tests.kafka.daemons import Stream

KILLS, RESTARTS = 200, 20


def main():
    options = parser(__doc__)
    options.add_argument("--cluster", action="store_true", help="kill leaders of three brokers")
    arguments = options.parse_args()
    rows = shuffled(arguments.data, "har70", seed=0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster() if arguments.cluster else Broker() as up,
    ):
        stream = Stream(Path(folder), rows.x, rows.y, train=1000, evaluation=4000)
        results = asyncio.run(chaos(up, stream, Path(folder), 1000, KILLS // 2, RESTARTS))
    columns = [
        {name: f"{count:,}" for name, count in figures.items()}
        | {name: "yes" if held else "NO" for name, held in checks.items()}
        for figures, checks in results.values()
    ]
    names = [*results[CHANGED][0], *results[FROZEN][1]]
    lines = [[name, *(column.get(name, "-") for column in columns)] for name in names]
    outages = "leaders killed" if arguments.cluster else "broker restarts"
    header = [f"{KILLS} kills, {RESTARTS} {outages}", *results]
    publish("chaos", table(header, lines), arguments.write)
    if not all(all(checks.values()) for _, checks in results.values()):
        raise SystemExit("a guarantee was broken")


if __name__ == "__main__":
    main()
