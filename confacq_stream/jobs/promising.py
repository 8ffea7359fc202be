"""`select --accept`: learn, test the model on random rows, and send what the test leaves."""

import hashlib
from math import floor
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream.estimates.accept import RISK
from confacq_stream.estimates.chance import GAP, RIGHT
from confacq_stream.estimates.folds import coded
from confacq_stream.estimates.signals import Labelled, signals
from confacq_stream.jobs.own_rounds import OwnRounds
from confacq_stream.jobs.pool_labels import Guesses
from confacq_stream.pool import promise
from confacq_stream.records.purchase import learnable

_STEERING = 0.2  # of each round under `accept` is drawn at random, to tell when to stop learning


class _Check(NamedTuple):
    """The random rows on which a promise is tested. The model for it learnt none of them."""

    pool: str  # a digest: they are no fair test of another pool
    first: int  # the number of the first purchase that the model did not learn
    rows: list[int]


class Promising:
    def __init__(self, rounds: OwnRounds, accept: float) -> None:
        self._rounds, self._accept, self._labels = rounds, accept, rounds.labels
        self._state, self._books = rounds.opened.state, rounds.opened.state.books

    def run(self) -> dict[str, Any]:
        rounds, stored = self._rounds, self._state.ledger.facts().get("check")
        if stored and _Check(*stored).pool == self._digest():
            check = _Check(*stored)
        else:
            guesses, plan, is_affordable = self._learn()
            if not is_affordable:
                return self._verdict(guesses, sum(plan) - rounds.left)
            check = _Check(self._digest(), len(self._books.purchases), rounds.draw(plan.draw))
            rounds.opened.facts["check"] = check  # it is stored with its purchases
            rounds.opened.commit(None)
            rounds.finish_round()
        guesses, cases = self._tested(check)
        while len(due := self._due(check, guesses)) and rounds.left:
            rounds.add(due[: rounds.left], "least-sure")
            rounds.finish_round()
        least = guesses.signals[rounds.rest(), GAP].min(initial=np.inf)
        fair = cases[cases[:, GAP] >= least, RIGHT] > 0  # of the rows like those it keeps
        guesses = guesses._replace(chance=self._labels.calibrated(cases), fair=fair)
        return self._verdict(guesses, len(due))

    def _learn(self) -> tuple[Guesses, promise.Plan, bool]:
        """Until it is time for the test, or the budget proves too small for one."""
        rounds, can_learn, is_measured = self._rounds, True, False
        while True:
            guesses, rest = self._labels.guesses(), rounds.rest()
            chance = guesses.chance
            chances = chance.of(guesses.signals[rest]) if chance else np.zeros(len(rest))
            plan = promise.cheapest_plan(chances, max(0, self._allowed()))
            # Learning mends about as many errors as sending does, so the exact moment to stop
            # matters little, and stopping early guards against chances that are too low.
            size = rounds.learning_size() * can_learn
            is_time = plan.send <= max(size, len(rounds.opened.own) / 2)
            is_worth_trying = is_time and 0 < plan.draw <= rounds.left
            if is_worth_trying or ((is_time or not size) and sum(plan) <= rounds.left):
                return guesses, plan, True
            if size:
                can_learn = rounds.learn(size - len(rounds.draw(int(_STEERING * size))))
            elif rounds.left and not is_measured:
                rounds.draw(min(rounds.check_size, rounds.left))
                rounds.finish_round()
                is_measured = True
            else:
                return guesses, plan, False

    def _digest(self) -> str:
        rows = self._labels.ids, sorted(self._labels.given)
        return hashlib.sha256(repr(rows).encode()).hexdigest()

    def _allowed(self) -> int:
        """How many of the unasked rows may be wrong. A skip has no label to agree with."""
        counted = len(self._labels) - self._books.status()["skipped"]
        return floor(round((1 - self._accept) * counted, 6)) - len(self._books.spend.pending)

    def _tested(self, check: _Check) -> tuple[Guesses, Floats]:
        """By the model as it was before the check, with its cases. A later one was not tested."""
        given, classifier = self._state.given, self._books.classifier
        taught = learnable(each for each in self._books.examples if each.number < check.first)
        values = np.vstack([given.train, *(each.values for each in taught)])
        labels = [*given.labels, *(each.label for each in taught)]
        if not self._books.refits.frozen:
            classifier = classifier.fitted_copy(values, labels, blind=True)
        scales = self._books.assessment.evidence.scales
        labelled = Labelled(classifier.space.points(values), coded(classifier, labels), scales)
        codes, found = signals(classifier, self._labels.values, labelled)
        known = self._labels.answers()[1]
        rows = [row for row in check.rows if known[row]]
        right = codes[rows] == coded(classifier, [known[row] for row in rows])
        cases = np.column_stack([found[rows], right])
        return Guesses(codes, found, None, right), cases

    def _due(self, check: _Check, guesses: Guesses) -> Indices:
        """The rows that are yet to be bought for the promise to hold, least sure first."""
        rest, known = np.flatnonzero(~self._labels.asked(check.first)), self._labels.answers()[1]
        # The order must owe nothing to the check, so it is not by the chances.
        ranked = rest[np.argsort(-guesses.signals[rest, GAP], kind="stable")]
        name = self._books.classifier.name
        wrong = np.array([known[row] != name(guesses.codes[row]) for row in ranked], np.bool_)
        allowed = max(0, self._allowed())
        rows = ranked[promise.to_send(np.isin(ranked, check.rows), wrong, allowed)]
        return self._rounds.without_copies(rows[~self._labels.asked()[rows]])

    def _verdict(self, guesses: Guesses, short: int) -> dict[str, Any]:
        kept, wanted = not short and self._allowed() >= 0, f"{100 * self._accept:g}%"
        if short:
            enough = len(self._rounds.opened.own) + self._rounds.left + short
            self._rounds.notes.append(
                f"The budget was too small to promise {wanted}. A `budget` of about "
                f"{enough:,} would do, with `resume`."
            )
        elif not kept:
            self._rounds.notes.append(
                f"Too many bought rows still have no label to promise {wanted}."
            )
        found = {"agreement": self._accept, "risk": RISK, "kept": kept, "more_labels": short}
        return self._labels.publish(guesses) | {"accept": found}
