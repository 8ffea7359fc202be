"""Daemons under test, in a thread or as a process, and a stream for them to read."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families
from sklearn.datasets import load_digits

from confacq_stream import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.daemon.settings import DaemonJob, DaemonSettings
from confacq_stream.kafka.daemon.startup import run_daemon
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.status import read_status
from tests import topics
from tests.kafka.forks import fork

PATIENCE = float(os.environ.get("TEST_PATIENCE", 180))  # seconds; a first start compiles


class Stream:
    """train.csv and eval.csv in a folder, and rows to stream. A sample's id is its row number."""

    def __init__(self, folder, x, y, train, evaluation):
        self.train, self.evaluation = folder / "train.csv", folder / "eval.csv"
        frame = pd.DataFrame(x, dtype=float).add_prefix("f").assign(label=y)
        frame[:train].to_csv(self.train, index=False)
        frame[train : train + evaluation].to_csv(self.evaluation, index=False)
        self.frame = frame[train + evaluation :].reset_index(drop=True)
        self.x, self.y = x[train + evaluation :], y[train + evaluation :]

    @classmethod
    def digits(cls, folder):
        """Eight pixels of scikit-learn's digits: 100 to train on, 197 to evaluate, 1,500 more."""
        x, y = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(y))
        return cls(folder, x[order][:, [10, 20, 21, 26, 36, 42, 43, 61]], y[order], 100, 197)

    def samples(self, start, stop):
        rows = enumerate(self.x[start:stop].tolist(), start)
        return [{"id": str(row), "features": features} for row, features in rows]

    def label(self, id):
        return {"id": id, "label": int(self.y[int(id)])}


async def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.05)
    return result


def get(port, path, host="127.0.0.1"):
    try:
        with build_opener(ProxyHandler({})).open(f"http://{host}:{port}{path}") as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def metrics(port):
    """By the name without its prefix, and then the labels' values."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("confacq_"), *s.labels.values()): s.value for s in samples}


@dataclass
class Setup:
    """A daemon's settings, by their flags' names, with its topics and its ledger."""

    stream: Stream
    brokers: str
    prefix: str
    state: Path
    settings: dict
    check: object = field(default=lambda: None, init=False)  # raises if the daemon has ended

    def topic(self, use):
        return self.settings.get(f"{use}_topic", f"{self.prefix}.{use}")

    async def send(self, use, values, **options):
        await topics.send(self.brokers, self.topic(use), values, **options)

    async def read(self, use, at_least=0):
        return await topics.read(self.brokers, self.topic(use), at_least)

    async def create(self, use, partitions=1, **configs):
        await topics.create(self.brokers, self.topic(use), partitions, **configs)

    def status(self):
        try:
            with LedgerView.open(self.state) as ledger:
                return read_status(ledger)
        except InputError:
            return {}

    def purchases(self):
        with LedgerView.open(self.state) as ledger:
            return ledger.purchases()

    async def reaches(self, condition=lambda status: True, **figures):
        """Wait for a commit with these figures in its status, and return that status."""

        seen = {}

        def reached():
            self.check()
            with suppress(InputError), LedgerView.open(self.state) as ledger:
                if seen.get("at") != (at := (ledger.committed_at(), ledger.unsent())):
                    seen.update(at=at, status=read_status(ledger))  # which costs far more
            status = seen.get("status")
            return status and status.items() >= figures.items() and condition(status) and status

        return await until(reached, figures or "the status")

    async def connects(self, times=1):
        return await self.reaches(lambda s: s["counts"].get("events.connected", 0) >= times)

    @asynccontextmanager
    async def running(self, **changes):
        """The daemon in a thread, which saves an interpreter's start. Yields its task."""
        given = {"brokers": self.brokers, "prefix": self.prefix} | self.settings | changes
        train = given.pop("train", self.stream.train)
        files = (train and [train], *(given.pop(name, None) for name in ("eval", "test")))
        carry_over = given.pop("carry_over", False)
        groups = [
            model.checked(**{name: given.pop(name) for name in model.model_fields & given.keys()})
            for model in (TableOptions, Settings, KafkaSettings, MessageSettings, DaemonSettings)
        ]
        assert not given
        stop = threading.Event()
        job = DaemonJob(self.state, *groups, *files, carry_over)
        task = asyncio.create_task(asyncio.to_thread(run_daemon, job, stop))
        self.check = lambda: task.done() and task.result()
        try:
            yield task
        finally:
            stop.set()
            self.check = lambda: None
            await task

    def flags(self, **changes):
        place = {"brokers": self.brokers, "prefix": self.prefix, "state": self.state}
        given = place | {"train": self.stream.train} | self.settings | changes
        flags = {
            f"--{name.rstrip('_').replace('_', '-')}": value
            for name, value in given.items()
            if value is not None
        }
        return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]

    def start(self, env=None, **changes):
        process = Process(self.flags(**changes), self.state.with_suffix(".log"), env)
        self.check = process.check
        return process

    def fork(self, prelude=None, **changes):
        """`start`, without the seconds that a new interpreter takes."""
        process = Fork(self.flags(**changes), self.state.with_suffix(".log"), prelude)
        self.check = process.check
        return process


class Logged:
    """`confacq run`, with its log in a file. Leaving its `with` block kills it."""

    def log(self):
        return self.log_path.read_text()

    def check(self):
        assert self.poll() is None, f"the daemon ended:\n{self.log()}"

    async def logs(self, words, times=1):
        await until(lambda: self.log().count(words) >= times or self.check(), words)

    async def ends(self):
        """Its exit code, and the seconds that it took."""
        began = time.monotonic()
        await until(lambda: self.poll() is not None, "the daemon to end")
        return self.poll(), time.monotonic() - began


class Process(Logged, subprocess.Popen):
    def __init__(self, flags, log_path, env=None):
        self.log_path = log_path
        command = [sys.executable, "-m", "confacq_stream", "run", *flags]
        with log_path.open("w") as log:
            super().__init__(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env)

    def __exit__(self, *failure):
        self.kill()
        super().__exit__(*failure)


class Fork(Logged):
    def __init__(self, flags, log_path, prelude):
        self.log_path, self.out_path = log_path, log_path.with_suffix(".out")
        self._process = fork(["run", *flags], self.out_path, log_path, prelude)
        self.pid, self.kill, self.terminate = (
            self._process.pid,
            self._process.kill,
            self._process.terminate,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._process.join()

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)
