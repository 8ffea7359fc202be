"""Kills of three daemons and restarts of Kafka, with changes and restored backups; an audit."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.protocol import parser, publish, shuffled, table
from tests.broker import Broker, Cluster
from tests.kafka.chaos import chaos
from tests.kafka.daemons import Stream


def main():
    options = parser(__doc__)
    options.add_argument("--cluster", action="store_true", help="kill leaders of three brokers")
    options.add_argument("--kills", type=int, default=60, help="of each daemon")
    options.add_argument("--restarts", type=int, default=6, help="of a broker")
    arguments = options.parse_args()
    kills, restarts = arguments.kills, arguments.restarts
    rows = shuffled(arguments.data, "har70", seed=0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster() if arguments.cluster else Broker() as up,
    ):
        stream = Stream(Path(folder), rows.x, rows.y, train=1000, evaluation=4000)
        results = asyncio.run(chaos(up, stream, Path(folder), 1000, kills, restarts))
    columns = [
        {name: f"{count:,}" for name, count in figures.items()}
        | {name: "yes" if held else "NO" for name, held in checks.items()}
        for figures, checks in results.values()
    ]
    names = dict.fromkeys(
        name for part in (0, 1) for each in results.values() for name in each[part]
    )
    lines = [[name, *(column.get(name, "-") for column in columns)] for name in names]
    outages = "leaders killed" if arguments.cluster else "broker restarts"
    header = [f"{kills * len(results)} kills, {restarts} {outages}", *results]
    publish("chaos", table(header, lines), arguments.write)
    if not all(all(checks.values()) for _, checks in results.values()):
        raise SystemExit("a guarantee was broken")


if __name__ == "__main__":
    main()
