"""Selection with a labeller at hand, so that the rounds run by themselves.

Every step is decided from the ledger, so a run that was killed goes on where it stopped.
"""

import hashlib
import logging
from dataclasses import replace
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._errors import InputError
from confacq_stream._stopwatch import Stopwatch
from confacq_stream.books.answers import ballots
from confacq_stream.estimates.accept import RISK
from confacq_stream.estimates.chance import GAP, RIGHT
from confacq_stream.estimates.folds import coded
from confacq_stream.estimates.signals import Labelled, signals
from confacq_stream.jobs.export import export_round
from confacq_stream.jobs.pool_labels import CHECK, Guesses, PoolLabels
from confacq_stream.jobs.select import SelectJob
from confacq_stream.jobs.select_rounds import Keeping, OpenSelection, open_selection
from confacq_stream.labellers.llm import Llm
from confacq_stream.labellers.queue import Question
from confacq_stream.pool import promise
from confacq_stream.pool.selection import Selection
from confacq_stream.records.purchase import learnable
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.status import lagging, llm_usage

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # a line for each round is the progress that a log file gets

# A round is at most a tenth of the budget. Early ones are smaller, as each label then tells more.
_ROUNDS, _SMALLEST_ROUND, _EARLY_ROUND, _GROWTH = 10, 10, 50, 1 / 3
# The last tenth of the budget is drawn at random, to measure the model. 200 rows give ± 5 points.
_SMALLEST_CHECK, _LARGEST_CHECK = 20, 200
_STEERING = 0.2  # of each round under `accept` is drawn at random, to tell when to stop learning


class _Check(NamedTuple):
    """The random rows on which a promise is tested. The model for it learnt none of them."""

    pool: str  # a digest: they are no fair test of another pool
    first: int  # the number of the first purchase that the model did not learn
    rows: list[int]


def select_labelled(job: SelectJob, keeping: Keeping) -> dict[str, Any]:
    """The labeller is an LLM or the pool's label column. A job that does not buy needs neither."""
    with open_selection(job, keeping) as opened, Stopwatch().running() as clock:
        run = _Run(opened)
        try:
            run.catch_up()
            result = run.spend_all() if job.accept is None else run.keep_promise(job.accept)
        except (ConnectionError, InputError, KeyboardInterrupt):
            if run.tally["calls"]:
                log.warning("The answers so far are kept in %s: add `resume`.", keeping.folder)
            raise
        if job.out:
            export_round(opened.state.ledger, job.out, min(opened.own, default=0), job.spreadsheet)
        return run.summary(result) | {"seconds": clock()}


class _Run:
    def __init__(self, opened: OpenSelection) -> None:
        self._opened, self._state, self._books = opened, opened.state, opened.state.books
        self._pool, self._job = opened.pool, opened.pool.job
        self._labels = PoolLabels(self._state, self._pool, opened.by_llm)
        self._told = len(opened.own)
        self._notes = [*self._pool.notes, *opened.notes]
        if self._job.llm and self._pool.batch.has_labels and not self._labels.written:
            self._notes.append("The pool's label column is not used, as the LLM is the labeller.")

    @property
    def tally(self) -> dict[str, Any]:
        return llm_usage(self._state.ledger.counts())

    @property
    def _left(self) -> int:
        return max(0, self._job.settings.budget - len(self._opened.own)) * self._job.buys

    @property
    def _check_size(self) -> int:
        budget = min(self._job.settings.budget, len(self._labels))
        return min(_LARGEST_CHECK, max(budget // _ROUNDS, min(_SMALLEST_CHECK, budget // 3)))

    def catch_up(self) -> None:
        """Learn the labels that are in the pool, and finish a round that was stopped."""
        if written := self._labels.written:
            with self._books.one_refit():
                for row, label in written.items():
                    if not self._books.find(self._labels.ids[row]):
                        at = int(self._pool.offered[row])
                        self._opened.teach(at, self._labels.values[row], label)
        if self._opened.rounds:
            self._opened.commit(self._state.ledger.facts().get("unwritten"))
            self._finish_round()

    def spend_all(self) -> dict[str, Any]:
        if 0 < len(everything := self._without_copies(self._rest())) <= self._left:
            self._add(everything, "every-row")
            self._finish_round()
        while (size := self._learning_size()) and self._learn(size):
            pass
        is_checked = [each.method for each in self._opened.rounds[-1:]] == [CHECK]
        if self._left <= self._check_size or not is_checked:
            self._draw(min(self._check_size, self._left))
            self._finish_round()
        return self._labels.publish(self._labels.guesses())

    def keep_promise(self, accept: float) -> dict[str, Any]:
        """Learn, test the model on random rows, and send the labeller what the test leaves."""
        stored = self._state.ledger.facts().get("check")
        check = _Check(*stored) if stored and stored[0] == self._digest() else None
        can_learn, is_measured = True, False
        while check is None:
            guesses, rest = self._labels.guesses(), self._rest()
            chances = (
                guesses.chance.of(guesses.signals[rest]) if guesses.chance else np.zeros(len(rest))
            )
            plan = promise.cheapest_plan(chances, max(0, self._allowed(accept)))
            # Learning mends about as many errors as sending does, so the exact moment to stop
            # matters little, and stopping early guards against chances that are too low.
            size = self._learning_size() * can_learn
            is_time = plan.send <= max(size, len(self._opened.own) / 2)
            if (is_time and 0 < plan.draw <= self._left) or (
                (is_time or not size) and sum(plan) <= self._left
            ):
                check = _Check(self._digest(), len(self._books.purchases), self._draw(plan.draw))
                self._opened.facts["check"] = check  # it is stored with its purchases
                self._opened.commit(None)
                self._finish_round()
            elif size:
                can_learn = self._learn(size - len(self._draw(int(_STEERING * size))))
            elif self._left and not is_measured:
                self._draw(min(self._check_size, self._left))
                self._finish_round()
                is_measured = True
            else:
                return self._verdict(guesses, accept, sum(plan) - self._left)
        guesses, cases = self._tested(check)
        while len(due := self._due(check, guesses, accept)) and self._left:
            self._add(due[: self._left], "least-sure")
            self._finish_round()
        least = guesses.signals[self._rest(), GAP].min(initial=np.inf)
        guesses = guesses._replace(fair=cases[cases[:, GAP] >= least, RIGHT] > 0)
        return self._verdict(guesses, accept, len(due))

    def summary(self, result: dict[str, Any]) -> dict[str, Any]:
        spend, notes = self._books.status(), list(dict.fromkeys(self._notes))
        if spend["refit_error"]:
            notes.append(f"The last refit failed, and the model stays: {spend['refit_error']}")
        if not result.get("accept") and (lag := lagging(result.get("local_agreement"))):
            notes.append(f"Warning: {lag}. Raise `budget`, or have `accept` find what it takes.")
        return {
            **self._pool.counts(len(self._opened.own)),
            "round": len(self._opened.rounds),
            "labelled": spend["labelled"],
            "skipped": spend["skipped"],
            "pending": spend["pending"],
            "llm": self.tally if self._labels.by_llm else None,
            **result,
            "notes": notes,
        }

    def _rest(self) -> Indices:
        return np.flatnonzero(~self._labels.asked())

    def _learning_size(self) -> int:
        settings, spent = self._job.settings, len(self._opened.own)
        tenth = max(_SMALLEST_ROUND, ceil(min(settings.budget, len(self._labels)) / _ROUNDS))
        usual = settings.refit_every or min(tenth, max(_EARLY_ROUND, int(_GROWTH * spent)))
        return max(0, min(usual, self._left - self._check_size))

    def _learn(self, size: int) -> bool:
        """Buy a round by the objective. Says whether another may be worth buying."""
        unasked, goes_on = self._pool.offered[self._rest()], False
        if size := min(size, len(unasked)):
            once = {"budget": size, "refit_every": 0, "certify": False}
            job = self._job._replace(settings=self._job.settings.model_copy(update=once))
            pool = replace(self._pool, job=job, offered=unasked)
            selection = pool.select(self._opened.problem(pool))
            if len(selection.rows):
                self._opened.add(selection, pool)
            if not (goes_on := selection.stopped == "budget"):
                self._notes.append(
                    "It stopped learning early, as no more rows seemed worth a label."
                )
        self._finish_round()
        return goes_on

    def _draw(self, count: int) -> list[int]:
        """Add a round of random rows. Copies among them count, but are not bought."""
        rest, seeds = self._rest(), [self._job.settings.seed, len(self._books.purchases)]
        rows = np.random.default_rng(seeds).permutation(rest)[:count]
        if len(rows):
            self._add(self._without_copies(rows), CHECK, rest)
        return list(rows.tolist())

    def _add(self, rows: Indices, method: str, among: Indices | None = None) -> None:
        """Add a round of these very rows, which were chosen from `among`."""
        among, classifier = np.sort(rows) if among is None else among, self._books.classifier
        codes, zeros = classifier.predict(self._labels.values[rows]), np.zeros(len(rows))
        selection = Selection(
            among.searchsorted(rows), [classifier.name(code) or None for code in codes],
            labels=[None] * len(rows), gains=zeros, curve=zeros, confidence=0, evaluation_rows=0,
            method=method, stopped="budget", shift=None, seconds=0,
        )  # fmt: skip
        self._opened.add(selection, replace(self._pool, offered=self._pool.offered[among]))

    def _finish_round(self) -> None:
        """Store what was added, have the LLM answer it, and learn from that with one refit."""
        spent, budget = len(self._opened.own), self._job.settings.budget
        if self._books.spend.has_changed:
            self._opened.commit(None)
        # A kill may have come between a round's last answer and its refit.
        if self._books.spend.pending or self._books.refits.is_due(at_once=True):
            with self._books.one_refit():
                if self._job.llm:
                    self._ask(self._job.llm)
                self._job.progress(spent, budget, "Learning")
            self._state.commit(Checkpoint(), history=True)
        if spent > self._told:
            self._told = spent
            log.info("Spent %s of %s.", f"{spent:,}", f"{budget:,}")

    def _ask(self, llm: Llm) -> None:
        ledger, budget = self._state.ledger, self._job.settings.budget
        cast, own = ballots(ledger.answers()), self._opened.own[:budget]
        bought = [self._books.purchases[number] for number in own]
        # People who tie on a label reopen its request, but the LLM has been paid for it.
        llm.asked |= {p.id for p in bought if p.state != "pending" or cast[p.number].votes}
        found = filter(None, (ledger.find(p.id) for p in bought if p.id not in llm.asked))
        questions = [Question(p.id, None, None, s.features, s.payload) for p, s in found]
        llm.ask(questions)
        done = len(own) - len(questions)
        for replies in llm.replies():
            progress = Checkpoint(counts=llm.take_tally())
            for reply in replies:
                self._state.answers.take(progress.answers, *reply)
            self._state.commit(progress)
            self._job.progress(done := done + len(replies), budget, "Asking the LLM")

    def _digest(self) -> str:
        rows = self._labels.ids, sorted(self._labels.given)
        return hashlib.sha256(repr(rows).encode()).hexdigest()

    def _allowed(self, accept: float) -> int:
        """How many of the unasked rows may be wrong. A skip has no label to agree with."""
        counted = len(self._labels) - self._books.status()["skipped"]
        return floor(round((1 - accept) * counted, 6)) - len(self._books.spend.pending)

    def _tested(self, check: _Check) -> tuple[Guesses, Floats]:
        """By the model as it was before the check, with its cases. A later one was not tested."""
        given, classifier = self._state.given, self._books.classifier
        taught = learnable(each for each in self._books.examples if each.number < check.first)
        values = np.vstack([given.train, *(each.values for each in taught)])
        labels = [*given.labels, *(each.label for each in taught)]
        if not self._books.refits.frozen:
            classifier = classifier.fitted_copy(values, labels, blind=True)
        labelled = Labelled(classifier.space.points(values), coded(classifier, labels))
        codes, found = signals(classifier, self._labels.values, labelled)
        known = self._labels.answers()[1]
        rows = [row for row in check.rows if known[row]]
        right = codes[rows] == coded(classifier, [known[row] for row in rows])
        cases = np.column_stack([found[rows], right])
        return Guesses(codes, found, self._labels.calibrated(cases), right), cases

    def _due(self, check: _Check, guesses: Guesses, accept: float) -> Indices:
        """The rows that are yet to be bought for the promise to hold, least sure first."""
        rest, known = np.flatnonzero(~self._labels.asked(check.first)), self._labels.answers()[1]
        # The order must owe nothing to the check, so it is not by the chances.
        ranked = rest[np.argsort(-guesses.signals[rest, GAP], kind="stable")]
        name = self._books.classifier.name
        wrong = np.array([known[row] != name(guesses.codes[row]) for row in ranked], np.bool_)
        allowed = max(0, self._allowed(accept))
        rows = ranked[promise.to_send(np.isin(ranked, check.rows), wrong, allowed)]
        return self._without_copies(rows[~self._labels.asked()[rows]])

    def _without_copies(self, rows: Indices) -> Indices:
        return rows[np.sort(np.unique(self._labels.originals[rows], return_index=True)[1])]

    def _verdict(self, guesses: Guesses, accept: float, short: int) -> dict[str, Any]:
        kept, wanted = not short and self._allowed(accept) >= 0, f"{100 * accept:g}%"
        if short:
            self._notes.append(
                f"The budget was too small to promise {wanted}. A `budget` of about "
                f"{len(self._opened.own) + self._left + short:,} would do, with `resume`."
            )
        elif not kept:
            self._notes.append(f"Too many bought rows still have no label to promise {wanted}.")
        found = {"agreement": accept, "risk": RISK, "kept": kept, "more_labels": short}
        return self._labels.publish(guesses) | {"accept": found}
