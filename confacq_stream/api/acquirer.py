"""The engine as users drive it from Python."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.api.arguments import IdsOrPlaces, one_each, row_count, seconds, single_rows
from confacq_stream.api.run import Run
from confacq_stream.api.start import Start
from confacq_stream.api.turns import MOST_DEFERRED, Turns
from confacq_stream.books.settings import Settings
from confacq_stream.features.frames import as_embedded_column
from confacq_stream.features.labels import as_text, checked_labels, is_missing
from confacq_stream.formats.tables.sameness import bought_among
from confacq_stream.learning import catalogue
from confacq_stream.records.block import Samples
from confacq_stream.records.predictions import Predicted, Prediction
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine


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
        folder = None if state is None else Path(state)
        settings |= {} if budget is None else {"budget": budget}
        if folder is not None:
            from confacq_stream.api.kept import stored_settings  # slow to import

            settings, model = stored_settings(folder, settings, model), catalogue.DEFAULT
        checked = Settings.checked(**{"predict": labeller is not None} | settings)
        columns: dict[str, Any] = {"ignore": ignore, "text": text, "missing": missing, "keep": keep}
        columns |= {"feature": feature, "probabilities": probabilities}
        columns |= {"embed": embed, "embedder": embedder, "image": image}
        columns |= {"image_embedder": image_embedder, "image_root": image_root}
        self._start = start = Start(checked, model, test, columns, folder)
        self._embedded = start.embedded
        self._turns = None if labeller is None else Turns(labeller, self._answer)
        self._deferred: list[Values] = []  # single samples that the engine has yet to be told of
        self._run: Run | None = None
        if X is None and evaluation is None:
            self._begin(start.resumed())
        else:
            self._begin(start.on_rows(self._as_rows(X), y, self._as_rows(evaluation)))

    @classmethod
    def open(cls, state: str | PathLike[str], **changes: Any) -> Self:
        """Go on with a state folder. Its settings hold, but for those that are given."""
        from confacq_stream.store.ledger.view import LedgerView

        with LedgerView.open(Path(state)):  # which says so if there is no ledger
            pass
        return cls(state=state, **changes)

    def close(self) -> None:
        """Store what is left and let go of the state folder, so that `confacq label` can write."""
        if self._run and not self._run.is_closed:
            self._catch_up()
            self._run.close(is_at_rest=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run and failure and not issubclass(failure, Exception):  # such as Ctrl-C
            self._run.close(is_at_rest=False)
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

        run = self._running()
        bought = run.engine.offer(samples, oracle, label_delay)
        run.record(bought, X)
        return [self._public(purchase) for _, purchase in bought]

    def classify(
        self, X: Any, *, ids: Iterable[Any] | None = None, times: Iterable[Any] | None = None
    ) -> list[Prediction]:
        """Offer the rows, and give each a label: the labeller's if it was bought, else the model's.

        The model's is made as the row arrives, so it is None until there is a model.
        """
        seen = len(self._start.early)
        if (samples := self._samples(X, ids, times)) is None:
            named = IdsOrPlaces(one_each("ids", ids, row_count(X)), seen)
            return [Prediction(named[row], None, "model", None) for row in range(row_count(X))]
        engine, predicted = self._running().engine, Predicted(len(samples.values))
        self._decide(X, samples, predicted)
        found, classifier = [], engine.classifier
        bought = bought_among(engine.find, samples.ids, samples.values)
        for row, code in enumerate(predicted.codes.tolist()):
            id, answer = samples.ids[row], row in bought and bought[row].label
            if answer:
                found.append(Prediction(id, classifier.original(answer), "labeller", 1.0))
            elif code < 0:
                found.append(Prediction(id, None, "model", None))
            else:
                label = classifier.original(classifier.name(code))
                found.append(Prediction(id, label, "model", float(predicted.chances[row])))
        return found

    def teach(self, X: Any, y: Iterable[Any], *, ids: Iterable[Any] | None = None) -> None:
        """Learn labels from elsewhere, which cost nothing. Teaching a row again corrects it.

        `ids` tell apart samples that have the same features and come in different calls.
        """
        labels = checked_labels(y, row_count(X))
        names = None if ids is None else [*map(as_text, one_each("ids", ids, len(labels)))]
        if self._run is None:
            self._begin(self._start.on_rows(self._start.early + single_rows(self._as_rows(X))))
        engine = (run := self._running()).engine
        values = engine.classifier.space.values(self._as_rows(X))
        for label in labels:
            engine.classifier.resolve(label)  # so that a refused label changes nothing
        with engine.one_refit():
            taught, warnings = engine.teach(values, labels, names)
        run.record(taught, X)
        for warning in warnings:
            logging.getLogger("confacq_stream").warning("%s", warning)

    def offer_one(self, x: Any, *, id: Any = None, time: Any = None) -> Purchase | None:
        """Decide on one sample: a dict, as in river, or whatever a row of `offer`'s input is."""
        times, rows = None if time is None else seconds([time]), x if _is_a_batch(x) else [x]
        if (run := self._run or self._begin_on(rows, times)) is None:
            return None
        engine = run.engine
        sample = self._as_rows(rows)[0] if self._embedded and rows is not x else x
        values, ahead = engine.classifier.space.row_values(sample)[None], len(self._deferred)
        # Most samples are plainly not worth buying, and those are far cheaper in a batch.
        may_wait = times is None and ahead < MOST_DEFERRED and not run.is_closed
        if may_wait and engine.may_defer(values, ahead):
            self._deferred.append(values)
            return None
        named = IdsOrPlaces(None if id is None else [id], self._running().engine.seen)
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
        if self._run:
            self._running().engine.release_labels()
            self._run.record()

    def probability_correct(self, X: Any) -> Floats:
        """The chance that the present model's prediction for each row is right."""
        if self._engine is None:
            raise InputError("there is no model yet: offer some samples, and label the purchases")
        self._catch_up()
        values = self._engine.classifier.space.values(self._as_rows(X))
        return self._engine.assessment.chances(values)[1]

    @property
    def purchases(self) -> list[Purchase]:
        return [*map(self._public, self._engine.purchases)] if self._engine else []

    @property
    def model(self) -> Any:
        """The classifier as last fitted, or None. It takes features in the form they were given."""
        return self._engine.classifier.portable() if self._engine else None

    def status(self) -> dict[str, Any]:
        """Counts of samples, spend and labels, with estimates, what has changed, and skew."""
        if self._run is None:
            counts = {"seen": len(self._start.early), "spent": 0, "pending": 0, "labelled": 0}
            budget = self._start.settings.budget
            return {"state": "waiting", "budget": budget, "left": budget, **counts}
        self._catch_up()
        return self._run.status()

    @property
    def _engine(self) -> Engine | None:
        return self._run.engine if self._run else None

    def _begin(self, run: Run | None) -> Run | None:
        if run is not None:
            self._run, self._embedded = run, list(run.engine.classifier.space.embedded)
            if self._turns is not None:
                self._turns.unanswered = run.unanswered()
        return run

    def _begin_on(self, X: Any, times: Any) -> Run | None:
        return self._begin(self._start.on_samples(self._as_rows(X), times))

    def _as_rows(self, X: Any) -> Any:
        return as_embedded_column(X, self._embedded) if self._embedded else X

    def _samples(self, X: Any, ids: Any, times: Any) -> Samples | None:
        """The checked batch, or None while there are too few samples to start on."""
        if (run := self._run or self._begin_on(X, times)) is None:
            return None
        values = run.engine.classifier.space.values(self._as_rows(X))
        named = IdsOrPlaces(one_each("ids", ids, len(values)), self._running().engine.seen)
        moments = one_each("times", times, len(values))
        return Samples(values, named, None if moments is None else seconds(moments))

    def _decide(self, X: Any, samples: Samples, predicted: Predicted | None) -> list[Bought]:
        """Decide on the samples and store the purchases, which any labeller then answers."""
        run, bought = self._running(), []
        turns: Iterable[list[tuple[int, Bought]]]
        if self._turns is None:
            turns = [run.engine.offer(samples, predicted=predicted)]
        else:
            turns = self._turns.purchases(run.engine, X, samples, predicted)
        for found in turns:
            run.record(found, X)
            bought += [purchase for _, purchase in found]
        return bought

    def _answer(self, id: Any, label: Any) -> None:
        if self._engine is None or self._engine.find(as_text(id)) is None:
            raise InputError(f"no sample with the id {id!r} was bought")
        run = self._running()
        run.answer(as_text(id), label)
        run.record(urgent=True)

    def _running(self) -> Run:
        """The run, once its engine has heard of every sample so far."""
        assert self._run is not None
        if self._run.is_closed:
            raise InputError("this Acquirer is closed: `Acquirer.open` goes on with its state")
        self._catch_up()
        return self._run

    def _catch_up(self) -> None:
        if self._deferred and self._engine:
            values, self._deferred = np.concatenate(self._deferred), []
            self._engine.offer(Samples(values, IdsOrPlaces(None, self._engine.seen)))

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
