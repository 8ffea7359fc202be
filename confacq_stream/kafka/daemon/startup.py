"""From the files and settings of `confacq run` to a decider at work."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from confacq_stream.kafka.daemon.decider import Decider, message_columns
from confacq_stream.kafka.daemon.first_samples import FirstSamples, first_samples
from confacq_stream.kafka.daemon.intake import MessageFormat, given_from_messages
from confacq_stream.kafka.daemon.loop import run_sessions
from confacq_stream.kafka.daemon.metrics import Metrics, serving
from confacq_stream.kafka.daemon.pacing import Room
from confacq_stream.kafka.daemon.settings import DaemonJob
from confacq_stream.kafka.login import check_login
from confacq_stream.kafka.settings import Topics
from confacq_stream.store.folder import State
from confacq_stream.store.given import Files, with_test
from confacq_stream.store.ledger.view import made_by
from confacq_stream.store.status import read_status

# A labeller that works while the daemon does. It is told whether the daemon is connected.
Beside = Callable[[State, Callable[[], bool]], AbstractContextManager[Room]]

log = logging.getLogger(__name__)


def run_daemon(
    job: DaemonJob, stop: threading.Event, labeller: Beside | None = None
) -> Mapping[str, Any]:
    """Run until `stop` is set, and return the status."""
    kafka, daemon, settings = job.kafka, job.daemon, job.settings
    # A missing password, certificate or extra should not wait for the fit.
    check_login(kafka)
    form, metrics = MessageFormat.of(job.reading, job.messages), Metrics()
    with ExitStack() as stack:
        if daemon.metrics_port is not None:
            port = stack.enter_context(serving(metrics, daemon.metrics_host, daemon.metrics_port))
            log.info("serving /metrics and /health on %s:%d", daemon.metrics_host, port)
        if (start := _start(job, form, stop)) is None:
            counts = ("seen", "rejected", "spent", "pending", "labelled", "unsent")
            return dict.fromkeys(counts, 0) | {"budget": settings.budget, "running": False}
        flags = _flags(job) | {"had_llm": labeller is not None}
        given = replace(with_test(start.given, job.test, job.reading), flags=flags)
        for note in given.notes:
            log.info("%s", note)
        # A dry run's purchases were never requested, so a real run must not carry on from them.
        fixed = {"command": "run", "dry_run": daemon.dry_run, **message_columns(job.reading)}
        fixed |= job.reading.model_dump(include={"features_at", "id_at"})  # to tell of a change
        fixed |= job.messages.model_dump(include={"id_from_key", "shape_guard"})
        state = stack.enter_context(State(job.state, given, settings, fixed, True, job.carry_over))
        log.info("%s the state in %s", "resumed" if state.resumed else "made", job.state)
        decider = Decider(state, kafka.topics, daemon.dry_run, daemon.workers, form)
        for partition in start.starts.keys() - decider.progress.positions.keys():
            decider.progress.move(partition, start.starts[partition])
            decider.progress.advance(partition, start.starts[partition])
        room = stack.enter_context(labeller(state, lambda: metrics.connected)) if labeller else None
        asyncio.run(run_sessions(decider, kafka, daemon, metrics, stop, room))
        return read_status(state.ledger) | {"running": False}


def _flags(job: DaemonJob) -> dict[str, Any]:
    """What a restart need not repeat, beside the engine's settings."""
    return (
        job.reading.model_dump(mode="json")
        | job.messages.model_dump(include={"id_from_key", "shape_guard"})
        | job.daemon.model_dump(include={"workers", "group"})
        | job.kafka.model_dump(include={f"{use}_topic" for use in Topics._fields})
    )


def _start(job: DaemonJob, form: MessageFormat, stop: threading.Event) -> FirstSamples | None:
    files = Files(job.train, job.evaluation, job.test, job.reading)
    if given := files.given(job.settings, job.state, job.carry_over):
        return FirstSamples(given, {})
    fit = partial(given_from_messages, form=form, reading=job.reading, settings=job.settings)
    latest = job.daemon.skips_backlog(job.settings) or made_by(job.state) is not None
    return asyncio.run(first_samples(job.kafka, latest, fit, stop))
