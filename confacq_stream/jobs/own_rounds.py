"""The rounds that `select` runs by itself, when it has a labeller at hand.

Every step is decided from the ledger, so a run that was killed goes on where it stopped.
"""

import logging
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from confacq_stream._arrays import Indices
from confacq_stream.books.answers import ballots
from confacq_stream.jobs.pool_labels import CHECK, PoolLabels
from confacq_stream.jobs.select import as_selection
from confacq_stream.jobs.selection_ledger import OpenSelection
from confacq_stream.labellers.llm import Llm
from confacq_stream.replay.llm_rounds import question_of
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.status import lagging, llm_usage

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # a line for each round is the progress that a log file gets

# A round is at most a tenth of the budget. Early ones are smaller, as each label then tells more.
_ROUNDS, _SMALLEST_ROUND, _EARLY_ROUND, _GROWTH = 10, 10, 50, 1 / 3
# The last tenth of the budget is drawn at random, to measure the model. 200 rows give ± 5 points.
_SMALLEST_CHECK, _LARGEST_CHECK = 20, 200


class OwnRounds:
    """Rows are numbered as in `PoolLabels`. A round is added, and then finished."""

    def __init__(self, opened: OpenSelection) -> None:
        self.opened, self._state, self._books = opened, opened.state, opened.state.books
        self._pool, self._job = opened.pool, opened.pool.job
        self.labels = PoolLabels(self._state, self._pool, opened.by_llm)
        self._told = len(opened.own)
        self.notes = [*self._pool.notes, *opened.notes]
        if self._job.llm and self._pool.batch.has_labels and not self.labels.written:
            self.notes.append("The pool's label column is not used, as the LLM is the labeller.")

    @property
    def tally(self) -> dict[str, Any]:
        return llm_usage(self._state.ledger.counts())

    @property
    def left(self) -> int:
        return max(0, self._job.settings.budget - len(self.opened.own)) * self._job.buys

    @property
    def check_size(self) -> int:
        budget = min(self._job.settings.budget, len(self.labels))
        return min(_LARGEST_CHECK, max(budget // _ROUNDS, min(_SMALLEST_CHECK, budget // 3)))

    def catch_up(self) -> None:
        """Learn the labels that are in the pool, and finish a round that was stopped."""
        unbought = {
            int(self._pool.offered[row]): label
            for row, label in self.labels.written.items()
            if not self._books.find(self.labels.ids[row])
        }
        if unbought:
            with self._books.one_refit():
                self.notes += self.opened.teach(unbought)
        if self.opened.rounds:
            self.opened.commit(self._state.ledger.facts().get("unwritten"))
            self.finish_round()

    def spend_all(self) -> dict[str, Any]:
        if 0 < len(everything := self.without_copies(self.rest())) <= self.left:
            self.add(everything, "every-row")
            self.finish_round()
        while (size := self.learning_size()) and self.learn(size):
            pass
        is_checked = [each.method for each in self.opened.rounds[-1:]] == [CHECK]
        if self.left <= self.check_size or not is_checked:
            self.draw(min(self.check_size, self.left))
            self.finish_round()
        return self.labels.publish(self.labels.guesses())

    def summary(self, result: dict[str, Any]) -> dict[str, Any]:
        spend, notes = self._books.status(), list(dict.fromkeys(self.notes))
        if spend["refit_error"]:
            notes.append(f"The last refit failed, and the model stays: {spend['refit_error']}")
        if not result.get("accept") and (lag := lagging(result.get("local_agreement"))):
            notes.append(f"Warning: {lag}. Raise `budget`, or have `accept` find what it takes.")
        return {
            **self._pool.counts(len(self.opened.own)),
            "round": len(self.opened.rounds),
            "labelled": spend["labelled"],
            "skipped": spend["skipped"],
            "pending": spend["pending"],
            "llm": self.tally if self.labels.by_llm else None,
            **result,
            "notes": notes,
        }

    def rest(self) -> Indices:
        return np.flatnonzero(~self.labels.asked())

    def learning_size(self) -> int:
        settings, spent = self._job.settings, len(self.opened.own)
        tenth = max(_SMALLEST_ROUND, ceil(min(settings.budget, len(self.labels)) / _ROUNDS))
        usual = settings.refit_every or min(tenth, max(_EARLY_ROUND, int(_GROWTH * spent)))
        return max(0, min(usual, self.left - self.check_size))

    def learn(self, size: int) -> bool:
        """Buy a round by the objective. Says whether another may be worth buying."""
        unasked, goes_on = self._pool.offered[self.rest()], False
        if size := min(size, len(unasked)):
            once = {"budget": size, "refit_every": 0, "certify": False}
            job = self._job._replace(settings=self._job.settings.model_copy(update=once))
            pool = replace(self._pool, job=job, offered=unasked)
            selection = pool.select(self.opened.problem(pool))
            if len(selection.rows):
                self.opened.add(selection, pool)
            if not (goes_on := selection.stopped == "budget"):
                self.notes.append(
                    "It stopped learning early, as no more rows seemed worth a label."
                )
        self.finish_round()
        return goes_on

    def draw(self, count: int) -> list[int]:
        """Add a round of random rows. Copies among them count, but are not bought."""
        rest, seeds = self.rest(), [self._job.settings.seed, len(self._books.purchases)]
        rows = np.random.default_rng(seeds).permutation(rest)[:count]
        if len(rows):
            self.add(self.without_copies(rows), CHECK, rest)
        return list(rows.tolist())

    def add(self, rows: Indices, method: str, among: Indices | None = None) -> None:
        """Add a round of these very rows, which were chosen from `among`."""
        among, classifier = np.sort(rows) if among is None else among, self._books.classifier
        predicted = [
            classifier.name(code) or None for code in classifier.predict(self.labels.values[rows])
        ]
        selection = as_selection(among.searchsorted(rows), predicted, method)
        self.opened.add(selection, replace(self._pool, offered=self._pool.offered[among]))

    def finish_round(self) -> None:
        """Store what was added, have the LLM answer it, and learn from that with one refit."""
        spent, budget = len(self.opened.own), self._job.settings.budget
        if self._books.spend.has_changed:
            self.opened.commit(None)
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
        cast, own = ballots(ledger.answers()), self.opened.own[:budget]
        bought = [self._books.purchases[number] for number in own]
        # People who tie on a label reopen its request, but the LLM has been paid for it.
        llm.asked |= {p.id for p in bought if p.state != "pending" or cast[p.number].votes}
        found = filter(None, (ledger.find(p.id) for p in bought if p.id not in llm.asked))
        questions = [question_of(*each) for each in found]
        llm.ask(questions)
        done = len(own) - len(questions)
        for replies in llm.replies():
            progress = Checkpoint(counts=llm.take_tally())
            for reply in replies:
                self._state.answers.take(progress.answers, *reply)
            self._state.commit(progress)
            self._job.progress(done := done + len(replies), budget, "Asking the LLM")

    def without_copies(self, rows: Indices) -> Indices:
        return rows[np.sort(np.unique(self.labels.originals[rows], return_index=True)[1])]
