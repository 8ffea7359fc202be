"""Refits the classifier on the training rows and the labels that have come."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream.bias.weights import shares_by_prediction
from confacq_stream.books.settings import Settings
from confacq_stream.learning.models.base import Guidance
from confacq_stream.policies.base import Policy
from confacq_stream.records.purchase import Bought, Examples, learnable
from confacq_stream.records.snapshot import Part, Stored

_USUAL_LABELS = 25
# A fit's cost follows the rows, so this keeps the cost of a label level as they pile up.
_LEAST_GROWTH = 0.01
_EARLY_GROWTH, _EARLY_LABELS = 0.25, 5


class Refits(Part):
    STORED = {
        "taught": "_taught",
        "taught_codes": "_taught_codes",
        "taught_weights": "_taught_weights",
        "new_labels": "_new_labels",
        "refits": "count",
        "error": "error",
    }

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        train: Values,
        labels: Sequence[str],
        bought: Examples,
    ) -> None:
        self._settings, self._classifier, self._bought = settings, policy.classifier, bought
        self._train, self._labels = train, labels
        self.stream_counts: Callable[[], Mapping[str, int]] = dict  # of each predicted class
        self.unlabelled: Callable[[], Values | None] = lambda: None
        every, classifier = settings.refit_every, policy.classifier
        if every is None and classifier.ready and (classifier.prefitted or len(labels)):
            every = 0 if classifier.prefitted else policy.usual_refit_every
        self.frozen = every == 0 or not classifier.can_refit
        self._fewest = policy.fewest_between_refits if classifier.ready else _EARLY_LABELS
        # What the current model learnt from, so that it can be rebuilt rather than stored.
        self._taught = np.empty(0, np.int64)
        self._taught_codes = np.empty(0, np.int32)
        self._taught_weights = np.empty(0)
        self._new_labels = self.count = 0
        self.error: str | None = None

    @property
    def has_taught(self) -> bool:
        return len(self._taught) > 0

    def state(self) -> Stored:
        guidance = self._classifier.guidance if self.count else Guidance()
        return super().state() | {"classes": self._classifier.classes} | guidance._asdict()

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self._classifier.restore_classes(stored["classes"])
        guidance = Guidance(stored["unlabelled"], stored["recipe"])
        if len(self._taught) or len(guidance.recipe):
            labels = [self._classifier.classes[code] for code in self._taught_codes]
            taught = [self._bought[number] for number in self._taught]
            self._fit(taught, labels, self._taught_weights, None, guidance)

    def take_over(self, stored: Stored) -> None:
        """Another model carries on from the stored one, and learns every label there is."""
        self._classifier.restore_classes(stored["classes"])
        self.count = stored["refits"]
        if not self.frozen and any(purchase.label is not None for purchase in self._bought):
            self.refit()

    def on_label(self) -> None:
        self._new_labels += 1

    def is_due(self, at_once: bool = False, last_label: bool = False, steady: bool = False) -> bool:
        """`last_label` says that the budget is spent, and that no other label is out."""
        rows = len(self._train) + len(self._taught)
        every = self._settings.refit_every or self._usual_interval(rows)
        # Under `per` each period has a last label, and with many rows a fit for each is too slow.
        seldom = self._settings.per and not self._settings.refit_every and every > _USUAL_LABELS
        if steady and not self._settings.refit_every:
            every = max(every, int(rows * self._classifier.refit_growth))
        return self._new_labels >= (1 if at_once or (last_label and not seldom) else every)

    def pass_by(self) -> None:
        self._new_labels = 0

    def refit(self) -> bool:
        """Whether it worked. If not, the last model stays and `error` says why."""
        self._new_labels = 0
        labelled = learnable(self._bought)
        labels = [purchase.label for purchase in labelled]
        weights = self._weights(labelled)
        try:
            unlabelled = self.unlabelled() if self._classifier.uses_unlabelled else None
            self._fit(labelled, labels, weights, unlabelled, None)
        except Exception as error:  # The user's model may raise anything.
            self.error = f"{type(error).__name__}: {error}"
            return False
        self._taught = np.array([purchase.number for purchase in labelled], np.int64)
        self._taught_codes = np.array([self._classifier.code(label) for label in labels], np.int32)
        self._taught_weights = weights
        self.count += 1
        self.error = None
        return True

    def _usual_interval(self, rows: int) -> int:
        if not self.frozen and rows * _EARLY_GROWTH < _USUAL_LABELS:
            return max(self._fewest, int(rows * _EARLY_GROWTH))
        return max(_USUAL_LABELS, int(rows * _LEAST_GROWTH))

    def _fit(
        self,
        bought: list[Bought],
        labels: Sequence[str | None],
        weights: Floats,
        unlabelled: Values | None,
        guidance: Guidance | None,
    ) -> None:
        values = np.vstack([self._train, *(purchase.values for purchase in bought)])
        weighed = self._settings.refit_weights != "none"
        with_given = np.concatenate([np.ones(len(self._train)), weights]) if weighed else None
        self._classifier.refit(values, [*self._labels, *labels], with_given, unlabelled, guidance)

    def _weights(self, bought: list[Bought]) -> Floats:
        """A given row weighs 1. Inverse weights average 1, or they would drown the given rows."""
        weighing = self._settings.refit_weights
        if weighing == "none" or not bought:
            return np.ones(len(bought))
        if weighing == "surrogate":
            return np.array([purchase.sed or 1.0 for purchase in bought], np.float64)
        weights: Floats = np.array([1 / purchase.probability for purchase in bought])
        if weighing == "post-stratified":
            predicted = [purchase.predicted for purchase in bought]
            weights = shares_by_prediction(predicted, self.stream_counts(), weights)
        return weights / float(weights.mean())
