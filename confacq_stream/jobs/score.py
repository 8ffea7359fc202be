"""Predictions for a file, and how far each can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Floats, Mask, Values
from confacq_stream._errors import InputError
from confacq_stream._settings import ClassSettings
from confacq_stream._text import shown
from confacq_stream.estimates import current
from confacq_stream.estimates.accept import RISK, certify, fewest_labels
from confacq_stream.estimates.cases import NO_CASES, Fitted
from confacq_stream.estimates.chance import NEAREST, RIGHT
from confacq_stream.estimates.folds import coded
from confacq_stream.estimates.scarcity import Scarcity, too_scarce
from confacq_stream.estimates.segments import By, Cells
from confacq_stream.estimates.wording import TOO_SCARCE
from confacq_stream.formats.tables.batches import Batch
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.jobs.select import read_usable
from confacq_stream.learning.classifier import Classifier
from confacq_stream.pool.scoring import FEWEST_LABELLED, Grouped, Scorer, refined, verdict
from confacq_stream.records.purchase import Bought, learnable
from confacq_stream.store.given import Given, start_classifier, stored_books
from confacq_stream.store.ledger.view import LedgerView

_WILD = 100  # times the usual distance to the labelled rows


class Scored(NamedTuple):
    """The rows to score, and a fair sample like them with its labels, if one was given."""

    batch: Batch
    labelled: tuple[Values, list[Any]] | None
    grouped: Grouped | None

    @classmethod
    def read(
        cls, path: Path, labelled: Path | None, given: Given, reading: TableOptions, by: str | None
    ) -> Self:
        batch = read_usable(path, given, reading)
        known = None if labelled is None else read_usable(labelled, given, reading, labelled=True)
        if known is not None and not known.has_labels:
            raise InputError(f"{labelled} has no column {reading.label!r}: name it with `label`")
        grouped = None
        if by is not None:
            column = By.find(by, given.space.fitted, [n for n in batch.kept if n in reading.keep])
            grouped = Grouped(column, _cells(column, batch), _cells(column, known) if known else ())
        if known is None:
            return cls(batch, None, grouped)
        return cls(batch, (known.values, [*map(known.label, range(len(known)))]), grouped)

    def unlabelled(self) -> Values:
        """A model that learns from the scored rows must see the sample alike, or it is no test."""
        if self.labelled is None:
            return self.batch.values
        return np.vstack([self.batch.values, self.labelled[0]])


def _cells(by: By, batch: Batch) -> Cells:
    if by.feature:
        return by.cells(batch.values)
    return batch.kept[by.name].to_list() if by.name in batch.kept else ()


@dataclass
class Basis:
    """What rows are scored by."""

    given: Given
    scorer: Scorer
    fitted: Fitted
    fair: Floats = field(default_factory=NO_CASES.copy)  # to certify on
    like: Floats = field(default_factory=NO_CASES.copy)  # behind `fitted`
    drawn: list[Bought] = field(default_factory=list)  # at random, to certify on
    bought: list[Values] = field(default_factory=list)  # a state's purchases
    scarcity: Scarcity = field(default_factory=Scarcity)
    cannot_tell: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_training(cls, given: Given, settings: ClassSettings, scored: Scored) -> Self:
        if not (given.labels or settings.classes or given.space.remote_classes):
            column = shown(given.label_column)
            raise InputError(f"`train` has no labels in the column {column}; `label` names another")
        classifier = start_classifier(given, settings, scored.unlabelled())
        scorer = Scorer(classifier, given.train, given.labels, settings.seed)
        codes = coded(classifier, given.labels)
        basis = cls(given, scorer, scorer.by_folds(), like=scorer.folds)
        basis.scarcity = scorer.scarcity
        if classifier.can_refit and too_scarce(codes):
            basis.cannot_tell = TOO_SCARCE
        if not given.labels:
            basis.cannot_tell = "it goes by the classes' names alone; `labelled` would measure it"
        return basis

    @classmethod
    def of_state(
        cls, folder: Path, model: str | None, accept: float | None, cost: Sequence[str] = ()
    ) -> Self:
        """To certify `accept`, fair purchases are withheld from the classifier and its chances."""
        with LedgerView.open(folder) as ledger:
            given, books = ledger.given(), stored_books(ledger, model, cost)
        evidence, classifier = books.assessment.evidence, books.classifier
        bought = learnable(books.examples)
        is_fair, since = books.policy.is_uniform_draw, evidence.changed_at or 0
        fair = [p for p in bought if p.number >= since and is_fair(p.reason)]
        if evidence.taught:
            fair = fair[max(0, len(fair) - (len(given.labels) + len(bought)) // 2) :]

        def scorer_without(held: list[Bought], fit: Callable[..., Classifier] | None) -> Scorer:
            numbers = {purchase.number for purchase in held}
            rest = [purchase for purchase in bought if purchase.number not in numbers]
            values = np.vstack([given.train, *(purchase.values for purchase in rest)])
            labels = [*given.labels, *(purchase.label for purchase in rest)]
            if fit:  # The metric has seen the held labels too, so this does without it.
                return Scorer(fit(values, labels), values, labels, books.settings.seed)
            return Scorer(classifier, values, labels, books.settings.seed, evidence.scales)

        if accept is None or len(fair) < fewest_labels(accept):  # then no test can pass
            basis = cls(given, scorer_without([], None), evidence.fit(thorough=True))
        elif evidence.taught:
            scorer = scorer_without(fair, partial(classifier.fitted_copy, blind=True))
            basis = cls(given, scorer, scorer.by_folds())
            basis.notes.append(
                f"To be tested on them, the model was fitted without {len(fair):,} fair purchases. "
                "With `labelled`, it keeps them."
            )
        else:
            held = [purchase.number for purchase in fair]
            basis = cls(given, scorer_without(fair, None), evidence.fit(without=held))
        basis.drawn = fair if accept is not None else []
        basis.scarcity, basis.bought = evidence.scarcity, [p.values for p in books.purchases]
        basis.cannot_tell = books.assessment.lacking(basis.fitted.cases)
        basis.like = evidence.folds if evidence.changed_at is None else evidence.arrivals(since)
        return basis

    def take_labelled(self, cases: Floats, to_certify: bool) -> None:
        """Fit the chance of being right to these cases, unless they are needed to certify it.

        Even then a fifth is used for the fit, if it has too few others.
        """
        self.like, self.cannot_tell = cases, None
        if to_certify:
            spared = np.zeros(len(cases), np.bool_)
            spared[::5] = self.fitted.cases < FEWEST_LABELLED and len(cases) >= 400
            self.fair = self.like = cases[~spared]
            cases = cases[spared]
        if len(cases):
            self.fitted, self.scarcity = refined(self.fitted, cases), Scarcity()


def score_file(
    scored: Scored, basis: Basis, accept: float | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns of `score --out`, and the object of `score --json`."""
    (batch, labelled, grouped), scorer = scored, basis.scorer
    codes, signals = scorer.signals(batch.values)
    note = ""
    if labelled is not None:
        cases, note = scorer.checked_cases(*labelled, batch.values)
        basis.take_labelled(cases, accept is not None)
    elif basis.drawn:
        values = np.array([purchase.values for purchase in basis.drawn])
        labels = [purchase.label for purchase in basis.drawn]
        basis.fair, note = scorer.fair_cases(values, labels, batch.values)
    if note:
        basis.notes.append(note)
    chances = basis.fitted.chance.of(signals)
    confidences = scorer.measure(batch.values).confidences()
    columns = {
        "id": list(batch.ids),
        "predicted": [scorer.classifier.classes[code] for code in codes],
        "confidence": confidences,
        "row": batch.rows,
        "probability_correct": chances,
    }
    usual = np.quantile(signals[:, NEAREST], 0.9)
    tame = signals[:, NEAREST] <= (_WILD * usual or np.inf)
    fitted, judged = _accuracy(basis, signals)
    if labelled is None and grouped and grouped.by.feature:
        grouped = grouped._replace(labelled=grouped.by.cells(basis.bought))
    estimates = judged | scorer.estimates(fitted, judged["current_accuracy"], batch.values, grouped)
    summary = {
        "seen": len(batch),
        "rejected": len(batch.rejected),
        "mean_confidence": confidences[tame].mean(),
        "negative": (confidences < 0).sum(),
        **judged,
        "estimates": estimates,
        "accept": None,
    }
    if not scorer.has_labels:  # The classes' names are all there is.
        columns["confidence"], summary["mean_confidence"] = [None] * len(batch), None
        if not basis.fitted.cases:
            columns["probability_correct"] = [None] * len(batch)
    if accept is not None:
        columns["accept"], summary["accept"] = _accepted(basis, signals, accept)
    return columns, summary | {"notes": [*basis.given.notes, *basis.notes]}


def _accuracy(basis: Basis, signals: Floats) -> tuple[Fitted, dict[str, Any]]:
    fitted, scarcity, reason = basis.fitted, basis.scarcity, basis.cannot_tell
    if len(basis.fair) >= FEWEST_LABELLED and basis.like is basis.fair:
        fitted, scarcity = refined(fitted, basis.fair), Scarcity()
    return fitted, verdict(fitted, signals, basis.like, scarcity, reason)


def _accepted(basis: Basis, signals: Floats, accuracy: float) -> tuple[Mask, dict[str, Any]]:
    chance, fair = basis.fitted.chance, basis.fair
    chances = chance.of(signals)
    cutoff, more = certify(chances, chance.of(fair), fair[:, RIGHT] > 0, accuracy)
    if current.is_foreign(signals, fair):
        basis.notes.append("Nothing is accepted: the fair labels are of rows unlike these.")
        cutoff, more = np.inf, fewest_labels(accuracy)
    accepted = chances >= cutoff
    return accepted, {
        "accuracy": accuracy,
        "risk": RISK,
        "accepted": accepted.sum(),
        "share": accepted.mean(),
        "cutoff": cutoff if accepted.any() else None,
        "fair_labels": len(fair),
        "more_labels": more,
    }
