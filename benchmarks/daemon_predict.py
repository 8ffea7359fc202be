"""The rate of `run --predict` under default settings, and its delay at half that rate."""

import asyncio
import logging
import os
import tempfile
import threading
import time
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.daemon import fresh_name, labelling, ready_producer
from benchmarks.daemon_load import PARTITIONS, at_once, bench, produce
from benchmarks.protocol import parser, publish, table
from confacq_stream._collector import rare_collections
from confacq_stream.books.settings import Settings
from confacq_stream.features import embedding
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.messages import sample_message
from confacq_stream.kafka.daemon.decider import Decider, message_columns
from confacq_stream.kafka.daemon.loop import run_sessions
from confacq_stream.kafka.daemon.metrics import Metrics
from confacq_stream.kafka.daemon.settings import DaemonSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.folder import State
from confacq_stream.store.given import Files
from tests import topics

NUMBERS, TEXTS, TRAIN = 40_000, 1000, 500
BUDGETS = {"numbers": 100, "text": 100}


class Load(NamedTuple):
    files: Files
    messages: list
    labels: list
    budget: int


def loads(data, folder, stream):
    rows = enumerate(stream.x[:NUMBERS].tolist())
    messages = [sample_message("", str(row), cells) for row, cells in rows]
    files = Files([stream.train], None, None, TableOptions())
    yield "numbers", Load(files, messages, stream.y.tolist(), BUDGETS["numbers"])
    rows = pl.read_parquet(data / "banking77.parquet", columns=["text", "label"])
    rows = rows.sample(TRAIN + TEXTS, shuffle=True, seed=0)
    rows[:TRAIN].write_csv(train := folder / "texts.csv")
    texts = enumerate(rows["text"][TRAIN:])
    messages = [sample_message("", str(row), {"text": text}) for row, text in texts]
    files = Files([train], None, None, TableOptions(embed=["text"]))
    yield "text", Load(files, messages, rows["label"][TRAIN:].to_list(), BUDGETS["text"])


async def run(folder, brokers, load, given, rate=None, **changes):
    """When each sample was sent and its prediction stored, the refits, and the CPU seconds.

    With no `rate` all the samples wait on the topic, and count as sent at the first fetch.
    """
    kafka, count = KafkaSettings(brokers=brokers, prefix=fresh_name()), len(load.messages)
    stamped = {"message.timestamp.type": "LogAppendTime"}
    await topics.create(brokers, kafka.topics.samples, PARTITIONS)
    for topic in kafka.topics.predictions, kafka.topics.requests, kafka.topics.labels:
        await topics.create(brokers, topic, **stamped)
    if rate:
        pipe = ready_producer(brokers, kafka.topics.samples, load.messages, rate)
    else:
        await produce(brokers, kafka.topics.samples, at_once(load.messages))
    settings = Settings(budget=load.budget, horizon=count, predict=True, **changes)
    fixed = {"command": "run"} | message_columns(TableOptions())
    with State(folder / kafka.prefix, given, settings, fixed) as state:
        stop, metrics, fetches = threading.Event(), Metrics(), []
        decider = Decider(state, kafka.topics)
        decode = decider.decode
        decider.decode = lambda *fetched: (
            fetches.append((time.time(), time.process_time())) or decode(*fetched)
        )
        task = asyncio.create_task(run_sessions(decider, kafka, DaemonSettings(), metrics, stop))
        labeller = asyncio.create_task(labelling(kafka, load.labels))
        while not (metrics.connected or task.done()):
            await asyncio.sleep(0.02)
        if rate:
            pipe.send("go")
        while state.engine.seen < count and not task.done():
            await asyncio.sleep(0.02)
        refits = state.engine.refits.count
        # A stop waits only a few seconds for the last batch, and leaves the rest to a restart.
        while state.ledger.status()["seen"] < count and not task.done():
            await asyncio.sleep(0.1)
        stop.set()
        await task
        began, cpu = fetches[0][0], time.process_time() - fetches[0][1]
        labeller.cancel()
    stored = np.full(count, np.inf)
    for record in reversed(await topics.read(brokers, kafka.topics.predictions)):
        stored[int(record.key)] = record.timestamp / 1000
    assert np.isfinite(stored).all()
    return pipe.recv() if rate else np.full(count, began), stored, refits, cpu


async def measure(folder, brokers, name, load):
    # A cache of vectors would spare every run but the first its embedding.
    async def afresh(*arguments, **changes):
        with tempfile.TemporaryDirectory() as os.environ["CONFACQ_VECTOR_CACHE"]:
            embedding.load.cache_clear()
            if given.space.embedder:
                given.space.embedder.embed(["loads the model"])
            return await run(folder, brokers, load, given, *arguments, **changes)

    given = load.files.given(Settings(budget=1, horizon=1), None, False)
    sent, stored, _, cpu = await afresh()
    rate = len(sent) / (stored.max() - sent.min())
    for how, changes in {"default": {}, "`--refit-every 0`": {"refit_every": 0}}.items():
        sent, stored, refits, _ = await afresh(rate / 2, **changes)
        delays = np.percentile(1000 * (stored - sent), [50, 99, 100])
        top = ["", ""] if changes else [f"{rate:,.0f}", f"{len(sent) / cpu:,.0f}"]
        figures = (f"{figure:,.0f}" for figure in (len(sent) / np.ptp(sent), refits, *delays))
        yield [name, how, *top, *figures]


async def main():
    options = parser(__doc__)
    options.add_argument("--only", choices=list(BUDGETS))
    arguments, rows = options.parse_args(), []
    logging.disable(logging.WARNING)
    with bench(arguments.data) as (folder, brokers, stream), rare_collections():
        for name, load in loads(arguments.data, folder, stream):
            if arguments.only in (None, name):
                async for row in measure(folder, brokers, name, load):
                    print(*row, sep="  ", flush=True)
                    rows.append(row)
    header = ["Samples", "Settings", "Top rate", "A CPU-second", "Sent at", "Refits"]
    header += ["Median, ms", "99th percentile, ms", "Longest, ms"]
    publish("daemon-predict", table(header, rows), arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
