"""The daemon's memory and ledger over ten million samples, and its restart after them."""

import asyncio
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing

import psutil

from benchmarks.daemon_load import BUDGET, PARTITIONS, at_once, bench, encoded, produce
from benchmarks.protocol import parser, publish, table
from tests.kafka.daemons import Setup

STAGES, STAGE = 20, 500_000
IMPORTS = "import confacq_stream.kafka.daemon.startup"


def ledger_sizes(daemon):
    """In MB: the pages in use outside the journal, the journal's, and all the folder's files."""
    with closing(sqlite3.connect(daemon.state / "ledger.sqlite")) as ledger:
        query = (
            "SELECT sum(pgsize * (name != 'journal')), sum(pgsize * (name = 'journal')) FROM dbstat"
        )
        pages = ledger.execute(query).fetchone()
    return [size / 1e6 for size in (*pages, sum(f.stat().st_size for f in daemon.state.iterdir()))]


async def stream_through(daemon, process, size):
    """The same rows again and again under new ids. Each request is answered after its stage."""
    messages, answered, marks = encoded(daemon.stream, "float32")[:size], 0, []
    began = time.perf_counter()
    for stage in range(1, STAGES + 1):
        renamed = [(topic, b"%d-%s" % (stage, key), *rest) for topic, key, *rest in messages]
        await produce(daemon.brokers, daemon.topic("samples"), at_once(renamed))
        await daemon.reaches(seen=stage * size)
        ids = [purchase.id for purchase in daemon.purchases()]
        labels = [daemon.stream.label(id.split("-")[1]) | {"id": id} for id in ids[answered:]]
        await daemon.send("labels", labels)
        answered = len(ids)
        if stage % 10 == 0:
            await daemon.reaches(labelled=answered)
            memory = psutil.Process(process.pid).memory_info().rss / 1e6
            rate = stage * size / (time.perf_counter() - began)
            marks.append((stage * size, answered, rate, memory, *ledger_sizes(daemon)))
    return marks


async def main():
    arguments = parser(__doc__).parse_args()
    with bench(arguments.data) as (folder, brokers, stream):
        runs = []
        for size in STAGE // 10, STAGE:
            name = f"bench-{uuid.uuid4().hex[:8]}"
            settings = {"budget": BUDGET, "horizon": STAGES * size, "partitions": PARTITIONS}
            daemon = Setup(stream, brokers, name, folder / name, settings)
            with daemon.start() as process:
                await daemon.connects()
                runs.append(await stream_through(daemon, process, size))
        began = time.perf_counter()
        with daemon.start() as process:
            await process.logs("reading ")
            restart = time.perf_counter() - began
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
    imports = time.perf_counter() - began

    header = ["Samples", "Purchases", "A second", "Memory, MB"]
    header += ["Ledger, MB", "Journal, MB", "Folder, MB"]
    marks = runs[0] + runs[1]
    rows = [[*(f"{n:,.0f}" for n in mark[:4]), *(f"{n:.2f}" for n in mark[4:])] for mark in marks]
    first, last = runs[0][-1], runs[1][-1]
    growth = [1e6 * (last[place] - first[place]) / (last[0] - first[0]) for place in (3, 4)]
    text = (
        f"{table(header, rows)}\n\nBetween the ends of the two runs, memory differs by "
        f"{growth[0]:.2f} bytes for each extra sample, and the ledger by {growth[1]:z.2f}. After "
        f"`kill -9` it was reading again in {restart:.1f} s, of which imports take {imports:.1f} s."
    )
    publish("daemon-memory", text, arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
