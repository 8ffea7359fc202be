"""The work between blocks of samples: keeping time, opening periods, and following the stream."""

from typing import Any

from confacq_stream._arrays import Floats, Indices
from confacq_stream.books.books import Books
from confacq_stream.books.restarts import Stale
from confacq_stream.policies.budget import BudgetManager
from confacq_stream.records.block import Block
from confacq_stream.records.snapshot import Part
from confacq_stream.stream.clock import Clock, Jump
from confacq_stream.stream.drift import DriftMonitor
from confacq_stream.stream.event_time import BEGAN_AGAIN, CAME_BACK
from confacq_stream.stream.history import History, Moment
from confacq_stream.stream.pace import Horizon, Periods
from confacq_stream.stream.pricing import MOST_PAIRS
from confacq_stream.stream.screening import Screening
from confacq_stream.stream.skew import SkewMonitor
from confacq_stream.stream.survey import Survey
from confacq_stream.stream.thinning import Thinning
from confacq_stream.stream.window import Window

_BLOCK_ROWS = 4096
_WINDOW_FOLLOWS = "the stream has drifted; the window now favours recent samples"
_ROWS_ARE_FIXED = (
    "the stream has drifted, and the evaluation set is fixed; `grow_eval` would follow"
)


class Upkeep:
    def __init__(
        self, books: Books, window: Window, screening: Screening, budget: BudgetManager
    ) -> None:
        self._books, self._window, self._screening, self._budget = books, window, screening, budget
        settings = books.settings
        self.clock = Clock(settings, books.events)
        self.pace = Horizon(settings) if settings.per is None else Periods(settings)
        moving = books.evaluation is None or settings.grow_eval
        self._thinning = Thinning(settings, books.train.shape[1], moving)
        self.drift = DriftMonitor(window.training)
        self.skew = SkewMonitor(settings, books.classifier.space, books.purchases, books.events)
        self.history = History(books.classifier, window.training)
        self.survey = Survey(books.classifier.space.vectors.stop)

    @property
    def due(self) -> int:
        """The number of the sample before which the stream is next looked at."""
        return self._thinning.due

    def parts(self) -> dict[str, Part]:
        return {
            "clock": self.clock,
            "pace": self.pace,
            "thinning": self._thinning,
            "drift": self.drift,
            "skew": self.skew,
            "history": self.history,
            "survey": self.survey,
        }

    def begin(self, stale: Stale, afresh: bool) -> None:
        """Work out again whatever was not stored, or no longer holds."""
        if stale.upkeep:
            self._thinning.bring_forward(self.clock.seen)
        if afresh or stale.skew_test:
            self.skew.start()
        if afresh:
            self.history.forget_samples()
            self._window.start()
            self.drift.start()
        elif stale.scores:
            self._window.keep_newest(self._books.settings.window if self._thinning.moving else 0)
            self._window.measure_again()
        if afresh or stale.scores:
            self._score_afresh()
            self._screening.set_rate(self.pace.rate())

    def follow(self, jump: Jump) -> None:
        if jump.kind in (CAME_BACK, BEGAN_AGAIN):
            numbers, times = (jump.last_true_number, jump.number), (jump.last_true_time, jump.time)
            self._books.spend.retime(numbers, times, all_wrong=jump.kind == BEGAN_AGAIN)
        if self.pace.follow(jump):
            self._open_period(jump.number)

    def before(self, number: int, time: float | None) -> None:
        """Do what is due before this sample."""
        self.clock.reach(time)
        if time is not None and self.pace.renew(time):
            self._open_period(number)
        if number >= self.due:
            self._look_at_the_stream(number)

    def block_end(self, start: int, numbers: Indices, times: Floats | None) -> int:
        rows = min(_BLOCK_ROWS, MOST_PAIRS // (len(self._window.evaluation) + 1) + 1)
        stop = min(start + rows, int(numbers.searchsorted(self.due)))
        if times is not None and self.pace.period_end is not None:
            stop = min(stop, int(times.searchsorted(self.pace.period_end)))
        return stop

    def after(self, block: Block) -> None:
        self._thinning.keep(block)
        self.clock.reach(block.time(-1))

    def plain_history(self, seen: int) -> dict[str, Any]:
        return self.history.plain(self._moment(seen))

    def _moment(self, seen: int) -> Moment:
        planned = self.pace.planned(seen, self.clock.time)
        return seen, self._books.spend.spent, planned, self._window.confidence()

    def _score_afresh(self) -> None:
        self._budget.forget_scores()
        self._screening.start_again()

    def _open_period(self, number: int) -> None:
        books, end = self._books, self.pace.period_end
        assert end is not None
        assert books.settings.per is not None
        books.events.reach(number)
        books.assessment.on_period(end - books.settings.per)
        books.spend.renew(end)
        self._budget.renew()
        self._thinning.bring_forward(number)

    def _look_at_the_stream(self, number: int) -> None:
        """Watch for skew and drift, and move the window, by a fair draw since the last look."""
        books, window, thinning = self._books, self._window, self._thinning
        books.events.reach(number)
        self.history.offer_moment(lambda: self._moment(number))
        fair, rate = thinning.take(), self.pace.rate()
        self.survey.add(fair, number, self.clock.time)
        if books.learn_metric():
            books.events.tell("reweighed", "the labels have changed how much each column counts")
            window.measure_again()
            self._score_afresh()
        # Drift and skew are watched in every column alike, whatever the labels say of it.
        points = books.classifier.space.points(fair.values)
        self.skew.observe(points)
        if len(points):
            if window.take_reference(points):
                self.drift.start()
            if not fair.idle:
                self.history.add_samples(fair, window.pricing, self._screening.regressor)
            if drifted := self.drift.observe(points):
                books.events.tell("drift", _WINDOW_FOLLOWS if thinning.moving else _ROWS_ARE_FIXED)
            books.assessment.on_step(fair.values, fair.draws, fair.share, drifted, not fair.idle)
            if thinning.moving:
                window.move(fair.values, drifted)
                self._screening.on_move(drifted)
        spent = not books.spend.left and books.settings.per is None
        idle, rows = spent or self.skew.stops_buying, len(window.evaluation)
        thinning.schedule(number, rate, idle, rows, window.policy.moving.purchases)
        window.policy.on_upkeep(self._budget)
        self._budget.set_rate(rate)
        self._screening.set_rate(rate)
