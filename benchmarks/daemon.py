"""The daemon's rate beside a loop that only decodes, and its delay at half that rate."""

import asyncio
import json
import logging
import multiprocessing
import threading
import time
import uuid
from statistics import median

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.daemon_load import BUDGET, PARTITIONS, at_once, bench, encoded, produce
from benchmarks.protocol import CONFIDENCE, parser, publish, table
from confacq_stream._collector import rare_collections
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.daemon.decider import Decider, message_columns
from confacq_stream.kafka.daemon.loop import run_sessions
from confacq_stream.kafka.daemon.metrics import Metrics
from confacq_stream.kafka.daemon.settings import DaemonSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.folder import State
from confacq_stream.store.given import read_given
from tests import topics

REPEATS = 3
TICK = 0.005  # seconds between the paced producer's batches


class Timings(Metrics):
    """`first_fetch` is when the first records had come, as for a bare loop."""

    first_fetch = None


def fresh_name():
    return f"bench-{uuid.uuid4().hex[:8]}"


async def bare(brokers, topic, count, decode):
    """Samples a second, from the first fetch's return."""
    began, done = None, 0
    options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    async with AIOKafkaConsumer(topic, bootstrap_servers=brokers, **options) as consumer:
        while done < count:
            for records in (await consumer.getmany(timeout_ms=100)).values():
                began = began or time.perf_counter()
                decode(records)
                done += len(records)
        return count / (time.perf_counter() - began)


def plain_decode(records):
    """As anyone would write it, with no checks."""
    if records[0].headers:
        ids = [record.key.decode() for record in records]
        return ids, np.array([np.frombuffer(record.value, "<f4") for record in records])
    samples = [json.loads(record.value) for record in records]
    rows = [sample["features"] for sample in samples]
    rows = [list(row.values()) for row in rows] if isinstance(rows[0], dict) else rows
    return [sample["id"] for sample in samples], np.array(rows, np.float32)


async def labelling(kafka, labels):
    """Answers each request at once."""
    options = {"bootstrap_servers": kafka.brokers}
    reader = AIOKafkaConsumer(kafka.topics.requests, auto_offset_reset="earliest", **options)
    async with reader, AIOKafkaProducer(**options) as writer:
        async for request in reader:
            answer = {"id": request.key.decode(), "label": labels[int(request.key)]}
            await writer.send(kafka.topics.labels, json.dumps(answer).encode(), request.key)


async def daemon(
    folder, given, kafka, count, metrics, on_connect=lambda: None, form=None, labels=None
):
    """Samples a second, from the first fetch's return until the engine has seen them all.

    With `labels` the settings are the defaults, and each request is answered at once.
    """
    frozen = {"refit_every": 0, **CONFIDENCE} if labels is None else {}
    settings = Settings(budget=BUDGET, horizon=count, **frozen)
    fixed = {"command": "run"} | message_columns(TableOptions())
    with State(folder / kafka.prefix, given, settings, fixed) as state:
        stop = threading.Event()
        decider = Decider(state, kafka.topics, form=form)
        decode = decider.decode

        def timed_decode(*fetched):
            metrics.first_fetch = metrics.first_fetch or time.perf_counter()
            return decode(*fetched)

        decider.decode = timed_decode
        task = asyncio.create_task(run_sessions(decider, kafka, DaemonSettings(), metrics, stop))
        while not (metrics.connected or task.done()):
            await asyncio.sleep(0.02)
        labeller = labels and asyncio.create_task(labelling(kafka, labels))
        on_connect()
        while state.engine.seen < count and not task.done():
            await asyncio.sleep(0.02)
        seconds = time.perf_counter() - metrics.first_fetch
        stop.set()
        await task
        if labeller:
            labeller.cancel()
        assert state.engine.status()["spent"] >= 0.95 * BUDGET
    return count / seconds


async def rates(folder, brokers, given, messages, labels=None):
    topic, count = fresh_name(), len(messages)
    await topics.create(brokers, topic, PARTITIONS)
    await produce(brokers, topic, at_once(messages))
    messages.clear()
    runs = []
    for _ in range(REPEATS):
        kafka = KafkaSettings(brokers=brokers, prefix=fresh_name(), samples_topic=topic)
        plain = await bare(brokers, topic, count, plain_decode)
        runs.append((plain, await daemon(folder, given, kafka, count, Timings(), labels=labels)))
    return [median(side) for side in zip(*runs, strict=True)]


def paced_producer(brokers, topic, messages, rate, pipe):
    """Sends back when each sample was handed to the producer."""
    size = max(1, int(rate * TICK))
    sent = np.empty(len(messages))

    async def ticks():
        began = time.time()
        for start in range(0, len(messages), size):
            await asyncio.sleep(began + start / rate - time.time())
            sent[start : start + size] = time.time()
            yield messages[start : start + size]

    pipe.send("ready")
    pipe.recv()
    asyncio.run(produce(brokers, topic, ticks()))
    pipe.send(sent)


def ready_producer(brokers, topic, messages, rate):
    """A pipe to another process, which starts to send when it is told to."""
    ours, theirs = multiprocessing.Pipe()
    arguments = (brokers, topic, messages, rate, theirs)
    multiprocessing.get_context("spawn").Process(target=paced_producer, args=arguments).start()
    ours.recv()
    return ours


async def delays(folder, brokers, given, stream, rate, labels=None):
    """The rate that was reached, and the median, 99th percentile and longest delay in ms."""
    kafka = KafkaSettings(brokers=brokers, prefix=fresh_name())
    await topics.create(brokers, kafka.topics.samples, PARTITIONS)
    stamped = {"message.timestamp.type": "LogAppendTime"}
    await topics.create(brokers, kafka.topics.requests, **stamped)
    ours = ready_producer(brokers, kafka.topics.samples, encoded(stream, "list"), rate)
    count, go = len(stream.y), lambda: ours.send("go")
    await daemon(folder, given, kafka, count, Timings(), go, labels=labels)
    sent = ours.recv()
    requests = await topics.read(brokers, kafka.topics.requests)
    arrived = sent[[int(request.key) for request in requests]]
    stored = np.array([request.timestamp for request in requests]) / 1000
    return len(sent) / np.ptp(sent), *np.percentile(1000 * (stored - arrived), [50, 99, 100])


async def main():
    arguments = parser(__doc__).parse_args()
    logging.disable(logging.WARNING)
    with bench(arguments.data) as (folder, brokers, stream), rare_collections():
        cases = {
            "default": (None, stream.y.tolist(), ["list"]),
            "frozen": (stream.evaluation, None, ["list", "named", "float32"]),
        }
        top_rates, paced_runs = [], []
        for name, (evaluation, labels, forms) in cases.items():
            scale = "standard" if labels else "none"
            given, top = read_given(stream.train, evaluation, TableOptions(), scale), {}
            for form in forms:
                plain, top[form] = await rates(
                    folder, brokers, given, encoded(stream, form), labels
                )
                share = f"{top[form] / plain:.0%}"
                top_rates.append([name, form, f"{top[form]:,.0f}", f"{plain:,.0f}", share])
            paced = (folder, brokers, given, stream, top["list"] / 2, labels)
            runs = [await delays(*paced) for _ in range(REPEATS)]
            paced_runs.append([name, *(f"{figure:,.0f}" for figure in np.median(runs, axis=0))])
    header = ["Settings", "Messages", "Daemon", "Plain loop", "Share"]
    publish("daemon-rate", table(header, top_rates), arguments.write)
    header = ["Settings", "Samples a second", "Median, ms", "99th percentile, ms", "Longest, ms"]
    publish("daemon-delay", table(header, paced_runs), arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
