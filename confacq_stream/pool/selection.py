"""One selection from start to end: rounds, stopping rules, and what is reported."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Floats, Indices
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress, no_progress
from confacq_stream._stopwatch import Clock
from confacq_stream._text import shown
from confacq_stream.bias.monitor import ShiftMonitor
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.features.metric import Metric
from confacq_stream.geometry.evaluation import EvaluationSet
from confacq_stream.policies.base import Policy
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.policies.confidence import Confidence
from confacq_stream.pool import auto, conditions
from confacq_stream.pool.methods import BY_LOT, neighbour_candidates, picks_by
from confacq_stream.pool.prices import Prices
from confacq_stream.pool.problem import Problem as Problem
from confacq_stream.pool.problem import Rounds
from confacq_stream.pool.rounds import Pick, Round
from confacq_stream.pool.settings import SelectSettings

Oracle = Callable[[int], Any]  # a bought row's true label, or None
Stop = Literal["budget", "no_gain", "diminishing", "shift"]

_RECENT = 10  # purchases whose gains are summed to judge diminishing returns
_WHY_LEFT = {
    "no_gain": "no other row that {method} may buy would gain anything",
    "diminishing": "returns had diminished",
    "shift": "the purchases were shown to be a skewed sample of the pool",
}


@dataclass(frozen=True)
class Selection:
    """The rows to buy, in order, and what they gain.

    A gain is a change in confidence, summed over the evaluation rows.
    """

    rows: Indices  # positions in the pool
    predicted: list[Any]  # each row's predicted label when it was bought, if there was one
    labels: list[Any]  # the oracle's, or None
    gains: Floats  # each row's CIP just before it was bought; the regressor's estimate under `da`
    curve: Floats  # the exact gain so far, after each purchase
    confidence: float  # before any purchase
    evaluation_rows: int
    method: str  # never `auto`
    stopped: Stop
    shift: dict[str, Any] | None
    seconds: float  # without compilation or the three findings below
    notes: list[str] = field(default_factory=list)
    # With `certify` and an objective that sums gains, for the classifier as it was at the start:
    top_b_independence: bool | None = None
    progressive_dominance: bool | None = None
    bound: float | None = None  # no choice of rows gains more; None if the classifier was refitted
    # What each was bought for under `accuracy` or `margin`; otherwise its exact gain.
    scores: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def gain(self) -> float:
        """The exact gain of all the purchases."""
        return float(self.curve[-1]) if len(self.curve) else 0.0


def check_budget(budget: int, pool_rows: int) -> None:
    if budget > pool_rows:
        raise InputError(f"`budget` is {budget:,}, but the pool has only {pool_rows:,} rows")


def candidates(problem: Problem, settings: SelectSettings) -> tuple[Indices, int]:
    """The set that the paper's section 4.4 has a seller show instead of the pool, and its k."""
    check_budget(settings.budget, len(problem.pool))
    metric = Metric(problem.classifier.space)
    with threads.using(settings.threads):
        rounds = Rounds(problem, settings, Confidence(problem.classifier, metric))
        if not len(offered := rounds.distinct):
            raise InputError("every row of the pool is a copy of a training row")
        pool = rounds.pool.subset(offered)
        rows, k = neighbour_candidates(*rounds.evaluation_rows(), pool, settings.k, settings.budget)
    return offered[rows], k


def select(
    problem: Problem,
    settings: SelectSettings,
    oracle: Oracle | None = None,
    progress: Progress = no_progress,
    clock: Clock = float,
    policy: type[Policy] | None = None,
) -> Selection:
    """Choose up to `settings.budget` rows. The problem's classifier is left as it was.

    `seconds` and `time_limit` go by the clock, which by default stands still.
    """
    check_budget(settings.budget, len(problem.pool))
    if settings.refit_every and oracle is None:
        raise InputError("`refit_every` needs the pool's labels, to refit the classifier on")
    if settings.refit_every and not problem.classifier.can_refit:
        raise InputError("this model cannot be fitted again here, so leave out `refit_every`")
    with threads.using(settings.threads):
        problem = problem.with_pool_seen()
    if settings.refit_every:
        problem = replace(problem, classifier=deepcopy(problem.classifier))
    kind = policy or policy_for(settings.objective, settings.policy)
    chosen = kind(problem.classifier, problem.metric or Metric(problem.classifier.space))
    if settings.dominance and "dominance" not in kind.in_a_pool:
        raise InputError("`dominance` is for `objective` confidence and balanced")
    if settings.method not in kind.in_a_pool:
        ways = "so leave out `method`" if kind.in_a_pool else "and ranks no pool"
        raise InputError(f"`policy` {settings.policy} ranks each row alone, {ways}")
    with threads.using(settings.threads):
        return _select(problem, settings, chosen, oracle, progress, clock)


def _select(
    problem: Problem,
    settings: SelectSettings,
    policy: Policy,
    oracle: Oracle | None,
    progress: Progress,
    clock: Clock,
) -> Selection:
    start = clock()
    buyer = _Buyer(problem, Rounds(problem, settings, policy, progress), oracle)
    first = buyer.first
    radii = first.evaluation.same_radius.copy(), first.evaluation.other_radius.copy()
    confidence = float(first.evaluation.confidences().sum())
    if settings.time_limit is not None and first.budget:
        buyer.fit_into(settings.time_limit, clock() - start, clock)
    stopped = buyer.run()
    picks, notes = buyer.picks, list(dict.fromkeys(buyer.notes))
    if stopped != "budget":
        why = _WHY_LEFT[stopped].format(method=buyer.method)
        notes.append(f"{settings.budget - len(picks):,} of the budget is left over: {why}.")
    selection = Selection(
        rows=buyer.rows,
        predicted=buyer.predicted,
        labels=buyer.labels,
        gains=np.array([pick.gain if pick.estimate is None else pick.estimate for pick in picks]),
        curve=np.cumsum([pick.gain for pick in picks], dtype=np.float64),
        confidence=confidence,
        evaluation_rows=len(first.evaluation),
        method=buyer.method,
        stopped=stopped,
        shift=buyer.monitor.summary() if buyer.monitor else None,
        seconds=clock() - start,
        notes=notes,
        scores=np.array([pick.worth for pick in picks]),
    )
    distinct = buyer.rounds.distinct
    if not (settings.certify and "certify" in first.policy.in_a_pool and len(distinct)):
        return selection
    if settings.time_limit is not None and not first.has_scored_pool:
        notes.append("There was no time to score the whole pool for the bound and the conditions.")
        return selection
    if len(distinct) < len(first.pool):
        budget = min(first.budget, len(distinct))
        first = replace(first, pool=first.pool.subset(distinct), budget=budget)
    return _certified(selection, first, radii, frozen=not buyer.refitted)


def _certified(
    selection: Selection, first: Round, radii: tuple[Floats, Floats], frozen: bool
) -> Selection:
    after, pool, budget = first.evaluation, first.pool, first.budget
    before = EvaluationSet.with_radii(after.points, after.labels, *radii, after.cap)
    table = first.table if first.has_scored_pool else replace(first, evaluation=before).table
    first.progress(0, 1, "Bounding the optimum")
    bound = conditions.bound_on_optimum(radii[0], after, pool, table, budget)
    prices = Prices(before, pool, table)
    return replace(
        selection,
        # The two are sums of the same terms in different orders, so rounding may swap them.
        bound=max(bound, selection.gain) if frozen else None,
        top_b_independence=conditions.top_b_independent(prices, budget),
        progressive_dominance=conditions.progressively_dominant(prices, budget),
    )


class _Buyer:
    """Draws purchases from a method until a rule says stop, refitting between rounds."""

    def __init__(self, problem: Problem, rounds: Rounds, oracle: Oracle | None) -> None:
        self.problem, self.rounds, self.oracle = problem, rounds, oracle
        self.first = first = rounds.first()
        self.settings = settings = first.settings
        self.method: str = "sa" if settings.method == "auto" else settings.method
        self.picks: list[Pick] = []
        self.predicted: list[Any] = []
        self.labels: list[Any] = []
        self.notes = first.notes
        self.refitted = False
        self._part: Indices | None = None  # of the first round's pool, if time allows no more
        self._unwatched: list[int] = []  # rows: each purchase, then its reference
        self.monitor = None
        if settings.on_shift != "off":
            self.monitor = ShiftMonitor(settings.shift_alpha)

    @property
    def rows(self) -> Indices:
        return np.array([pick.row for pick in self.picks], np.int64)

    def fit_into(self, limit: float, setting_up: float, clock: Clock) -> None:
        """Choose the method. Every round takes `setting_up` seconds before the method starts."""
        budget = self.settings.budget
        rounds = -(-budget // (self.settings.refit_every or budget))
        plan = auto.plan(self.first, limit - rounds * setting_up, rounds, clock)
        self.method = plan.method
        if plan.rows is not None:
            self.rounds.offered = self.rounds.offered[plan.rows]
            self._part = plan.rows
        self.notes.append(plan.note)

    def run(self) -> Stop:
        stopped = self._buy()
        self._watch()
        return stopped

    def _buy(self) -> Stop:
        settings = self.settings
        # These need random numbers of their own, or random picks would be their own references.
        references = np.random.default_rng([settings.seed, 1]).permutation(len(self.problem.pool))
        for pick, reference in zip(self._purchases(), references, strict=False):
            self.picks.append(pick)
            self.labels.append(self._label(pick.row))
            self.first.progress(len(self.picks), settings.budget, "Selecting")
            self._unwatched += pick.row, reference
            if settings.on_shift == "stop":
                self._watch()
            if len(self.picks) == settings.budget:
                return "budget"
            if settings.on_shift == "stop" and self.monitor and self.monitor.alarmed:
                return "shift"
            if self._diminished():
                return "diminishing"
        return "no_gain"

    def _watch(self) -> None:
        """Show the monitor its pairs, fetched together since the pool may be on a cluster."""
        if self.monitor:
            points = self.rounds.pool.points[np.array(self._unwatched, np.int64)]
            for bought, reference in zip(points[::2], points[1::2], strict=True):
                self.monitor.update(bought, reference)
        self._unwatched = []

    def _diminished(self) -> bool:
        if self.settings.stop_below is None or len(self.picks) < 2 * _RECENT:
            return False
        first = sum(pick.worth for pick in self.picks[:_RECENT])
        return sum(pick.worth for pick in self.picks[-_RECENT:]) < self.settings.stop_below * first

    def _purchases(self) -> Iterator[Pick]:
        turn, rows, classifier = self.first, self.rounds.opening(), self.problem.classifier
        if self._part is not None:
            turn = replace(turn, pool=turn.pool.subset(self._part))
        if not classifier.ready and self.method not in BY_LOT:
            self.notes.append("Until two classes have labels, rows are picked for their variety.")
        while turn.budget:
            spent = len(self.picks)
            for pick in islice(picks_by(self.method, turn), self.settings.refit_every or None):
                name = classifier.name(turn.pool.labels[pick.row])
                self.predicted.append(classifier.original(name) if name else None)
                yield pick._replace(row=int(rows[pick.row]))
            if not self.settings.refit_every or len(self.picks) == spent:
                return
            self._refit()
            turn, rows = self.rounds.after_refit(self.rows, self.labels)

    def _label(self, row: int) -> Any:
        label, classifier = self.oracle(row) if self.oracle else None, self.problem.classifier
        if label is None:
            return None
        try:
            classifier.resolve(label)
        except RefusedLabel as refusal:
            self.notes.append(f"Set aside: {refusal}")
            return None
        if meant := classifier.near_miss(label):
            self.notes.append(f"The label {shown(label)} is new; did you mean {shown(meant)}?")
        return label

    def _refit(self) -> None:
        try:
            self.problem.refit(self.rows, self.labels)
            self.refitted = True
        except Exception as error:  # The user's model may raise anything.
            self.notes.append(
                f"The refit after {len(self.picks):,} purchases failed, "
                f"so the last classifier was kept: {error}"
            )
