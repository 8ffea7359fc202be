"""Screen workers beside the single process, on a real broker: gain, share, CPU time and kills."""

import asyncio
import logging
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

import joblib
import numpy as np
import psutil

from benchmarks import judge
from benchmarks.daemon import bare, fresh_name, plain_decode
from benchmarks.daemon_load import BUDGET, PARTITIONS, at_once, bench, encoded, produce
from benchmarks.protocol import CONFIDENCE, Rows, Split, mlp, parser, publish, table
from confacq_stream._collector import rare_collections
from confacq_stream.store.ledger.view import LedgerView
from tests.kafka.daemons import Setup, Stream, until

SEEDS = range(5)
TRAIN, EVALUATION, HELD_OUT = 1000, 4000, 5000
WORKERS = 2
KILLS = 5


class Worker(subprocess.Popen):
    """`confacq screen`. Leaving its `with` block kills it."""

    def __init__(self, setup):
        self.log = setup.state.with_name(f"{fresh_name()}.log")
        place = [f"--brokers={setup.brokers}", f"--prefix={setup.prefix}"]
        command = [sys.executable, "-m", "confacq_stream", "screen", *place]
        with self.log.open("w") as log:
            super().__init__([*command, f"--samples-topic={setup.topic('samples')}"], stderr=log)

    def __exit__(self, *failure):
        self.kill()
        super().__exit__(*failure)

    async def seconds_at(self, words):
        """Its CPU time once it has logged these words."""
        await until(lambda: words in self.log.read_text() or self.poll() is not None, words)
        assert self.poll() is None, self.log.read_text()
        return sum(psutil.Process(self.pid).cpu_times()[:2])


class Outcome(NamedTuple):
    gain: float
    forwarded: int
    decider_seconds: float
    worker_seconds: float
    rate: float


class Trial:
    """One seed's T, E and M. The seeds share the held-out rows and the stream."""

    def __init__(self, folder, brokers, spare, pool, seed):
        self.folder, self.brokers, self.seed = folder / str(seed), brokers, seed
        self.folder.mkdir()
        rows = spare[HELD_OUT + seed * (TRAIN + EVALUATION) :][: TRAIN + EVALUATION]
        self.files = Stream(self.folder, rows.x, rows.y, TRAIN, EVALUATION)
        self.split = Split(rows[:TRAIN], rows[TRAIN:], pool, spare[:HELD_OUT], BUDGET)
        self.model = judge.fitted(mlp, seed, self.split.train)
        joblib.dump(self.model, self.folder / "model.joblib")

    def setup(self, **settings):
        prefix = fresh_name()
        usual = {"eval": self.files.evaluation, "model": str(self.folder / "model.joblib")}
        usual |= {"budget": BUDGET, "horizon": len(self.split.pool), "scale": "none"}
        usual |= {"seed": self.seed}
        usual = CONFIDENCE | usual
        return Setup(self.files, self.brokers, prefix, self.folder / prefix, usual | settings)

    def gain(self, setup):
        rows = [int(purchase.id) for purchase in setup.purchases()]
        after, before = (judge.held_out(self.split, self.model, each)[0] for each in (rows, []))
        return after - before

    async def run(self, topic, workers):
        setup = self.setup(samples_topic=topic, workers=workers > 0)
        with ExitStack() as stack:
            crew = [stack.enter_context(Worker(setup)) for _ in range(workers)]
            for worker in crew:
                await worker.seconds_at("waiting for a regressor")
            async with setup.running() as task:
                await until(lambda: setup.status() or task.done())
                began = other_threads_seconds()
                starts = await asyncio.gather(*(each.seconds_at("screening") for each in crew))
                count, early, started = len(self.split.pool), seen(setup), time.perf_counter()
                await until(lambda: seen(setup) == count or task.done())
                rate = (count - early) / (time.perf_counter() - started)
                status = await setup.reaches(seen=count)
                seconds = other_threads_seconds() - began
                ends = [await worker.seconds_at("screening") for worker in crew]
        forwarded = status["counts"].get("forwarded", 0)
        costs = seconds, sum(ends) - sum(starts)
        return Outcome(self.gain(setup), forwarded, *costs, rate)


def seen(setup):
    """The whole status would take the daemon's time."""
    with LedgerView.open(setup.state) as ledger:
        return ledger.status()["seen"]


def other_threads_seconds():
    """The CPU time of a daemon that runs in this process, without that of watching it."""
    return time.process_time() - time.thread_time()


def gain_text(pairs, count):
    alone, helped = np.array([[one.gain, many.gain] for one, many in pairs]).T
    kept, most = helped.mean() / alone.mean(), max(many.forwarded for _, many in pairs) / count
    error = (helped - kept * alone).std(ddof=1) / len(pairs) ** 0.5 / alone.mean()
    return (
        f"Of {count:,} samples, workers forward at most {most:.1%}. They keep {kept:.1%} of one "
        f"process's gain, with a standard error of {100 * error:.1f} points."
    )


def cpu_text(pairs, count):
    roles = {
        "One process": [one.decider_seconds for one, _ in pairs],
        "Workers, together": [many.worker_seconds for _, many in pairs],
        "The decider behind them": [many.decider_seconds for _, many in pairs],
    }
    medians = {role: np.median(seconds) for role, seconds in roles.items()}
    rows = [[role, f"{each:.1f}", f"{1e6 * each / count:.2f}"] for role, each in medians.items()]
    return table(["Role", "CPU seconds", "µs a raw sample"], rows)


async def rate_text(trials, topic, count):
    """Each seed has one turn of each. Rates are timed to the last commit."""
    turns = []
    for trial in trials:
        plain = await bare(trial.brokers, topic, count, plain_decode)
        turns.append([plain, *[(await trial.run(topic, crew)).rate for crew in (0, 1)]])
    rates = np.median(turns, axis=0)
    ways = zip(("A plain loop", "One process", "A decider and one worker"), rates, strict=True)
    rows = [[way, f"{rate:,.0f}", f"{rate / rates[0]:.0%}"] for way, rate in ways]
    return table(["", "Samples a second", "Share"], rows)


async def kills_text(trial, messages):
    """The stream comes in slices. In the midst of each, a worker is killed and another added."""
    setup, draws = trial.setup(workers=True), random.Random(0)
    await setup.create("samples", PARTITIONS)
    topic, size = setup.topic("samples"), len(messages) // KILLS + 1
    with ExitStack() as stack:
        crew = [stack.enter_context(Worker(setup)) for _ in range(WORKERS)]
        async with setup.running():
            for start in range(0, len(messages), size):
                for worker in crew:
                    await worker.seconds_at("screening")
                stop = min(start + size, len(messages))
                sending = produce(setup.brokers, topic, at_once(messages[start:stop]))
                sending = asyncio.create_task(sending)
                moment = start + draws.uniform(0.05, 0.5) * size
                await setup.reaches(lambda status, moment=moment: status["seen"] > moment)
                crew.pop(draws.randrange(WORKERS)).kill()
                crew.append(stack.enter_context(Worker(setup)))
                await sending
                await setup.reaches(lambda status, stop=stop: status["seen"] >= stop)
    status = setup.status()
    bought = [purchase.id for purchase in setup.purchases()]
    requested = [record.key.decode() for record in await setup.read("requests")]
    assert set(bought) == set(requested)
    assert status["spent"] <= BUDGET
    return (
        f"{status['seen']:,} of {len(messages):,} samples were counted. {len(bought):,} purchases "
        f"had {len(set(bought)):,} distinct ids, and {len(requested):,} requests "
        f"{len(set(requested)):,}."
    )


async def main():
    arguments = parser(__doc__).parse_args()
    logging.disable(logging.WARNING)  # every run would say that its purchases are skewed
    with bench(arguments.data) as (folder, brokers, stream), rare_collections():
        rows, spare = Rows(stream.x, stream.y), HELD_OUT + len(SEEDS) * (TRAIN + EVALUATION)
        trials = [Trial(folder, brokers, rows[:spare], rows[spare:], seed) for seed in SEEDS]
        stream.x = stream.x[spare:]
        messages, first = encoded(stream, "float32"), trials[0].setup()
        await first.create("samples", PARTITIONS)
        topic = first.topic("samples")
        await produce(brokers, topic, at_once(messages))
        pairs = [(await each.run(topic, 0), await each.run(topic, WORKERS)) for each in trials]
        publish("workers-rate", await rate_text(trials, topic, len(messages)), arguments.write)
        publish("workers-gain", gain_text(pairs, len(messages)), arguments.write)
        publish("workers-cpu", cpu_text(pairs, len(messages)), arguments.write)
        publish("workers-kills", await kills_text(trials[0], messages), arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
