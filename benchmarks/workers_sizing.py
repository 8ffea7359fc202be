"""The CPU time of each stage behind workers, and a plan that is calculated from it."""

import asyncio
import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.daemon import fresh_name
from benchmarks.daemon_load import PARTITIONS, at_once, bench, encoded, produce
from benchmarks.protocol import CONFIDENCE, parser, publish, shuffled, table
from benchmarks.workers import other_threads_seconds
from confacq_stream._collector import rare_collections
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.workers import CandidateBatch, ForwardedRow
from confacq_stream.kafka.connections import consumer
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.kafka.worker import FETCH_BYTES, FETCH_WAIT_MS
from confacq_stream.store.given import read_given, start_books
from confacq_stream.stream.engine import Engine
from tests import topics
from tests.kafka.daemons import Setup, Stream

BATCH = 5000  # samples
ROWS_PER_PURCHASE = 30
MOST_ROWS = 150  # of mnist fit in one message
RECORD_OVERHEAD = 10  # bytes of lengths, offset and time in Kafka's record format

PLAN_RATE = 10_000_000
PLAN_PURCHASES_A_DAY = 10_000
PLAN_LOAD = 0.7  # of a worker's core


class WorkerCosts(NamedTuple):
    """Seconds a sample, and its bytes on the topic."""

    fetch: float
    decode: float
    screen: float
    size: float

    @property
    def total(self):
        return self.fetch + self.decode + self.screen


async def worker_costs(brokers, space, screen, messages):
    topic, decoder = fresh_name(), SampleDecoder(space)
    size = np.mean([len(b"".join([*m[1:3], *(n.encode() + v for n, v in m[3])])) for m in messages])
    await topics.create(brokers, topic, PARTITIONS)
    await produce(brokers, topic, at_once(messages, int(2**17 / size)))
    seconds, done = np.zeros(3), 0
    kafka = KafkaSettings(brokers=brokers, prefix=topic)
    async with consumer(kafka, auto_offset_reset="earliest") as reader:
        reader.subscribe([topic])
        last = time.process_time()
        while done < len(messages):
            for records in (await reader.getmany(timeout_ms=100)).values():
                marks = [last, time.process_time()]
                values = decoder.decode(records).samples.values
                marks.append(time.process_time())
                screen.forward(space.points(values), np.array([r.offset for r in records]), 0)
                last = time.process_time()
                seconds += np.diff([*marks, last])
                done += len(records)
    return WorkerCosts(*seconds / done, size + RECORD_OVERHEAD)


async def costs_by_form(brokers, stream, forms):
    given = read_given(stream.train, stream.evaluation, TableOptions(), "none")
    screen = start_books(Engine, given, Settings(budget=1, horizon=10**6, **CONFIDENCE)).screen()
    screen = replace(screen, cutoff=math.inf)
    screen.forward(given.space.points(stream.x[:9]), np.arange(9), 0)  # loads the kernels
    return {
        form: await worker_costs(brokers, given.space, screen, encoded(stream, form))
        for form in forms
    }


async def decider_seconds(folder, brokers, stream, batches, rows_each, budget, **settings):
    """The real decider's CPU time on batches that each forward so many rows, at random."""
    settings |= {"budget": budget, "horizon": batches * BATCH, "refit_every": 0}
    prefix = fresh_name()
    usual = CONFIDENCE | {"scale": "none"}
    setup = Setup(stream, brokers, prefix, folder / prefix, usual | settings)
    messages, rows = [], iter(stream.x.astype("<f4"))
    for start in range(0, batches * BATCH, BATCH):
        drawn = {"timestamp": 0, "candidate": False, "uniform": True}
        offsets = np.linspace(start, start + BATCH, rows_each, endpoint=False, dtype=int).tolist()
        batch = CandidateBatch(
            topic=setup.topic("samples"),
            partition=0,
            start=start,
            stop=start + BATCH,
            regressor=1,
            uniform_share=max(1, rows_each) / BATCH,
            samples=[(start, start + BATCH)],
            forwarded=[
                ForwardedRow(offset=offset, key=b"%d" % offset, value=next(rows).tobytes(), **drawn)
                for offset in offsets
            ],
        )
        messages.append(batch.message("").value)
    # The batches tell of samples that were never sent, so the decider would rightly take the
    # samples topic for one that was cut short, and start again.
    with patch("confacq_stream.kafka.daemon.offsets.rewound", return_value=False):
        async with setup.running(workers=True):
            await setup.connects()
            began = other_threads_seconds()
            await setup.send("candidates", messages)
            status = await setup.reaches(seen=batches * BATCH)
            return other_threads_seconds() - began, status["spent"]


async def batch_seconds(folder, brokers, stream, batches, rows_each):
    work = (folder, brokers, stream, batches, rows_each)
    seconds, _ = await decider_seconds(*work, budget=1, eval=stream.evaluation)
    return seconds / batches


async def purchase_seconds(folder, brokers, stream, budget, **settings):
    batches = budget * ROWS_PER_PURCHASE // MOST_ROWS
    seconds, spent = await decider_seconds(
        folder, brokers, stream, batches, MOST_ROWS, budget, **settings
    )
    return seconds / spent


def stages_text(costs):
    rows = [
        [f"{name}, {form}", f"{each.size:,.0f}"]
        + [f"{1e6 * seconds:,.2f}" for seconds in (*each[:3], each.total)]
        + [f"{1 / each.total:,.0f}"]
        for name, by_form in costs.items()
        for form, each in by_form.items()
    ]
    stages = [f"{stage}, µs" for stage in ("Fetch", "Decode", "Screen", "In all")]
    return table(["Messages", "Bytes", *stages, "Samples a second a core"], rows)


def plan_text(worker, empty, loaded, purchase):
    workers = math.ceil(PLAN_RATE * worker.total / PLAN_LOAD)
    batches = max(PLAN_RATE * worker.size / FETCH_BYTES, workers * 1000 / FETCH_WAIT_MS)
    purchases = PLAN_PURCHASES_A_DAY / 86_400
    rows = ROWS_PER_PURCHASE * purchases
    load = batches * empty + rows * loaded + purchases * purchase
    lines = [
        ("Workers, and partitions", f"rate × CPU a sample / {PLAN_LOAD:.0%} load", workers),
        ("MB a second into Kafka", "rate × bytes", f"{PLAN_RATE * worker.size / 1e6:,.0f}"),
        ("Batches a second", "one for each fetch", f"{batches:,.0f}"),
        ("Rows forwarded a second", f"{ROWS_PER_PURCHASE} for each purchase", f"{rows:.1f}"),
        ("Load on the decider's core", "batches, rows and purchases × their CPU", f"{load:.0%}"),
        ("Samples a second that would fill it", "rate / load", f"{PLAN_RATE / load:,.0f}"),
    ]
    return table(["Quantity", "Calculated as", "Result"], lines)


async def main():
    arguments = parser(__doc__).parse_args()
    logging.disable(logging.WARNING)  # every run would say that its purchases are skewed
    with bench(arguments.data) as (folder, brokers, hapt), rare_collections():
        hapt.x = hapt.x[:200_000]
        digits = shuffled(arguments.data, "mnist", seed=0)[:12_500]
        (folder / "mnist").mkdir()
        mnist = Stream(folder / "mnist", digits.x.astype(float).round(3), digits.y, 1000, 4000)
        costs = {
            "hapt": await costs_by_form(brokers, hapt, ("float32", "list", "named")),
            "mnist": await costs_by_form(brokers, mnist, ("float32", "list")),
        }
        publish("sizing-worker", stages_text(costs), arguments.write)

        place, fixed = (folder, brokers), {"eval": hapt.evaluation}
        await purchase_seconds(*place, hapt, 50)  # loads the kernels
        seconds = {
            "An empty batch": await batch_seconds(*place, hapt, 10_000, rows_each=0),
            "A batch with one row": await batch_seconds(*place, hapt, 3000, rows_each=1),
            "A purchase on hapt, fixed E": await purchase_seconds(*place, hapt, 1000, **fixed),
            "A purchase on hapt, moving window": await purchase_seconds(*place, hapt, 1000),
            "A purchase on mnist, fixed E": await purchase_seconds(
                *place, mnist, 250, eval=mnist.evaluation
            ),
        }
        rows = [[work, f"{1000 * each:.2f}", f"{1 / each:,.0f}"] for work, each in seconds.items()]
        header = ["Work", "CPU, ms", "Ceiling, a second"]
        publish("sizing-decider", table(header, rows), arguments.write)
        empty, loaded, _, windowed, _ = seconds.values()
        plan = plan_text(costs["hapt"]["float32"], empty, loaded, windowed)
        publish("sizing-plan", plan, arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
