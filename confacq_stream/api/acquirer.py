"""The engine as users drive it from Python."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.api.arguments import (
    IdsOrPlaces,
    first_rows,
    one_each,
    row_count,
    seconds,
    single_rows,
)
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.summary import COLUMNS, summarise
from confacq_stream.features.labels import as_text, checked_labels, is_missing
from confacq_stream.learning import catalogue
from confacq_stream.learning.start import started
from confacq_stream.records.block import Samples
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine

_log = logging.getLogger("confacq_stream")

_MOST_DEFERRED = 256
# With no rows given, the columns and scaling come from the first samples: this few, or this many.
_FEWEST_FIRST_ROWS, _FIRST_ROWS = 50, 1000
_WARNINGS = ("refit_failed", "label_refused", "new_class", "accuracy_fell", "wrong_time")


@dataclass(frozen=True, slots=True)
class Purchase:
    """A sample whose label is worth asking for."""

    id: str
    row: int  # its place among all the samples offered, from 0
    predicted: Any  # None while no class is known
    gain: float  # its CIP; the regressor's estimate of that under scorer="da"
    probability: float  # the chance it had of being bought
    reason: str  # "score" or "explore"
    label: Any  # None until it has come
    probability_correct: float | None = None  # the chance that `predicted` is right


class Acquirer:
    """Decides, sample by sample and under a hard budget, which labels to buy.

    `X` and `y` are the labelled rows to start from, if there are any. Rows may be arrays, data
    frames or dicts. Without `evaluation`, samples are scored on a window over the stream. `test` is
    a pair of rows and labels that are judged at each refit. `model` is a name, a joblib file or
    any scikit-learn or river classifier; one that is already fitted stays frozen unless
    `refit_every` is given. Other keywords are the flags of `confacq replay`, and one of `horizon`
    and `per` is needed.
    """

    def __init__(
        self,
        X: Any = None,
        y: Iterable[Any] | None = None,
        *,
        budget: int,
        evaluation: Any = None,
        model: Any = catalogue.DEFAULT,
        test: tuple[Any, Iterable[Any]] | None = None,
        ignore: Collection[str] = (),
        text: Collection[str] = (),
        missing: Collection[str] = (),
        keep: Collection[str] = (),
        feature: Collection[str] = (),
        embed: Collection[str] = (),
        embedder: str | PathLike[str] | None = None,
        probabilities: str | None = None,
        **settings: Any,
    ) -> None:
        self._settings = Settings.checked(budget=budget, **settings)
        self._model, self._test = model, test
        self._columns: dict[str, Any] = {"ignore": ignore, "text": text, "missing": missing}
        self._columns |= {"keep": keep, "embed": embed, "embedder": embedder}
        self._columns |= {"probabilities": probabilities, "feature": feature}
        self._engine: Engine | None = None
        self._early: list[Any] = []  # samples that came before there were enough to start on
        self._deferred: list[Values] = []  # single samples that the engine has yet to be told of
        if X is not None or evaluation is not None:
            self._start(X, y, evaluation)

    def offer(
        self,
        X: Any,
        *,
        ids: Iterable[Any] | None = None,
        times: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        label_delay: int = 0,
    ) -> list[Purchase]:
        """Decide on a batch, exactly as if its rows came one at a time.

        An id defaults to the row's place in the stream. `labels` stand in for a labeller: one is
        read only once its row is bought, and arrives `label_delay` samples later.
        """
        if label_delay < 0:
            raise InputError(f"`label_delay` cannot be {label_delay}")
        engine = self._engine or self._start_on(X, times)
        if engine is None:
            return []
        values = engine.classifier.space.values(X)
        self._catch_up()
        named = IdsOrPlaces(one_each("ids", ids, len(values)), engine.seen)
        moments = one_each("times", times, len(values))
        answers = one_each("labels", labels, len(values))
        samples = Samples(values, named, None if moments is None else seconds(moments))

        def oracle(row: int) -> Any:
            return None if answers is None or is_missing(answers[row]) else answers[row]

        return self._decided(engine.offer(samples, oracle, label_delay))

    def offer_one(self, x: Any, *, id: Any = None, time: Any = None) -> Purchase | None:
        """Decide on one sample: a dict, as in river, or whatever a row of `offer`'s input is."""
        times = None if time is None else seconds([time])
        engine = self._engine or self._start_on(x if _is_a_batch(x) else [x], times)
        if engine is None:
            return None
        values, ahead = engine.classifier.space.row_values(x)[None], len(self._deferred)
        # Most samples are plainly not worth buying, and those are far cheaper in a batch.
        if times is None and ahead < _MOST_DEFERRED and engine.may_defer(values, ahead):
            self._deferred.append(values)
            return None
        self._catch_up()
        named = IdsOrPlaces(None if id is None else [id], engine.seen)
        bought = self._decided(engine.offer(Samples(values, named, times)))
        return bought[0] if bought else None

    def label(self, id: Any, y: Any) -> None:
        """Give the label of a purchase. A later label corrects an earlier one."""
        if is_missing(y):
            raise InputError(f"the label of {id!r} is missing; `skip` gives up on a purchase")
        self._buyer_of(id).label(as_text(id), y)
        self._log_events()

    def skip(self, id: Any) -> None:
        """Say that a purchase will get no label."""
        self._buyer_of(id).skip(as_text(id))
        self._log_events()

    def release_labels(self) -> None:
        """At the end of the data, deliver the labels that `label_delay` still holds back."""
        if self._engine:
            self._catch_up()
            self._engine.release_labels()
            self._log_events()

    def probability_correct(self, X: Any) -> Floats:
        """The chance that the present model's prediction for each row is right."""
        if self._engine is None:
            raise InputError("there is no model yet: offer some samples, and label the purchases")
        self._catch_up()
        return self._engine.assessment.chances(self._engine.classifier.space.values(X))[1]

    @property
    def purchases(self) -> list[Purchase]:
        return [*map(self._public, self._engine.purchases)] if self._engine else []

    @property
    def model(self) -> Any:
        """The classifier as last fitted, or None. It takes features in the form they were given."""
        return self._engine.classifier.portable() if self._engine else None

    def status(self) -> dict[str, Any]:
        """Counts of samples, spend and labels, with estimates, confidence, drift and skew."""
        if self._engine is None:
            counts = {"seen": len(self._early), "spent": 0, "pending": 0, "labelled": 0}
            budget = self._settings.budget
            return {"state": "waiting", "budget": budget, "left": budget, **counts}
        self._catch_up()
        status, purchases = dict[str, Any](self._engine.status()), self._engine.purchases
        bought = {name: [getattr(purchase, name) for purchase in purchases] for name in COLUMNS}
        status["estimates"] = summarise(status, bought, self._settings.explores)
        del status["assessment"]  # the sums behind the estimates
        return status

    def _start(self, X: Any, y: Any, evaluation: Any) -> Engine:
        classifier, train, labels = started(
            X, y, self._model, self._settings, evaluation=evaluation, **self._columns
        )
        space, test = classifier.space, None
        if evaluation is not None:
            evaluation = np.array(space.values(evaluation))
        if self._test is not None:
            rows = np.array(space.values(self._test[0]))
            test = rows, [*map(as_text, checked_labels(self._test[1], len(rows)))]
        self._engine = Engine(self._settings, classifier, train, labels, evaluation, test=test)
        return self._engine

    def _start_on(self, X: Any, times: Any) -> Engine | None:
        """Start once there are enough samples. Those before that are counted, but not bought."""
        if times is None and self._settings.per is not None:
            raise InputError("a budget with `per` needs the `time` of each sample")
        early, first = self._early, first_rows(X, _FIRST_ROWS)
        if len(early) + row_count(X) < min(_FEWEST_FIRST_ROWS, (self._settings.horizon or 1e9) / 4):
            early += single_rows(X)
            return None
        engine = self._start(early + single_rows(first) if early else first, None, None)
        if early:
            engine.pass_over(len(early))
        return engine

    def _buyer_of(self, id: Any) -> Engine:
        if self._engine is None or self._engine.find(as_text(id)) is None:
            raise InputError(f"no sample with the id {id!r} was bought")
        self._catch_up()
        return self._engine

    def _catch_up(self) -> None:
        if self._deferred and self._engine:
            values, self._deferred = np.concatenate(self._deferred), []
            self._engine.offer(Samples(values, IdsOrPlaces(None, self._engine.seen)))

    def _decided(self, bought: list[tuple[int, Bought]]) -> list[Purchase]:
        self._log_events()
        return [self._public(purchase) for _, purchase in bought]

    def _log_events(self) -> None:
        for event in self._engine.changes().events if self._engine else ():
            level = logging.WARNING if event.kind in _WARNINGS else logging.INFO
            _log.log(level, "%s at sample %d: %s", event.kind, event.sample, event.message)

    def _public(self, purchase: Bought) -> Purchase:
        assert self._engine is not None
        original = self._engine.classifier.original
        return Purchase(
            purchase.id,
            purchase.sample,
            original(purchase.predicted) if purchase.predicted else None,
            purchase.gain,
            purchase.probability,
            purchase.reason,
            None if purchase.label is None else original(purchase.label),
            purchase.probability_correct,
        )


def _is_a_batch(x: Any) -> bool:
    return len(getattr(x, "shape", ())) == 2
