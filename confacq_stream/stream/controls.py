"""What a driver may ask of the engine, apart from offering it samples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Values
from confacq_stream.books.settings import Settings
from confacq_stream.learning.classifier import Classifier
from confacq_stream.policies.base import Policy
from confacq_stream.policies.budget import Verdict
from confacq_stream.records.purchase import Changes, LabelOutcome, Purchase, Resume, Snapshot, Timer
from confacq_stream.stream.arrivals import may_defer
from confacq_stream.stream.parts import Parts
from confacq_stream.stream.screen import Screen

Method = TypeVar("Method", bound=Callable[..., Any])


def on_threads(method: Method) -> Method:
    """Run a method of the engine on as many threads as its settings say."""

    @wraps(method)
    def threaded(engine: "Controls", *arguments: Any, **keywords: Any) -> Any:
        with threads.using(engine.settings.threads), threads.one_blas_thread():
            return method(engine, *arguments, **keywords)

    return cast(Method, threaded)


class Controls:
    """`policy` stands in for the one that the settings name.

    Without `folds`, M is not cross-validated. That spares fits where nobody reads the assessment.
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
        given = train, train_labels, evaluation
        with threads.using(settings.threads), threads.one_blas_thread():
            self._parts = Parts(settings, classifier, *given, resume, policy, test, folds)
        self.settings, self.classifier = settings, classifier
        self.purchases, self.assessment = self._parts.purchases.all, self._parts.assessment

    @property
    def seen(self) -> int:
        return self._parts.clock.seen

    @property
    def timed(self) -> Timer:
        return self._parts.events.timed

    @timed.setter
    def timed(self, timer: Timer) -> None:
        self._parts.events.timed = timer

    @on_threads
    def label(self, sample_id: str, label: Any) -> LabelOutcome:
        """Take a label, however late. A later one corrects an earlier one."""
        return self._parts.labelling.label(sample_id, label)

    @on_threads
    def skip(self, sample_id: str) -> LabelOutcome:
        """The labeller gave up on this sample. A label that has come is never taken away."""
        return self._parts.labelling.skip(sample_id)

    def reopen(self, sample_id: str) -> None:
        """Take a label back, as when annotators tie. The request is pending again."""
        self._parts.labelling.reopen(sample_id)

    def pass_over(self, count: int) -> None:
        """Count samples that came before there was an engine to offer them to."""
        self._parts.clock.pass_over(count)

    def find(self, sample_id: str) -> Purchase | None:
        return self._parts.purchases.by_id.get(sample_id)

    @contextmanager
    def one_refit(self) -> Iterator[None]:
        """Labels given inside are learnt by one refit, at the end."""
        with threads.using(self.settings.threads), self._parts.labelling.one_refit():
            yield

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
    ) -> Purchase | None:
        """Count a purchase made elsewhere as spent and pending, unless its id is bought already."""
        if sample_id in self._parts.purchases.by_id:
            return None
        number = len(self.purchases)
        purchase = Purchase(
            number,
            sample_id,
            self.seen,
            self._parts.clock.time if time is None else time,
            np.empty(0) if values is None else np.array(values, np.float64),
            predicted,
            gain,
            estimate=None,
            score=gain,
            sed=None,
            **Verdict(reason, probability, 0.0, 1.0, probability, 0.0, 0.0)._asdict(),
        )
        if values is not None:
            purchase.probability_correct = self.assessment.on_purchase(number, purchase.values)
        self._parts.purchases.adopt(purchase)
        self._parts.window.rejoin(purchase)
        return purchase

    @on_threads
    def release_labels(self) -> None:
        """Deliver all the labels that the oracle still holds, at the end of a log."""
        self._parts.labelling.release()
        self.assessment.finish()

    def changes(self) -> Changes:
        return Changes(self._parts.purchases.take_changed(), self._parts.events.take())

    def screen(self) -> Screen:
        return self._parts.screening.screen()

    def history(self) -> dict[str, Any]:
        return self._parts.history.plain(self._parts.moment(self.seen)) | {
            "assessment": self.assessment.history()
        }

    def snapshot(self) -> Snapshot:
        return self._parts.snapshot()

    def status(self) -> dict[str, Any]:
        purchases, time = self._parts.purchases, self._parts.clock.time
        state = "buying" if self._parts.is_open() else "waiting" if purchases.left else "exhausted"
        return {
            "state": "stopped" if self._parts.skew.stops_buying else state,
            "seen": self.seen,
            **purchases.status(),
            "planned": self._parts.pace.planned(self.seen, time),
            "time": time,
            "closed": self._parts.budget.closed,
            "confidence": self._parts.window.confidence(),
            "evaluation_rows": len(self._parts.window.evaluation),
            "drifts": self._parts.drift.drifts,
            "retrains": self._parts.screening.retrains,
            "regrows": self._parts.screening.regrows,
            "refits": self._parts.refits.count,
            "refit_error": self._parts.refits.error,
            "shift": self._parts.skew.summary(),
            "predicted_counts": self._parts.history.predicted_counts(),
            "barred": self._parts.clock.barred,
            "wrong_times": self._parts.clock.wrong_times,
            "assessment": self.assessment.status(),
            "warnings": self._parts.window.warnings() + self._parts.clock.warnings(),
        }

    def may_defer(self, values: Values, ahead: int) -> bool:
        return may_defer(self._parts, values, ahead)
