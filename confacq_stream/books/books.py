"""What has been bought and answered, the classifier that has learnt from it, and how good that is.

Selection from a pool keeps these books and nothing else. The engine adds a stream to them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Codes, Floats, Values
from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.books.purchases import Purchases
from confacq_stream.books.refits import Refits
from confacq_stream.books.restarts import Resume, Stale
from confacq_stream.books.settings import Settings
from confacq_stream.books.status import Status, no_stream
from confacq_stream.books.teaching import Teaching
from confacq_stream.estimates.assessment import Assessment
from confacq_stream.estimates.folds import coded
from confacq_stream.features.metric import Metric
from confacq_stream.learning.classifier import Classifier
from confacq_stream.policies.base import Policy
from confacq_stream.policies.budget import Verdict
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Bought, Changes, Examples, LabelOutcome, learnable
from confacq_stream.records.snapshot import Part, Snapshot, pack, unpack

Threaded = TypeVar("Threaded", bound=Callable[..., Any])


def on_threads(method: Threaded) -> Threaded:
    """Run a method on as many threads as the settings say."""

    @wraps(method)
    def threaded(books: "Books", *arguments: Any, **keywords: Any) -> Any:
        with threads.using(books.settings.threads), threads.one_blas_thread():
            return method(books, *arguments, **keywords)

    return cast(Threaded, threaded)


class Books:
    """`policy` stands in for the one that the settings name.

    Without `folds` the classifier is not cross-validated, which spares fits where nobody reads
    the assessment.
    """

    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        train: Values,
        train_labels: Sequence[str],
        evaluation: Values | None = None,
        resume: Resume | None = None,
        policy: type[Policy] | None = None,
        test: tuple[Values, Sequence[str]] | None = None,
        folds: bool = True,
    ) -> None:
        if evaluation is not None and not len(evaluation):
            raise InputError("the evaluation set has no rows; leave it out to use the stream")
        self.settings, self.classifier = settings, classifier
        self.train, self.train_labels, self.evaluation = train, train_labels, evaluation
        self.events, self.metric = Events(), Metric(classifier.space)
        policy = policy or policy_for(settings.objective, settings.policy, settings.predict)
        self.policy = policy(classifier, self.metric)
        earlier = resume.purchases if resume else []
        self.spend = Purchases(settings, [each for each in earlier if each.number >= 0])
        self.purchases = self.spend.all
        self.examples = Examples(self.purchases, [each for each in earlier if each.number < 0])
        self._teaching = Teaching(self.examples.taught, train, train_labels, classifier)
        self._newly_taught: list[Bought] = []
        self.refits = Refits(settings, self.policy, train, train_labels, self.examples)
        self.refits.unlabelled = lambda: evaluation
        given = train, train_labels, evaluation, test
        self.assessment = Assessment(classifier, *given, self.examples, self.events, settings.seed)
        # Training a model that came fitted may take hours, and its copies would be other models.
        came_fitted = self.refits.frozen and classifier.prefitted
        self.assessment.evidence.makes_folds = folds and not came_fitted
        self.assessment.evidence.metric = self.metric
        self.assessment.learns = not self.refits.frozen
        self.policy.assess_with(self.assessment)
        self._holding_refits = False
        self._parts: dict[str, Part] = {}
        self._open(Stale.of(resume, settings), unpack(resume.snapshot) if resume else {})

    def find(self, sample_id: str) -> Bought | None:
        return self.spend.by_id.get(sample_id)

    def adopt(
        self,
        sample_id: str,
        values: Values | None,
        *,
        predicted: str = "",
        gain: float = 0.0,
        probability: float = 1.0,
        time: float | None = None,
        reason: Literal["score", "explore"] = "score",
    ) -> Bought | None:
        """Enter a purchase that was decided elsewhere, unless its id is bought already."""
        if sample_id in self.spend.by_id:
            return None
        seen, now = self._position()
        purchase = Bought(
            number=len(self.purchases),
            id=sample_id,
            sample=seen,
            time=now if time is None else time,
            values=np.empty(0) if values is None else np.array(values, np.float64),
            predicted=predicted,
            gain=gain,
            estimate=None,
            score=gain,
            sed=None,
            **Verdict(reason, probability, pass_chance=probability)._asdict(),
        )
        if values is not None:
            chance = self.assessment.on_purchase(purchase.number, purchase.values)
            purchase.probability_correct = chance
        self.spend.adopt(purchase)
        self._on_awaited(purchase)
        return purchase

    @on_threads
    def label(self, sample_id: str, label: Any) -> LabelOutcome:
        """Take a label, however late. A later one corrects an earlier one."""
        if (purchase := self.find(sample_id)) is None:
            return "unknown"
        if purchase.label == (text := self._class_of(label)):
            return "repeated"
        first, was_pending = purchase.label is None, purchase.state == "pending"
        if first and not was_pending:
            self._on_awaited(purchase)
        self.spend.label(purchase, text)
        self._on_label(purchase, first, was_pending)
        return "taken" if first else "corrected"

    @on_threads
    def teach(
        self, values: Values, labels: Sequence[Any], ids: Sequence[str] | None = None
    ) -> tuple[list[tuple[int, Bought]], list[str]]:
        """Learn labels from elsewhere, at no cost. Give several only inside `one_refit`.

        Returns the new and the corrected rows, each with its place, and warnings for the user.
        """
        lessons, warnings = self._teaching.take(values, [*map(self._class_of, labels)], ids)
        for _, row, is_new in lessons:
            if is_new:
                self._on_awaited(row)
            self._newly_taught.append(row)
            self._on_label(row, is_new, was_pending=False)
        return [(place, row) for place, row, _ in lessons], warnings

    @on_threads
    def skip(self, sample_id: str) -> LabelOutcome:
        """The labeller gave up on this sample. A label that has come is never taken away."""
        if (purchase := self.find(sample_id)) is None:
            return "unknown"
        if purchase.state not in ("pending", "expired"):
            return "repeated"
        if was_pending := purchase.state == "pending":
            self._on_given_up([purchase])
        self.spend.skip(purchase)
        self._refit_if_due(was_pending)
        return "taken"

    @on_threads
    def reopen(self, sample_id: str) -> None:
        """Take a label back, as when annotators tie. The request is pending again."""
        purchase = self.find(sample_id)
        if purchase is not None and purchase.label is not None:
            self.spend.reopen(purchase)
            self._on_label(purchase, first=False, was_pending=False)

    @contextmanager
    def one_refit(self) -> Iterator[None]:
        """Labels given inside are learnt by one refit, at the end."""
        with threads.using(self.settings.threads):
            self._holding_refits = True
            try:
                yield
            finally:
                self._holding_refits = False
            if self.refits.is_due(at_once=True):
                self._refit()
            self.assessment.finish()

    def predict(self, values: Values) -> tuple[Codes, Floats]:
        """Predictions, with their chances of being right. With no classifier, -1 and NaN."""
        if not self.classifier.ready:
            return np.full(len(values), -1, np.int32), np.full(len(values), np.nan)
        return self.assessment.chances_as_they_stand(values)

    def learn_metric(self) -> bool:
        """Let the labels so far weigh the columns, if that is due. Says if distance changed."""

        def labelled() -> tuple[Values, Codes]:
            bought = learnable(self.examples)
            labels = [*self.train_labels, *(each.label for each in bought)]
            values = np.vstack([self.train, *(each.values for each in bought)])
            return values, coded(self.classifier, labels)

        count = len(self.train) + self.spend.labelled + len(self.examples.taught)
        return self.policy.learn_metric(count, labelled, self.settings.seed)

    def changes(self) -> Changes:
        taught, self._newly_taught = self._newly_taught, []
        return Changes(self.spend.take_changed(), self.events.take(), taught)

    def snapshot(self) -> Snapshot:
        return pack(self._parts)

    def history(self) -> dict[str, Any]:
        return {"assessment": self.assessment.history()}

    def status(self) -> Status:
        return {
            "state": "waiting" if self.spend.left else "exhausted",
            **self.spend.status(),
            **no_stream(),
            "column_weights": self.metric.by_column(),
            "taught": len(self.examples.taught),
            "refits": self.refits.count,
            "members": self.classifier.members,
            "refit_error": self.refits.error,
            "assessment": self.assessment.status(),
        }

    @on_threads
    def _open(self, stale: Stale, stored: dict[str, dict[str, Any]]) -> None:
        parts = {"purchases": self.spend, "refits": self.refits, "assessment": self.assessment}
        self._take_up(parts | {"policy": self.policy}, stale, stored)
        if stale.model and not self.train_labels:  # A cold start's classes are known only now.
            self.classifier.check_costs()
        if stale.periods:
            self.spend.renew(None)
        if stale.model or "assessment" not in stored:
            self.learn_metric()
            self.assessment.start(refitted=self.refits.has_taught)

    def _take_up(self, parts: dict[str, Part], stale: Stale, stored: dict[str, Any]) -> None:
        """Keep these parts under their stored names, and restore them in this order."""
        self._parts |= parts
        for name, part in parts.items():
            if name in stale.parts():
                part.take_over(stored.get(name, {}))
            elif name in stored:
                part.restore(stored[name])

    def _class_of(self, label: Any) -> str:
        classifier = self.classifier
        classifier.resolve(label)  # raises before anything has changed
        if meant := classifier.near_miss(label):
            self.events.tell("new_class", f"{shown(label)} is a new class; was {meant!r} meant?")
        return classifier.classes[classifier.code(label)]

    def _on_label(self, purchase: Bought, first: bool, was_pending: bool) -> None:
        self.assessment.on_label(purchase, first)
        self.refits.on_label()
        self._refit_if_due(was_pending)

    def _refit_if_due(self, closed_a_request: bool) -> None:
        if self._holding_refits:
            return
        last_label = closed_a_request and not self.spend.left and not self.spend.pending
        steady = self.assessment.evidence.changed_at is None
        if self.refits.is_due(last_label=last_label, steady=steady):
            self._refit()
        if last_label and self.settings.per is None:
            self.assessment.finish()

    def _refit(self) -> None:
        if self.refits.frozen:
            self.refits.pass_by()
            self._on_unlearnt_labels()
            return
        with self.events.timed("refit"):
            self.assessment.before_refit()
            if not self.refits.refit():
                self.events.tell("refit_failed", f"the last model is kept: {self.refits.error}")
                return
            self.assessment.after_refit()
            labelled = self.spend.labelled
            self.events.tell("refit", f"the model was refitted with {labelled:,} bought labels")
            self._on_refit()

    # The engine overrides what follows, to keep its stream in step with the books.

    def _position(self) -> tuple[int, float | None]:
        """How many samples have been seen, and the event time."""
        return 0, None

    def _on_awaited(self, purchase: Bought) -> None:
        """A purchase has a label, or may get one, where that was not expected."""

    def _on_given_up(self, purchases: list[Bought]) -> None: ...
    def _on_refit(self) -> None: ...
    def _on_unlearnt_labels(self) -> None: ...
