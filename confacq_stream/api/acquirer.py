"""The engine as users drive it from Python."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.api.arguments import (
    IdsOrPlaces,
    column_names,
    first_rows,
    is_only_embedded,
    kept_cell,
    one_each,
    row_count,
    row_of,
    seconds,
    segment_column,
    single_rows,
)
from confacq_stream.api.status import status_of
from confacq_stream.api.turns import MOST_DEFERRED, Turns
from confacq_stream.books.settings import Settings
from confacq_stream.estimates.segments import By
from confacq_stream.features.frames import as_embedded_column
from confacq_stream.features.inference import FIRST_ROWS
from confacq_stream.features.labels import as_text, checked_labels, is_missing
from confacq_stream.formats.tables.sameness import same_values
from confacq_stream.learning import catalogue
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.start import started
from confacq_stream.records.block import Samples
from confacq_stream.records.predictions import Predicted, Prediction
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine

if TYPE_CHECKING:
    from confacq_stream.api.kept import Kept
    from confacq_stream.store.ledger.records import Given

_log = logging.getLogger("confacq_stream")

_FEWEST_FIRST_ROWS = 50  # with no rows given, the columns and scaling come from at least so many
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

    `labeller` is a function from a sample to its label, or to None to skip it. It is called for
    each purchase. `state` is a folder for the ledger, which is resumed if it holds one.
    """

    def __init__(
        self,
        X: Any = None,
        y: Iterable[Any] | None = None,
        *,
        budget: int | None = None,
        labeller: Callable[[Any], Any] | None = None,
        state: str | PathLike[str] | None = None,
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
        image: Collection[str] = (),
        image_embedder: str | PathLike[str] | None = None,
        image_root: str | PathLike[str] | None = None,
        probabilities: str | None = None,
        **settings: Any,
    ) -> None:
        self._folder = None if state is None else Path(state)
        self._turns = None if labeller is None else Turns(labeller, self._answer)
        settings |= {} if budget is None else {"budget": budget}
        if self._folder is not None:
            from confacq_stream.api.kept import stored_settings

            settings, model = stored_settings(self._folder, settings, model), catalogue.DEFAULT
        self._settings = Settings.checked(**{"predict": labeller is not None} | settings)
        self._model, self._test = model, test
        self._columns: dict[str, Any] = {"ignore": ignore, "text": text, "missing": missing}
        self._columns |= {"keep": keep, "embed": embed, "embedder": embedder}
        self._columns |= {
            "image": image,
            "image_embedder": image_embedder,
            "image_root": image_root,
        }
        self._embedded = column_names(embed, image)
        self._columns |= {"probabilities": probabilities, "feature": feature}
        self._engine: Engine | None = None
        self._early: list[Any] = []  # samples that came before there were enough to start on
        self._deferred: list[Values] = []  # single samples that the engine has yet to be told of
        self._kept: Kept | None = None
        self._by: By | None = None
        self._segments: dict[int, Any] = {}  # a kept `by` column's cells, by purchase number
        self._is_closed = False
        if X is not None or evaluation is not None:
            self._start(self._as_rows(X), y, self._as_rows(evaluation))
        elif self._folder is not None:
            self._resume(self._folder)

    @classmethod
    def open(cls, state: str | PathLike[str], **changes: Any) -> Self:
        """Go on with a state folder. Its settings hold, but for those that are given."""
        from confacq_stream.store.ledger.view import LedgerView

        with LedgerView.open(Path(state)):  # which says so if there is no ledger
            pass
        return cls(state=state, **changes)

    def close(self) -> None:
        """Store what is left and let go of the state folder, so that `confacq label` can write."""
        if self._kept is not None and not self._is_closed:
            self._catch_up()
            self._is_closed = True
            self._kept.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        if (samples := self._samples(X, ids, times)) is None:
            return []
        answers = one_each("labels", labels, len(samples.values))
        if self._turns is not None and answers is None:
            return [*map(self._public, self._decide(X, samples, None))]

        def oracle(row: int) -> Any:
            return None if answers is None or is_missing(answers[row]) else answers[row]

        bought = self._running().offer(samples, oracle, label_delay)
        self._record(bought, X)
        return [self._public(purchase) for _, purchase in bought]

    def classify(
        self, X: Any, *, ids: Iterable[Any] | None = None, times: Iterable[Any] | None = None
    ) -> list[Prediction]:
        """Offer the rows, and give each a label: the labeller's if it was bought, else the model's.

        The model's is made as the row arrives, so it is None until there is a model.
        """
        seen = len(self._early)
        if (samples := self._samples(X, ids, times)) is None:
            named = IdsOrPlaces(one_each("ids", ids, row_count(X)), seen)
            return [Prediction(named[row], None, "model", None) for row in range(row_count(X))]
        engine, predicted = self._running(), Predicted(len(samples.values))
        self._decide(X, samples, predicted)
        found, classifier = [], engine.classifier
        for row, code in enumerate(predicted.codes.tolist()):
            bought = engine.find(id := samples.ids[row])
            if bought and bought.label and same_values(bought.values, samples.values[row]):
                found.append(Prediction(id, classifier.original(bought.label), "labeller", 1.0))
            elif code < 0:
                found.append(Prediction(id, None, "model", None))
            else:
                label = classifier.original(classifier.name(code))
                found.append(Prediction(id, label, "model", float(predicted.chances[row])))
        return found

    def teach(self, X: Any, y: Iterable[Any]) -> None:
        """Learn labels from elsewhere, which cost nothing. Teaching a row again corrects it."""
        labels = checked_labels(y, row_count(X))
        if self._engine is None:
            self._start(self._early + single_rows(self._as_rows(X)), None, None)
        engine = self._running()
        values = engine.classifier.space.values(self._as_rows(X))
        for label in labels:
            engine.classifier.resolve(label)  # so that a refused label changes nothing
        with engine.one_refit():
            taught = [(row, engine.teach(values[row], label)) for row, label in enumerate(labels)]
        self._record([(row, each) for row, each in taught if each is not None], X)

    def offer_one(self, x: Any, *, id: Any = None, time: Any = None) -> Purchase | None:
        """Decide on one sample: a dict, as in river, or whatever a row of `offer`'s input is."""
        times, rows = None if time is None else seconds([time]), x if _is_a_batch(x) else [x]
        engine = self._engine or self._start_on(self._as_rows(rows), times)
        if engine is None:
            return None
        sample = self._as_rows(rows)[0] if self._embedded and rows is not x else x
        values, ahead = engine.classifier.space.row_values(sample)[None], len(self._deferred)
        # Most samples are plainly not worth buying, and those are far cheaper in a batch.
        may_wait = times is None and ahead < MOST_DEFERRED and not self._is_closed
        if may_wait and engine.may_defer(values, ahead):
            self._deferred.append(values)
            return None
        named = IdsOrPlaces(None if id is None else [id], self._running().seen)
        bought = self._decide(rows, Samples(values, named, times), None)
        return self._public(bought[0]) if bought else None

    def label(self, id: Any, y: Any) -> None:
        """Give the label of a purchase. A later label corrects an earlier one."""
        if is_missing(y):
            raise InputError(f"the label of {id!r} is missing; `skip` gives up on a purchase")
        self._answer(id, y)

    def skip(self, id: Any) -> None:
        """Say that a purchase will get no label."""
        self._answer(id, None)

    def release_labels(self) -> None:
        """At the end of the data, deliver the labels that `label_delay` still holds back."""
        if self._engine:
            self._running().release_labels()
            self._record()

    def probability_correct(self, X: Any) -> Floats:
        """The chance that the present model's prediction for each row is right."""
        if self._engine is None:
            raise InputError("there is no model yet: offer some samples, and label the purchases")
        self._catch_up()
        return self._engine.assessment.chances(
            self._engine.classifier.space.values(self._as_rows(X))
        )[1]

    @property
    def purchases(self) -> list[Purchase]:
        return [*map(self._public, self._engine.purchases)] if self._engine else []

    @property
    def model(self) -> Any:
        """The classifier as last fitted, or None. It takes features in the form they were given."""
        return self._engine.classifier.portable() if self._engine else None

    def status(self) -> dict[str, Any]:
        """Counts of samples, spend and labels, with estimates, what has changed, and skew."""
        if self._engine is None:
            counts = {"seen": len(self._early), "spent": 0, "pending": 0, "labelled": 0}
            budget = self._settings.budget
            return {"state": "waiting", "budget": budget, "left": budget, **counts}
        self._catch_up()
        return status_of(self._engine, self._by, self._segments)

    def _start(self, X: Any, y: Any, evaluation: Any) -> Engine:
        classifier, train, labels = started(
            X, y, self._model, self._settings, evaluation=evaluation, **self._columns
        )
        space, test = classifier.space, None
        self._by = segment_column(
            self._settings.by, space.fitted, self._columns["keep"], self._columns["ignore"]
        )
        if evaluation is not None:
            evaluation = np.array(space.values(evaluation))
        if self._test is not None:
            rows = np.array(space.values(self._test[0]))
            test = rows, [*map(as_text, checked_labels(self._test[1], len(rows)))]
        if self._folder is None:
            self._engine = Engine(self._settings, classifier, train, labels, evaluation, test=test)
        else:
            from confacq_stream.api.kept import with_texts
            from confacq_stream.store.ledger.records import Given

            given = Given(space, train, [*map(as_text, labels)], evaluation, space.notes, test=test)
            self._keep(self._folder, with_texts(given, X), classifier)
        assert self._engine is not None
        if self._early:
            self._engine.pass_over(len(self._early))
        return self._engine

    def _resume(self, folder: Path) -> None:
        from confacq_stream.api.kept import stored_given

        if (given := stored_given(folder)) is not None:
            self._embedded = list(given.space.embedded)
            self._by = segment_column(by := self._settings.by, given.space.fitted, by or ())
            self._keep(folder, given, None)

    def _keep(self, folder: Path, given: "Given", classifier: Classifier | None) -> None:
        from confacq_stream.api.kept import Kept  # the ledger's libraries are slow to import

        self._kept = Kept(folder, given, self._settings, classifier)
        self._engine = self._kept.engine
        if self._by and not self._by.feature:
            self._segments = self._kept.cells(self._by.name)
        if self._turns is not None:
            self._turns.unanswered = self._kept.unanswered()
        self._record()

    def _start_on(self, X: Any, times: Any) -> Engine | None:
        """Start once there are enough samples. Those before that are counted, but not bought."""
        if times is None and self._settings.per is not None:
            raise InputError("a budget with `per` needs the `time` of each sample")
        early, first = self._early, first_rows(X, FIRST_ROWS)
        fewest = min(_FEWEST_FIRST_ROWS, (self._settings.horizon or 1e9) / 4)
        if len(early) + row_count(X) < fewest and not is_only_embedded(first, self._embedded):
            early += single_rows(X)
            return None
        return self._start(early + single_rows(first) if early else first, None, None)

    def _as_rows(self, X: Any) -> Any:
        return as_embedded_column(X, self._embedded) if self._embedded else X

    def _samples(self, X: Any, ids: Any, times: Any) -> Samples | None:
        """The checked batch, or None while there are too few samples to start on."""
        if (engine := self._engine or self._start_on(self._as_rows(X), times)) is None:
            return None
        values = engine.classifier.space.values(self._as_rows(X))
        named = IdsOrPlaces(one_each("ids", ids, len(values)), self._running().seen)
        moments = one_each("times", times, len(values))
        return Samples(values, named, None if moments is None else seconds(moments))

    def _decide(self, X: Any, samples: Samples, predicted: Predicted | None) -> list[Bought]:
        """Decide on the samples and store the purchases, which any labeller then answers."""
        engine, bought = self._running(), []
        turns: Iterable[list[tuple[int, Bought]]]
        if self._turns is None:
            turns = [engine.offer(samples, predicted=predicted)]
        else:
            turns = self._turns.purchases(engine, X, samples, predicted)
        for found in turns:
            self._record(found, X)
            bought += [purchase for _, purchase in found]
        return bought

    def _answer(self, id: Any, label: Any) -> None:
        if self._engine is None or self._engine.find(as_text(id)) is None:
            raise InputError(f"no sample with the id {id!r} was bought")
        engine = self._running()
        if self._kept is not None:  # where it has a vote beside those of `confacq label`
            self._kept.answer(as_text(id), label)
        elif label is None:
            engine.skip(as_text(id))
        else:
            engine.label(as_text(id), label)
        self._record(urgent=True)

    def _running(self) -> Engine:
        """The engine, once it has heard of every sample so far."""
        if self._is_closed:
            raise InputError("this Acquirer is closed: `Acquirer.open` goes on with its state")
        assert self._engine is not None
        self._catch_up()
        return self._engine

    def _catch_up(self) -> None:
        if self._deferred and self._engine:
            values, self._deferred = np.concatenate(self._deferred), []
            self._engine.offer(Samples(values, IdsOrPlaces(None, self._engine.seen)))

    def _record(
        self, rows: Sequence[tuple[int, Bought]] = (), X: Any = None, urgent: bool = False
    ) -> None:
        """Log what has happened, and store it with these rows, which are at those places in X."""
        assert self._engine is not None
        events: Sequence[Any]
        kept = self._by.name if self._by and not self._by.feature else None
        if kept:
            self._segments |= {each.number: kept_cell(row_of(X, row), kept) for row, each in rows}
        if self._kept is None:
            events = self._engine.changes().events
        else:
            for row, each in rows:
                cells = {kept: self._segments[each.number]} if kept else {}
                self._kept.note(each, self._as_rows([row_of(X, row)])[0], cells)
            events = self._kept.commit(urgent or bool(rows) or self._engine.spend.has_changed)
        for event in events:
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
