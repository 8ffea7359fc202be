"""Choosing a method for a time limit by a trial run, as in the paper's section 6.10."""

from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Indices
from confacq_stream._progress import no_progress
from confacq_stream._stopwatch import Clock
from confacq_stream.pool.methods import picks_by
from confacq_stream.pool.rounds import Round

_PROBE_SHARE = 0.1
_MOST_PROBE_ROWS = 4096
_WARM_UP_ROWS = 32
_MOST_SPEED_UP = 4  # no method beats sa by more, so further probes would only waste the time


class Plan(NamedTuple):
    method: str
    rows: Indices | None  # the part of the pool that there is time for, if not all of it
    note: str


def plan(turn: Round, seconds: float, rounds: int, clock: Clock) -> Plan:
    """The best method that is expected to finish `rounds` rounds in this time, probes included."""
    size = len(turn.pool)
    shuffled = np.random.default_rng(turn.settings.seed).permutation(size)
    probe = shuffled[: min(_MOST_PROBE_ROWS, max(1, round(size * _PROBE_SHARE)))]
    expected, deadline = {}, clock() + seconds
    methods = turn.policy.timed_methods
    for tried, method in enumerate(methods):
        turn.progress(tried, len(methods), f"Timing {method}")
        expected[method] = _seconds(method, turn, probe, clock) * size / len(probe) * rounds
        if expected[method] <= (left := deadline - clock()):
            times = f"{expected[method]:.2g} s of {left:.2g} s left"
            return Plan(method, None, f"Chose {method}: expected to take {times}.")
        if expected["sa"] > _MOST_SPEED_UP * left:
            break
    affordable = min(size, max(int(size * left / expected["sa"]), 2 * turn.budget))
    note = (
        f"No method was expected to finish within the time limit (sa needs {expected['sa']:.2g} s),"
        f" so sa chose among {affordable:,} random rows of the {size:,}."
    )
    return Plan("sa", np.sort(shuffled[:affordable]), note)


def _seconds(method: str, turn: Round, rows: Indices, clock: Clock) -> float:
    """The time to spend, on these rows, their share of the budget. Nothing stays bought."""
    classifier = turn.policy.classifier
    trial = replace(
        turn,
        pricing=deepcopy(turn.pricing, {id(classifier): classifier}),
        budget=max(1, turn.budget * len(rows) // len(turn.pool)),
        evaluation=turn.evaluation.subset(np.arange(len(turn.evaluation))),
        pool=turn.pool.subset(rows),
        progress=no_progress,
        notes=[],
    )
    # The search structure is built once, whatever the pool's size: keep it off the clock.
    trial.pool.subset(np.arange(min(len(rows), _WARM_UP_ROWS))).totals(trial.evaluation)
    start = clock()
    list(islice(picks_by(method, trial), trial.budget))
    return clock() - start
