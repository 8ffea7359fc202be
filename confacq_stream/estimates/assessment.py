"""How good the classifier is: each prediction's chance of being right, and what follows from it.

It keeps its own rows and radii, so it changes no purchase unless the policy asks it for chances.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from confacq_stream._arrays import Codes, Floats, Mask, Values
from confacq_stream.estimates import current
from confacq_stream.estimates.auditing import Auditing, for_rare_classes
from confacq_stream.estimates.cases import LEARNT, NUMBER, PREDICTED, Fitted, fading
from confacq_stream.estimates.classes import Tally
from confacq_stream.estimates.current import Rows
from confacq_stream.estimates.estimates import WeightedSample
from confacq_stream.estimates.evidence import Evidence
from confacq_stream.estimates.forecast import Losses, with_loss
from confacq_stream.estimates.learning_curve import LearningCurve, with_point
from confacq_stream.estimates.segments import By, Cells, Known, as_they_are, reported
from confacq_stream.estimates.stream_sample import RECENT_ROWS, StreamSample, Sums
from confacq_stream.estimates.wording import TOO_SCARCE
from confacq_stream.features.probabilities import unpaired
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Bought, Examples
from confacq_stream.records.snapshot import Part, Stored

_FEWEST_ROWS, _FEWEST_ROWS_AFTER_A_CHANGE = 25, 10
_FEWEST_CASES, _FEWEST_AFTER_A_CHANGE = 20, 5
_SHARE_DRAWN = 0.2  # of the fair draw, once there are enough recent rows
_LABELS_PER_REFRESH, _LABELS_PER_LOOK = 25, 5
# It is no surprise that a model was often wrong while it had under this share of its labels.
_LIKE_MODEL = 2 / 3

_STALE = {"stale": True}
_UNCHECKED = "too few labels have been checked against it"
_DRIFTED = "the stream has drifted"
_FOREIGN = "the stream is unlike the training rows"
_MEANING = "new labels disagree with those of similar rows"
_SURPRISING = "the classifier's accuracy has changed without warning"


class Assessment(Part):
    STORED = {
        "verdict": "_verdict",
        "cause": "_cause",
        "cases": "_cases",
        "estimates": "_estimates",
        "new_labels": "_new_labels",
        "judged_at": "_judged_at",
        "mean_spread": "_mean_spread",
        "losses": "_losses",
        "least_spreads": "_least_spreads",
    }

    def __init__(
        self,
        classifier: Classifier,
        train: Values,
        labels: Sequence[str],
        evaluation: Values | None,
        test: tuple[Values, Sequence[str]] | None,
        examples: Examples,
        events: Events,
        seed: int,
    ) -> None:
        self._classifier, self._bought, self._events = classifier, examples.purchases, events
        self.evidence = Evidence(classifier, train, labels, examples, seed)
        self._stream = StreamSample(train[:0], whole=not self._bought)
        self._curve = None if test is None else LearningCurve(classifier, *test)
        self._auditing: Auditing | None = None
        given = train[:0] if evaluation is None else evaluation
        self.learns = True  # or else the model is frozen, and more labels can add nothing
        self._train, self._stride = train, len(given) // (2 * RECENT_ROWS) + 1
        self._given = np.array(given[:: self._stride], np.float64)
        self._verdict: dict[str, Any] = {}
        self._cause = ""  # of the latest change in the stream
        self._estimates = np.empty((0, 4))  # bought labels; the accuracy and its interval
        self._losses: Losses = []
        self._new_labels = self._judged_at = 0
        self._cases = 0.0  # how many the chances were fitted on
        self._mean_spread = 0.5  # of √(chance · (1 − chance)), over recent samples
        self._least_spreads = np.zeros(1)  # by predicted class; the last is for any later one

    def audit(self) -> None:
        """Labels are bought to measure the classifier: report each period, and watch for a fall."""
        self._auditing = Auditing(self._bought, self._events.tell)
        self.evidence.makes_folds = True

    def state(self) -> Stored:
        stored = super().state()
        for name, part in self._parts().items():
            stored |= {f"{name}.{key}": value for key, value in part.state().items()}
        return stored

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self._restore_parts(stored, *self._parts())
        if self._curve and not self._curve.is_begun:
            self._judge_test()

    def take_over(self, stored: Stored) -> None:
        """Keep what holds under another model: the record of the stream so far."""
        if stored:
            self._restore_parts(stored, *(name for name in self._parts() if name != "evidence"))
            self._estimates = stored["estimates"]
            self._stream.forget_rows(self._given[:0])
            if stored["evidence.changed_at"] is not None:  # the training rows are still stale
                self._note_change(stored["cause"])

    def start(self, refitted: bool = False) -> None:
        """Assess the classifier afresh. If `refitted`, it has learnt the bought labels."""
        self.evidence.start(refitted)
        self._refresh()
        self._judge_test()

    def chances(self, values: Values) -> tuple[Codes, Floats]:
        """Predictions, and the best estimate there is of each one's chance of being right."""
        codes, found = self.evidence.signals(values)
        return codes, self.evidence.fit(thorough=True).chance.of(found) * self._classifier.ready

    def spreads(self, values: Values) -> tuple[Codes, Floats]:
        """Predictions, and how much a label would tell of each, as a multiple of the mean."""
        codes, found = self.evidence.signals(values)
        if not self._classifier.ready:
            return codes, np.ones(len(codes))
        favoured: Mask | bool = True
        if self._auditing:
            favoured = self._auditing.is_short(self._classifier.classes).take(codes, mode="clip")
        return codes, self._spread(codes, found, favoured) / self._mean_spread

    def on_purchase(self, number: int, values: Values) -> float | None:
        return self.evidence.on_purchase(number, values) if self._classifier.ready else None

    def on_label(self, purchase: Bought, first: bool) -> None:
        evidence = self.evidence
        evidence.on_label(purchase, first)
        self._new_labels += 1
        # While the chances rest on few cases, a surprise is more likely their fault than a change.
        looks = self._new_labels % _LABELS_PER_LOOK == 0 and self._cases >= current.SETTLED
        if looks and current.has_collapsed(evidence.chance, evidence.arrivals(evidence.changed_at)):
            self._note_change(_SURPRISING)
        elif looks and current.has_changed_meaning(evidence.strangeness):
            self._note_change(_MEANING)
        if first and self._auditing and self._auditing.has_fallen(purchase):
            self._note_change("its accuracy has fallen")

    def before_refit(self) -> None:
        self._stream.settle(self._sums())

    def after_refit(self) -> None:
        self.evidence.take_labels(refitted=True)
        self.evidence.fold_if_due()
        self._refresh()
        self._judge_test()

    def on_step(
        self, values: Values, draws: Floats, share: float, drifted: bool, was_open: bool
    ) -> None:
        """Take the samples whose draw was under `share`. Chances change only between blocks."""
        stream = self._stream
        if drifted:
            stream.forget_recent()
            self._judged_at = 0
            self._note_change(_DRIFTED)
        if len(stream.recent) == RECENT_ROWS and not self._auditing:
            share *= _SHARE_DRAWN
        drawn = values[draws < share]
        stream.add(drawn, 1 / share, self.evidence.untaught(drawn, stream.recent) & was_open)
        by_labels = self._new_labels >= max(_LABELS_PER_REFRESH, self.evidence.labelled / 100)
        by_rows = stream.entered - self._judged_at >= np.clip(self._judged_at, 100, 2 * RECENT_ROWS)
        if by_labels or by_rows or stream.is_crowded:
            stream.settle(self._sums())
        if by_labels:
            self.evidence.take_labels(refitted=False)
        if by_labels or by_rows:
            self._refresh()

    def on_period(self, start: float) -> None:
        if self._auditing:
            self._stream.settle(self._sums())
            self._auditing.open_period(start, self._stream.sums.totals)

    def finish(self) -> None:
        """No more labels are expected for now, so judge with care. No decision depends on this."""
        self._judge(self.evidence.fit(thorough=True), self._recent())

    def lacking(self, cases: float) -> str:
        """Why so many cases are too few to judge by, if they are."""
        if self.evidence.changed_at is None:
            reason = TOO_SCARCE if self.evidence.too_scarce else _UNCHECKED
            return reason if cases < _FEWEST_CASES else ""
        if (short := current.SETTLED - int(cases)) > 0:
            return f"{self._cause}, and it takes about {short} more labels to judge it again"
        return ""

    def status(self) -> dict[str, Any]:
        totals, *by_class = self._sums()
        names = self._classifier.classes
        shares, rows = (
            {name: total for name, total in zip(names, sums.tolist(), strict=False) if total}
            for sums in by_class
        )
        known = self._stream.whole and totals.weight > 0
        mismatch = self._mismatch()
        return (_cannot_tell(mismatch) if mismatch else self._present_verdict()) | {
            "unpaired": bool(mismatch),
            "stream": {"totals": list(totals), "by_class": shares, "rows": rows} if known else None,
            "audited": bool(self._auditing),
            "fell_at": self._auditing and self._auditing.fell_at,
            "costs": self._classifier.named_costs,
            "losses": self._losses if self.learns else [],
            "periods": self._auditing.periods(totals) if self._auditing else [],
            "test": self._curve and self._curve.status(),
            "remote_model": bool(self._classifier.space.remote_classes),
        }

    def segments(self, by: By, bought: Cells, in_pool: Cells | None = None) -> dict[str, Any]:
        """`estimates.by`. The column's cells are given for the purchases, and if it is no feature,
        for the evaluation rows."""
        verdict = self._present_verdict()
        if not (overall := verdict["current_accuracy"]):
            return reported(by, "now", [], verdict["cannot_tell"])
        cells = by.cells(self._recent_rows()) if in_pool is None else in_pool[:: self._stride]
        known = Known(by.cells(self._train) if by.feature else (), bought)
        judged = self.evidence.fit(thorough=True), self._recent(), cells, known
        about = self._classifier.classes, self._classifier.named_costs
        return reported(by, "now", as_they_are(*judged, *about, overall))

    def history(self) -> dict[str, Any]:
        columns = zip(
            ("labels", "estimate", "low", "high"), self._estimates.T.tolist(), strict=True
        )
        return {"estimates": dict(columns), "test": self._curve and self._curve.history()}

    def _mismatch(self) -> str | None:
        """Why the labels cannot judge a model that is elsewhere, if they name classes otherwise."""
        if not (theirs := self._classifier.space.remote_classes):
            return None
        known = [purchase for purchase in self._bought if purchase.label is not None]
        predicted, labels = [p.predicted for p in known], [p.label for p in known]
        return unpaired(theirs, predicted, labels, self._classifier.allowed)

    def _sums(self) -> Sums:
        return self._stream.summed(self.chances_as_they_stand)

    def chances_as_they_stand(self, values: Values) -> tuple[Codes, Floats]:
        codes, found = self.evidence.signals(values)
        return codes, self.evidence.chance.of(found) * self._classifier.ready

    def _spread(self, codes: Codes, signals: Floats, favoured: Mask | bool = True) -> Floats:
        """Only the `favoured` rows are raised for being of a rare class."""
        chances = self.evidence.chance.of(signals)
        least = self._least_spreads.take(codes, mode="clip") * favoured
        return np.maximum(np.sqrt(chances * (1 - chances)), least)

    def _plan_audit(self, codes: Codes, signals: Floats) -> None:
        """Measure spreads against these rows', and raise those of rarely predicted classes."""
        self._least_spreads = np.zeros(1)
        usual = float(self._spread(codes, signals).mean())
        self._least_spreads = usual * for_rare_classes(codes, len(self._classifier.classes))
        self._mean_spread = float(self._spread(codes, signals).mean())

    def _refresh(self) -> None:
        evidence, recent = self.evidence, self._recent()
        if evidence.changed_at is None and current.is_foreign(recent.signals, evidence.folds):
            self._note_change(_FOREIGN)
        fitted = evidence.fit()
        cases = evidence.arrivals(evidence.changed_at)
        alike = cases[:, LEARNT] >= _LIKE_MODEL * evidence.learnt
        if current.is_surprising(fitted.chance, cases[alike]):
            self._note_change(_SURPRISING)
            fitted = evidence.fit()
        evidence.chance, self._cases = fitted.chance, fitted.cases
        if self._auditing and len(recent.codes):
            self._plan_audit(recent.codes, recent.signals)
        elif self._auditing and len(folds := evidence.folds):
            self._plan_audit(folds[:, PREDICTED].astype(np.int32), folds)
        self._new_labels, self._judged_at = 0, self._stream.entered
        self._judge(fitted, recent)

    def _recent_rows(self) -> Values:
        """The latest samples, or before any, the given evaluation rows."""
        return self._stream.recent if len(self._stream.recent) else self._given

    def _recent(self) -> Rows:
        return self.evidence.as_if_unbought(self._recent_rows())

    def _judge_test(self) -> None:
        if self._curve:
            fair = self.evidence.fair_among(self._curve.values, self._recent_rows())
            self._curve.judge(self.evidence.taught, fair)

    def _note_change(self, cause: str) -> None:
        self.evidence.note_change()
        self._cause, self._cases, self._losses = cause, 0.0, []
        self._verdict = _STALE

    def _present_verdict(self) -> dict[str, Any]:
        """Some streams drift all the time, so after a change it is worked out only if asked for."""
        if self._verdict != _STALE:
            return self._verdict
        return self._verdict_on(self.evidence.fit(), self._recent())

    def _judge(self, fitted: Fitted, rows: Rows) -> None:
        evidence, verdict = self.evidence, self._verdict_on(fitted, rows)
        self._verdict = verdict
        if found := verdict["current_accuracy"]:
            self._estimates = with_point(self._estimates, evidence.bought_labels, *found.values())
        if found and not verdict["unsettled"]:
            loss = Tally.from_plain(verdict["tally"]).loss(found, self._classifier.class_costs)
            self._losses = with_loss(self._losses, len(self._train), evidence.taught, *loss)

    def _verdict_on(self, fitted: Fitted, rows: Rows) -> dict[str, Any]:
        evidence, recent, names = self.evidence, rows.signals, self._classifier.classes
        reason, latest = self.lacking(fitted.cases), evidence.arrivals()
        has_changed = evidence.changed_at is not None
        if not self._classifier.ready:
            return _cannot_tell("there is no classifier until two classes have labels")
        if reason and not has_changed:
            return _cannot_tell(reason)
        if has_changed and len(latest) < _FEWEST_AFTER_A_CHANGE:
            return _cannot_tell(f"{self._cause}, and hardly any of its samples have labels")
        if len(recent) < (_FEWEST_ROWS_AFTER_A_CHANGE if has_changed else _FEWEST_ROWS):
            return _cannot_tell("too few samples have been seen that are new to the model")
        found = None
        if not reason:
            found = current.current_accuracy(fitted, recent, evidence.scarcity, self._sample())
        if has_changed or not found:
            found = current.unsettled(found, fitted, recent, latest)
        curve = current.accuracy_by_share(fitted.chance.of(recent), found["estimate"])
        return {
            "current_accuracy": found,
            "cannot_tell": None,
            "by_share": curve.tolist(),
            "unsettled": self._cause if reason else None,
            "tally": current.tally(fitted, rows, len(names)).to_plain(names),
        }

    def _sample(self) -> tuple[Floats, WeightedSample] | None:
        """The latest cases as a sample of the stream, if every sample had a chance."""
        cases = self.evidence.arrivals(self.evidence.changed_at)
        bought = [self._bought[int(number)] for number in cases[:, NUMBER]]
        floors = [purchase.explore_chance for purchase in bought]
        if not any(floors):
            return None
        weights = fading(cases, self.evidence.learnt) / [p.probability for p in bought]
        return cases, WeightedSample(np.maximum(weights, 1), 1 / float(np.mean(floors)))

    def _parts(self) -> dict[str, Part]:
        parts = {"evidence": self.evidence, "stream": self._stream}
        optional = {"test": self._curve, "audit": self._auditing}
        return parts | {name: part for name, part in optional.items() if part}

    def _restore_parts(self, stored: Stored, *names: str) -> None:
        for name in names:
            own = (key.partition(".") for key in stored)
            self._parts()[name].restore({k: stored[f"{n}.{k}"] for n, _, k in own if n == name})


def _cannot_tell(reason: str) -> dict[str, Any]:
    return {"current_accuracy": None, "cannot_tell": reason, "by_share": None}
