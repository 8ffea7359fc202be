"""Compare buying policies on one log, by what each gains on rows that none could buy."""

import time
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Indices
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress, no_progress
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.batches import joined
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import Batch, read_batches, report_rejected
from confacq_stream.formats.tables.sources import name_of
from confacq_stream.jobs.held_out import (
    Confusion,
    HeldOut,
    Outcome,
    figures,
    is_frozen,
    random_budgets,
    split,
    spread,
    starting_figures,
    true_classes,
)
from confacq_stream.learning.classifier import Classifier
from confacq_stream.replay.bookmarks import samples_of
from confacq_stream.replay.log import paced
from confacq_stream.replay.settings import CompareOptions
from confacq_stream.store.given import Given, start_classifier
from confacq_stream.stream.engine import Engine

_POLICIES: dict[str, dict[str, str | None]] = {
    "cip": {"policy": None, "objective": "confidence"},
    "accuracy": {"policy": None, "objective": "accuracy"},
    "balanced": {"policy": None, "objective": "balanced"},
    "margin": {"policy": "margin", "objective": "confidence"},
    "random": {"policy": "random", "objective": "confidence"},
}
_STRETCHES = 20  # an ordered log is judged this many times along its length
_USUAL_REFIT_EVERY = 25
_NEVER = 10**9  # as `refit_every`, it leaves only the refit after the last label


class _Run(NamedTuple):
    outcome: Outcome
    confidence: float | None  # the held-out rows' mean; None while there is no classifier
    spent: int = 0
    refit_error: str | None = None


def compare(
    log: Path,
    given: Given,
    reading: TableOptions,
    settings: dict[str, Any],
    options: CompareOptions,
    progress: Progress = no_progress,
    held_out: Path | None = None,
) -> dict[str, Any]:
    """Replay each policy with each seed. Policies that share a seed share their held-out rows."""
    options.check_clock(paced(settings, 1))
    ordered = options.ordered or options.time is not None
    if ordered and held_out is not None:
        raise InputError("an ordered log is judged on its own rows, so `held_out` has no place")
    rows = _read(log, given, reading, options.time, least=1 if held_out else 8)
    apart = None if held_out is None else _read(held_out, given, reading, None, least=1)
    runs: dict[str, list[_Run]] = {policy: [] for policy in options.policies}
    starts, curves, notes = [], [], list(given.notes)
    for repeat in range(options.seeds):
        seed = (settings.get("seed", 0) + repeat) % 2**32
        if apart is None:
            stream, held = split(rows, len(rows), seed)
        else:
            stream, held = np.arange(len(rows)), HeldOut(apart, np.arange(len(apart)))
        shared = paced(settings | {"seed": seed}, len(stream))
        first = start_classifier(given, shared)
        trial = _Trial(given, rows, stream, held, first, ordered, options.label_delay)
        for place, (policy, done) in enumerate(runs.items()):
            progress(repeat * (len(runs) + 1) + place, options.seeds * (len(runs) + 1))
            own = _under(policy, shared)
            done.append(trial.run(own))
            if own.refit_weights != shared.refit_weights:
                notes.append(f"{policy} has no regressor, so its refits were not weighted.")
            if error := done[-1].refit_error:
                notes.append(f"Under {policy} a refit failed, and the last model was kept: {error}")
        starts.append(trial.before())
        curves.append({0: starts[-1].outcome} | trial.at_random(_under("random", shared)))
    if starts[0].outcome.confusion and is_frozen(shared, first):
        notes.append(
            "The classifier is frozen, so no label changes its accuracy: see `refit_every`."
        )
    return {
        "seen": len(stream),
        "budget": shared.budget,
        "spent": max(run.spent for policy in runs.values() for run in policy),
        "rejected": len(rows.rejected),
        "held_out": len(held.places),
        "seeds": options.seeds,
        "ordered": ordered,
        "before": {"confidence": spread(s.confidence for s in starts), **starting_figures(curves)},
        "policies": {
            policy: figures([run.outcome for run in done], curves, len(given.train))
            | {
                "confidence_gain": spread(map(_confidence_gain, starts, done)),
                "spent": spread(run.spent for run in done),
            }
            for policy, done in runs.items()
        },
        "notes": list(dict.fromkeys(notes)),
    }


def _under(policy: str, shared: Settings) -> Settings:
    own = shared.model_copy(update=_POLICIES[policy])
    if own.refit_weights == "surrogate" and not own.uses_regressor:
        own = own.model_copy(update={"refit_weights": "none"})
    return Settings.checked(**own.model_dump(exclude_unset=True))


def _confidence_gain(start: _Run, end: _Run) -> float | None:
    if start.confidence is None or end.confidence is None:
        return None
    return end.confidence - start.confidence


def _read(path: Path, given: Given, reading: TableOptions, times: str | None, least: int) -> Batch:
    batches = list(read_batches(path, given.space, reading, times, labelled=True))
    rows = joined(batches, given.space)
    report_rejected(path, rows.rejected)
    if len(rows) < least:
        raise InputError(f"{name_of(path)} has {len(rows)} usable rows, and needs at least {least}")
    stamps = [batch.times for batch in batches if batch.times is not None]
    return replace(rows, times=np.concatenate(stamps)) if stamps else rows


class _Trial(NamedTuple):
    """One split of the log."""

    given: Given
    rows: Batch
    stream: Indices
    held: HeldOut
    first: Classifier
    ordered: bool
    label_delay: int

    def before(self) -> _Run:
        first, held = self.first, self.held
        confidence = held.confidences(first, self.given.train).mean() if first.ready else None
        return _Run(Outcome(held.confusion(first)), confidence)

    def at_random(self, settings: Settings) -> dict[int, Outcome]:
        """What random buying reaches, by budget. Only the refits that are judged are made."""
        if is_frozen(settings, self.first) or not self.rows.has_labels:
            return {}
        curve = {}
        for budget in random_budgets(settings.budget, len(self.stream)):
            changes = {"budget": budget, "on_shift": "off", "refit_every": _NEVER}
            if self.ordered:
                usual = settings.refit_every or _USUAL_REFIT_EVERY
                changes["refit_every"] = max(usual, usual * budget // settings.budget)
            curve[budget] = self.run(settings.model_copy(update=changes), measured=False).outcome
        return curve

    def run(self, settings: Settings, measured: bool = True) -> _Run:
        given, first = self.given, deepcopy(self.first)
        engine = Engine(settings, first, given.train, given.labels, given.evaluation, folds=False)
        confusion: Confusion = Counter()
        places: list[int] = []
        confidences = []
        for offered, held in self._stretches():
            places += self._offer(engine, offered)
            if not self.ordered:
                engine.release_labels()
            if not len(held.places):
                continue
            confusion += held.confusion(engine.classifier)
            if measured and self.first.ready:
                # At a log's end the first classifier is used, as a refit's noise drowns the gain.
                model = engine.classifier if self.ordered else self.first
                bought = self.rows.values[places]
                confidences.append(held.confidences(model, self.given.train, bought))
        outcome = Outcome(confusion, true_classes(self.rows, places, engine.classifier))
        confidence = np.concatenate(confidences).mean() if confidences else None
        status = engine.status()
        return _Run(outcome, confidence, status["spent"], status["refit_error"])

    def _stretches(self) -> list[tuple[Indices, HeldOut]]:
        """Rows to offer, and the rows to judge then.

        In an ordered log, a stretch's held-out rows are judged when half of it has been offered.
        """
        if not self.ordered:
            return [(self.stream, self.held)]
        edges = np.linspace(0, len(self.rows), _STRETCHES + 1).astype(int)
        cuts = np.searchsorted(self.stream, (edges[:-1] + edges[1:]) // 2)
        judged = [self.held.between(*ends) for ends in pairwise([*edges, edges[-1]])]
        return list(zip(np.split(self.stream, cuts), judged, strict=True))

    def _offer(self, engine: Engine, places: Indices) -> list[int]:
        if not len(places):
            return []
        samples = samples_of(self.rows, places, time.time())
        bought = engine.offer(
            samples, lambda at: self.rows.label(int(places[at])), self.label_delay
        )
        return [int(places[at]) for at, _ in bought]
