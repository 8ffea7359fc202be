"""A hundred races of two deciders, with one prefix and two states."""

import argparse
import asyncio
import os
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

from benchmarks.protocol import publish, table
from tests.broker import Broker
from tests.kafka.daemons import Stream
from tests.kafka.races import BUDGET, Race

RACES = {
    Race.started_together: 50,
    Race.paused_at_work: 30,
    Race.paused_in_the_producer: 10,
    Race.in_a_slow_refit: 10,
}
AT_ONCE = 5


async def race_all(brokers, folder):
    stream, room, name = Stream.digits(folder), asyncio.Semaphore(AT_ONCE), uuid.uuid4().hex[:8]

    async def race(seed, way):
        async with room:
            return way, *await Race(stream, brokers, f"race-{name}-{seed}", folder, seed).run(way)

    ways = [way for way, count in RACES.items() for _ in range(count)]
    return await asyncio.gather(*(race(seed, way) for seed, way in enumerate(ways)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the figures in the docs")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        brokers = os.environ.get("TEST_BROKERS") or stack.enter_context(Broker()).address
        results = asyncio.run(race_all(brokers, folder))
    rows = []
    for way, count in RACES.items():
        figures, checks = zip(*(rest for each, *rest in results if each is way), strict=True)
        rows.append(
            [
                way.__name__.replace("_", " "),
                count,
                max(each["ids"] for each in figures),
                sum(each["requests"] - each["ids"] for each in figures),
                sum(each["late"] for each in figures),
                sum(not all(each.values()) for each in checks),
            ]
        )
    header = ["Race", "Runs", f"Most ids, of {BUDGET}", "Repeats", "Sent by the loser", "Failed"]
    publish("races", table(header, rows), arguments.write)
    if any(row[-1] for row in rows):
        raise SystemExit("a guarantee was broken")


if __name__ == "__main__":
    main()
