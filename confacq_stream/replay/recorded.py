"""A daemon's run once more, from its journal and its topics."""

import logging
import math
from collections.abc import Sequence
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream.kafka.archive import open_archive
from confacq_stream.kafka.daemon.decider import Decider
from confacq_stream.kafka.daemon.intake import MessageFormat
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.learning import catalogue
from confacq_stream.records.purchase import Bought
from confacq_stream.replay.topic import COMMAND, batches
from confacq_stream.store.differences import model_digest
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Stage
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.status import RunStatus

_PATHS = ("features_at", "id_at", "id_from_key")

log = logging.getLogger(__name__)


def replay_recorded(
    recorded: Path,
    kafka: KafkaSettings,
    folder: Path,
    asked: dict[str, Any],
    progress: Progress,
    models: Sequence[Path] = (),
    messages: MessageSettings | None = None,
) -> RunStatus:
    """Give a new engine a daemon's inputs in the order of its journal, with each restart's changes.

    `models` are model files that are no longer where the run had them. The status says in
    `differs_at` which purchase is the first to differ, if any does.
    """
    with LedgerView.open(recorded) as ledger:
        if ledger.fixed()["command"] != "run":
            raise InputError(f"{recorded} was not made by confacq run, so it has no journal")
        if not ledger.journal_complete():
            raise InputError(f"the start of the run in {recorded} has passed the topics' retention")
        for name, value in asked.items():
            if value != getattr(ledger.settings(), name):
                raise InputError(
                    f"`recorded` keeps the run's own settings: leave it out to try another `{name}`"
                )
        form = MessageFormat.recorded(ledger.facts(), messages or MessageSettings())
        stages = _with_model_files(ledger.stages(), models)
        carry_overs = sum(stage.change == "geometry" for stage in stages)
        givens = [*map(ledger.given, range(carry_overs)), ledger.given()]
        runs, purchases = [run for _, run in ledger.journal()], ledger.purchases()
    topics = {run.topic for run in runs}
    total, done, seconds = sum(run.stop - run.start for run in runs), 0, 0.0
    with open_archive(kafka, topics) as archive:
        for run in runs:
            archive.require(run[:2], run.start, run.stop)
        stops = [stage.run for stage in stages[1:]] + [len(runs)]
        for number, (stage, stop) in enumerate(zip(stages, stops, strict=True)):
            if carry_over := stage.change == "geometry":
                del givens[0]
            fixed = stage.fixed | COMMAND
            with State(folder, givens[0], stage.settings, fixed, number > 0, carry_over) as state:
                decider = Decider(state, kafka.topics, silent=True, form=_form_in(stage, form))
                if unknown := topics - set(kafka.topics):
                    raise InputError(
                        f"the run read the topic {min(unknown)}: name the topics as it did"
                    )
                for run in runs[stage.run : stop]:
                    decider.progress.move(run[:2], run.start)
                    for batch in batches(archive.read(run[:2], run.start, run.stop)):
                        with state.stopwatch.running():
                            now = math.inf if run.clamp is None else run.clamp
                            decider.take(run[:2], batch, batch[-1].offset + 1, now)
                        progress(done + batch[-1].offset - run.start, total, "Replaying")
                    done += run.stop - run.start
                decider.commit(history=True)
                seconds += state.stopwatch.seconds
                status = state.final_status()
                differs_at = _first_difference(purchases, state.engine.purchases)
    if differs_at is not None:
        log.warning("The replay differs from the recorded run, from purchase %d on.", differs_at)
    return status | {"seconds": seconds, "differs_at": differs_at}


def _with_model_files(stages: list[Stage], offered: Sequence[Path]) -> list[Stage]:
    """Each stage with the place where its model file is now. Files are known by their content."""
    paths = {stage.settings.model for stage in stages if stage.fixed.get("model_digest")}
    paths = {path for path in {*paths, *map(str, offered)} if catalogue.is_file(path)}
    files = {model_digest(path): path for path in paths}
    found = []
    for stage in stages:
        if (digest := stage.fixed.get("model_digest")) and digest not in files:
            since = "" if stage.sample is None else f" from sample {stage.sample:,} on"
            raise InputError(
                f"the run had the model file {stage.settings.model}{since}, which is gone or has "
                f"been replaced (its SHA-256 was {digest}): give a copy as `recorded_model`"
            )
        model = files[digest] if digest else stage.settings.model
        found.append(stage._replace(settings=stage.settings.model_copy(update={"model": model})))
    return found


def _form_in(stage: Stage, last: MessageFormat) -> MessageFormat:
    """How messages were read then, as far as the stage recorded it."""
    paths = {name: stage.fixed[name] for name in _PATHS if name in stage.fixed}
    guarded = stage.fixed.get("shape_guard", last.guarded)
    return last._replace(layout=last.layout.model_copy(update=paths), guarded=guarded)


def _first_difference(recorded: list[Bought], replayed: list[Bought]) -> int | None:
    facts = attrgetter("id", "sample", "predicted", "gain", "probability", "state", "label")
    pairs = zip_longest(map(facts, recorded), map(facts, replayed))
    return next((number for number, (before, now) in enumerate(pairs) if before != now), None)
