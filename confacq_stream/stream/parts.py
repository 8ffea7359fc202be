"""The engine's parts: putting them together, storing them, and bringing them back."""

from collections.abc import Sequence

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream.books.purchases import Purchases
from confacq_stream.books.refits import Refits
from confacq_stream.books.restarts import Restart
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.assessment import Assessment
from confacq_stream.learning.classifier import Classifier
from confacq_stream.policies import policy_for
from confacq_stream.policies.base import Policy
from confacq_stream.policies.budget import BudgetManager
from confacq_stream.policies.proportional_budget import ProportionalBudget
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Resume, Snapshot
from confacq_stream.records.snapshot import Part, pack, unpack
from confacq_stream.stream.clock import Clock
from confacq_stream.stream.history import History, Moment
from confacq_stream.stream.labelling import Labelling
from confacq_stream.stream.monitors import DriftMonitor, SkewMonitor
from confacq_stream.stream.pace import Horizon, Periods
from confacq_stream.stream.screening import RegressorScreening, Screening
from confacq_stream.stream.thinning import Thinning
from confacq_stream.stream.training import TrainingSet
from confacq_stream.stream.window import Window


class Parts:
    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        train: Values,
        train_labels: Sequence[str],
        evaluation: Values | None,
        resume: Resume | None,
        policy: type[Policy] | None,
        test: tuple[Values, Sequence[str]] | None,
        folds: bool,
    ) -> None:
        if evaluation is not None and not len(evaluation):
            raise InputError("the evaluation set has no rows; leave it out to use the stream")
        self.settings, self.classifier = settings, classifier
        self.events = events = Events()
        self.policy = chosen = (policy or policy_for(settings))(classifier)
        self.clock = Clock(settings, events)
        self.pace = Horizon(settings) if settings.per is None else Periods(settings)
        self.budget = (
            ProportionalBudget(settings, chosen.most)
            if chosen.proportional
            else BudgetManager(settings)
        )
        self.purchases = Purchases(settings, resume[1] if resume else [])
        bought = self.purchases.all
        self.training = training = TrainingSet(classifier, train, train_labels, bought)
        given = train[:0] if evaluation is None else evaluation
        self.window = window = Window(self.policy, training, given, settings.window, events)
        self.screening = Screening(listing=not chosen.proportional)
        if self.policy.uses_influence and settings.scorer != "exact":
            self.screening = RegressorScreening(settings, training, window, events)
        moving = evaluation is None or settings.grow_eval
        self.thinning = Thinning(settings, train.shape[1], moving)
        self.drift = DriftMonitor(training)
        self.skew = SkewMonitor(settings, classifier.space, bought, events)
        self.history = History(classifier, training)
        counts = self.history.predicted_counts
        self.refits = Refits(settings, chosen, (train, train_labels), bought, counts)
        self.assessment = Assessment(
            settings, classifier, train, train_labels, evaluation, test, bought, events.tell
        )
        # Training a model that came fitted may take hours, and its copies would be other models.
        came_fitted = self.refits.frozen and classifier.prefitted and not chosen.proportional
        self.assessment.evidence.makes_folds = folds and not came_fitted
        if chosen.proportional:
            chosen.assessment = self.assessment
        learners = window, self.refits, self.screening, self.budget, self.assessment
        self.labelling = Labelling(settings, self.policy, self.purchases, *learners, events)
        if resume is None:
            self._start()
        else:
            self._resume(Resume(*resume))

    def snapshot(self) -> Snapshot:
        return pack(self._stored_parts())

    def is_open(self) -> bool:
        purchases = self.purchases
        return purchases.left > 0 and not purchases.crowded and not self.skew.stops_buying

    def moment(self, seen: int) -> Moment:
        planned = self.pace.planned(seen, self.clock.time)
        return seen, self.purchases.spent, planned, self.window.confidence()

    def _stored_parts(self) -> dict[str, Part]:
        """Under their stored names, in the order in which they can be restored."""
        return {
            "clock": self.clock,
            "pace": self.pace,
            "budget": self.budget,
            "purchases": self.purchases,
            "refits": self.refits,
            "training": self.training,
            "policy": self.policy,
            "window": self.window,
            "screening": self.screening,
            "labelling": self.labelling,
            "thinning": self.thinning,
            "drift": self.drift,
            "skew": self.skew,
            "history": self.history,
            "assessment": self.assessment,
        }

    def _start(self) -> None:
        self.window.start()
        self.drift.start()
        self.skew.start()
        self.assessment.start(refitted=self.refits.has_taught)
        self.screening.start_again()
        self.screening.set_rate(self.pace.rate())

    def _resume(self, resume: Resume) -> None:
        stored, restart = unpack(resume.snapshot), Restart.of(resume, self.settings)
        stale = restart.stale_parts()
        for name, part in self._stored_parts().items():
            if name in stale:
                part.take_over(stored.get(name, {}))
            elif name in stored:
                part.restore(stored[name])
        self.events.reach(self.clock.seen)
        if restart.periods:
            self.purchases.renew(None)
        if restart.plan or restart.periods:
            self.pace.replan(self.clock.seen, self.purchases.spent)
        if restart.scores:
            self.budget.forget_scores()
        if restart.anything:
            self.thinning.bring_forward(self.clock.seen)
        if restart.geometry:
            self.history.forget_samples()
            self._start()
            return
        if restart.skew_test:
            self.skew.start()
        if restart.model or "assessment" not in stored:
            self.assessment.start(refitted=self.refits.has_taught)
        if restart.scores:
            self.window.keep_newest(self.settings.window if self.thinning.moving else 0)
            self.window.rate_again()
            self.screening.start_again()
            self.screening.set_rate(self.pace.rate())
