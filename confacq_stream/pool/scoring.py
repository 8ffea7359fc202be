"""Row by row: the paper's confidence, and the chance that the prediction is right."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points, Values
from confacq_stream._errors import InputError
from confacq_stream.estimates.cases import NUMBER, Fitted, judged, superseded
from confacq_stream.estimates.chance import NEAREST, Chance
from confacq_stream.estimates.current import Rows, current_accuracy, is_foreign
from confacq_stream.estimates.fair import fair_rows
from confacq_stream.estimates.folds import coded, fair_cases
from confacq_stream.estimates.scarcity import Scarcity
from confacq_stream.estimates.segments import By, Cells, Known, about_rows, as_they_are, reported
from confacq_stream.estimates.signals import PLAIN, Labelled, signals, true_codes
from confacq_stream.estimates.weighted import is_rough
from confacq_stream.estimates.wording import left_out
from confacq_stream.geometry.evaluation import EvaluationSet, radius_cap
from confacq_stream.learning.classifier import Classifier

FEWEST_LABELLED = 20
# Beside labelled rows like those being scored, the folds count as this many.
_WORTH_OF_FOLDS = 30


class Grouped(NamedTuple):
    """A column, with its cells in the rows that are scored and in the labelled ones like them."""

    by: By
    cells: Cells
    labelled: Cells


class Scorer:
    """`train` are the labelled rows that radii are measured to."""

    def __init__(
        self,
        classifier: Classifier,
        train: Values,
        labels: Sequence[Any],
        seed: int,
        scales: Points = PLAIN,
    ) -> None:
        if not classifier.ready:
            raise InputError("scores need a classifier, which needs labels of two classes or more")
        self.classifier, self._train, self._seed = classifier, train, seed
        self._labelled = Labelled(classifier.space.points(train), coded(classifier, labels), scales)

    @property
    def has_labels(self) -> bool:
        return len(self._train) > 0

    @property
    def scarcity(self) -> Scarcity:
        return Scarcity.of(self._labelled.codes, len(self.classifier.classes))

    def measure(self, values: Values) -> EvaluationSet:
        """The paper's radii, in which a training row counts under its predicted class."""
        classifier, train = self.classifier, self._labelled.points
        rows = classifier.space.points(values), classifier.predict(values)
        codes = classifier.predict(self._train)
        return EvaluationSet(*rows, train, codes, radius_cap(train))

    def signals(self, values: Values) -> tuple[Codes, Floats]:
        return signals(self.classifier, values, self._labelled)

    @cached_property
    def folds(self) -> Floats:
        return fair_cases(
            self.classifier,
            self._train,
            self._labelled.codes,
            self._seed,
            scales=self._labelled.scales,
        )

    def by_folds(self) -> Fitted:
        folds = self.folds
        return Fitted(Chance().updated(folds), len(folds), folds, np.ones(len(folds)))

    def cases(self, values: Values, labels: Sequence[Any]) -> Floats:
        """Of rows that the classifier has not learnt from."""
        codes, found = self.signals(values)
        return judged(found, codes, true_codes(self.classifier, labels), np.arange(len(codes)))

    def fair_cases(
        self, values: Values, labels: Sequence[Any], scored: Values
    ) -> tuple[Floats, str]:
        """The cases of the rows that are a fair test for `scored`, and words on the others."""
        cases, points = self.cases(values, labels), self.classifier.space.points
        share_learnt = (self.signals(scored)[1][:, NEAREST] == 0).mean()
        found = fair_rows(points(values), cases[:, NEAREST] == 0, points(scored), share_learnt)
        words = left_out(found.learnt, found.copies)
        return cases[found.kept], words and f"Of {len(cases):,} labelled rows, {words}."

    def checked_cases(
        self, values: Values, labels: Sequence[Any], scored: Values
    ) -> tuple[Floats, str]:
        """`fair_cases` of a user's labelled rows. Those whose label is None are left out."""
        rows = np.flatnonzero([label is not None for label in labels])
        values = values[rows]
        needs = f"a probability needs at least {FEWEST_LABELLED} labelled rows"
        if len(values) < FEWEST_LABELLED:
            raise InputError(f"{needs}, not {len(values)}")
        cases, note = self.fair_cases(values, [each for each in labels if each is not None], scored)
        if len(cases) < FEWEST_LABELLED:
            raise InputError(
                f"{needs}, but only {len(cases)} are neither training rows nor copies of each other"
            )
        cases[:, NUMBER] = rows[cases[:, NUMBER].astype(np.int64)]
        return cases, note

    def estimates(
        self, fitted: Fitted, overall: dict[str, Any] | None, values: Values, by: Grouped | None
    ) -> dict[str, Any]:
        """By class and by segment, for the predictions on rows whose `overall` accuracy this is."""
        rows = Rows(*self.signals(values), np.arange(len(values)))
        about = self.classifier.classes, self.classifier.named_costs
        found = about_rows(fitted, rows, *about, overall) | {"classes_of": "now", "by": None}
        if by and overall:
            column, cells, labelled = by
            known = Known(column.cells(self._train) if column.feature else (), labelled)
            segments = as_they_are(fitted, rows, cells, known, *about, overall)
            found["by"] = reported(column, "now", segments)
        return found

    def probability_correct(self, values: Values, cases: Floats | None = None) -> Floats:
        fitted = self.by_folds() if cases is None else refined(self.by_folds(), cases)
        return fitted.chance.of(self.signals(values)[1])


def verdict(
    fitted: Fitted, signals: Floats, like: Floats, scarcity: Scarcity, reason: str | None = None
) -> dict[str, Any]:
    """The accuracy on rows with these signals, unless there is a `reason` that it cannot be told.

    `like` are the cases that the rows must resemble.
    """
    if fitted.cases < FEWEST_LABELLED:
        reason = reason or "too few labelled rows are new to the model; `labelled` gives more"
    elif is_foreign(signals, like):
        reason = "these rows are unlike the labelled ones; `labelled` should give some like them"
    if reason:
        return {"expected_accuracy": None, "current_accuracy": None, "cannot_tell": reason}
    found = current_accuracy(fitted, signals, scarcity)
    return {
        "expected_accuracy": float(fitted.chance.of(signals).mean()),
        "current_accuracy": found | {"rough": is_rough(found)},
        "cannot_tell": None,
    }


def refined(earlier: Fitted, cases: Floats) -> Fitted:
    """Refit the chances on cases of this very model and these rows, which outweigh all others."""
    behind = earlier.behind.copy()
    behind[behind[:, NUMBER] >= 0, NUMBER] = -1  # Such numbers now mean rows among these cases.
    found = superseded(earlier._replace(behind=behind), _WORTH_OF_FOLDS, cases, np.ones(len(cases)))
    return found._replace(of_this_model=True)
