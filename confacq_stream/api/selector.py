"""Selection from Python, in scikit-learn's manner."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from confacq_stream._arrays import Floats, Indices, Values
from confacq_stream._errors import InputError
from confacq_stream._stopwatch import Stopwatch
from confacq_stream._threads import using
from confacq_stream.api.arguments import cells_in, segment_column, single_rows
from confacq_stream.estimates.scarcity import Scarcity
from confacq_stream.estimates.segments import By
from confacq_stream.features.labels import is_missing
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.start import started
from confacq_stream.pool.scoring import Grouped, Scorer, refined, verdict
from confacq_stream.pool.selection import Problem, Selection, candidates, select
from confacq_stream.pool.settings import SelectSettings

_ABOUT_COLUMNS = (
    "ignore",
    "text",
    "missing",
    "keep",
    "feature",
    "embed",
    "embedder",
    "image",
    "image_embedder",
    "image_root",
    "probabilities",
)


class Selector(BaseEstimator):  # type: ignore[misc]
    """Picks the pool rows whose labels would most raise a classifier's accuracy or confidence.

    The parameters are the flags of `confacq select`. `model` may also be a scikit-learn or river
    classifier: a fitted one is used as it is, and an unfitted one is copied and fitted.
    The objective is `accuracy`, unless `method` or `dominance` asks for the paper's `confidence`.

    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> selection = Selector(budget=20).fit(X[:200], y[:200]).select(X[200:])
    >>> len(selection.rows)
    20
    """

    def __init__(
        self,
        budget: int = 100,
        *,
        method: str | None = None,
        model: Any = catalogue.DEFAULT,
        scale: str = "standard",
        objective: str | None = None,
        k: int = 1,
        dominance: bool = False,
        regressor: str = "trees",
        delta_b: int = 25,
        refit_every: int = 0,
        stop_below: float | None = None,
        time_limit: float | str | None = None,
        certify: bool = True,
        on_shift: str = "warn",
        shift_alpha: float = 0.05,
        seed: int = 0,
        policy: str | None = None,
        classes: Sequence[Any] = (),
        cost: Mapping[Any, float] | Sequence[str] = (),
        by: str | None = None,
        ignore: Sequence[str] = (),
        text: Sequence[str] = (),
        missing: Sequence[str] = (),
        keep: Sequence[str] = (),
        feature: Sequence[str] = (),
        embed: Sequence[str] = (),
        embedder: str | None = None,
        image: Sequence[str] = (),
        image_embedder: str | None = None,
        image_root: str | None = None,
        probabilities: str | None = None,
        threads: int | None = None,
    ) -> None:
        self.budget = budget
        self.method = method
        self.model = model
        self.scale = scale
        self.objective = objective
        self.k = k
        self.dominance = dominance
        self.regressor = regressor
        self.delta_b = delta_b
        self.refit_every = refit_every
        self.stop_below = stop_below
        self.time_limit = time_limit
        self.certify = certify
        self.on_shift = on_shift
        self.shift_alpha = shift_alpha
        self.seed = seed
        self.policy = policy
        self.classes = classes
        self.cost = cost
        self.by = by
        self.ignore = ignore
        self.text = text
        self.missing = missing
        self.keep = keep
        self.feature = feature
        self.embed = embed
        self.embedder = embedder
        self.image = image
        self.image_embedder = image_embedder
        self.image_root = image_root
        self.probabilities = probabilities
        self.threads = threads

    def fit(self, X: Any, y: Any = None, evaluation: Any = None) -> Self:
        """Take the labelled rows, and the rows to do well on (by default, the pool).

        With no `y` it is a cold start, and `X` gives only the columns and their scale.
        """
        columns = {name: getattr(self, name) for name in _ABOUT_COLUMNS}
        settings = self._settings()
        with using(settings.threads):
            classifier, train, labels = started(
                X, y, self.model, settings, evaluation=evaluation, **columns
            )
        space = classifier.space
        self._by = segment_column(self.by, space.fitted, self.keep, self.ignore)
        self._evaluation = None if evaluation is None else _rows(space, evaluation, "evaluation")
        self._classifier, self._train, self._labels = classifier, train, labels
        for made_on_first_use in "model_", "_scorer":
            self.__dict__.pop(made_on_first_use, None)
        return self

    @cached_property
    def model_(self) -> Any:
        """The fitted classifier, made on first use. None if there is none to give."""
        check_is_fitted(self)
        return self._classifier.portable()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_classifier")

    def select(self, pool: Any, labels: Any = None) -> Selection:
        """Choose rows. `labels` is the pool's oracle, and only bought rows' labels are used."""
        problem = self._problem(pool)
        rows = len(problem.pool)
        oracle = None if labels is None else _labels(labels, rows, "labels").__getitem__
        with Stopwatch().running() as clock:
            selection = select(problem, self._settings(), oracle, clock=clock)
        return replace(selection, notes=[*problem.classifier.space.notes, *selection.notes])

    def candidates(self, pool: Any) -> Indices:
        """The rows that the `knn-` methods would choose among."""
        return candidates(self._problem(pool), self._settings())[0]

    def confidence(self, X: Any) -> Floats:
        """Half of how much nearer each row is to its predicted class than to any other."""
        check_is_fitted(self)
        values = _rows(self._classifier.space, X, "X")
        return self._scorer.measure(values).confidences()

    def probability_correct(self, X: Any, X_labelled: Any = None, y_labelled: Any = None) -> Floats:
        """The chance that each prediction is right. Labelled rows not used in `fit` sharpen it."""
        values, cases = self._judged(X, X_labelled, y_labelled)
        return self._scorer.probability_correct(values, cases)

    def estimates(self, X: Any, X_labelled: Any = None, y_labelled: Any = None) -> dict[str, Any]:
        """How good the predictions on `X` are: in all, by class, and by each value of `by`."""
        values, cases = self._judged(X, X_labelled, y_labelled)
        scorer, grouped = self._scorer, None
        fitted, signals = scorer.by_folds(), scorer.signals(values)[1]
        like, scarcity = scorer.folds, scorer.scarcity
        if cases is not None:
            fitted, like, scarcity = refined(fitted, cases), cases, Scarcity()
        if self._by is not None:
            cells = [self._cells(self._by, rows) for rows in (X, X_labelled) if rows is not None]
            grouped = Grouped(self._by, cells[0], cells[1] if cells[1:] else ())
        found = verdict(fitted, signals, like, scarcity)
        return found | scorer.estimates(fitted, found["current_accuracy"], values, grouped)

    def _cells(self, by: By, X: Any) -> list[Any]:
        space = self._classifier.space
        if by.feature:
            return by.cells(space.values(X))
        return [cells_in(row, space, [by.name]).get(by.name) for row in single_rows(X)]

    def _judged(self, X: Any, X_labelled: Any, y_labelled: Any) -> tuple[Values, Floats | None]:
        check_is_fitted(self)
        space, cases = self._classifier.space, None
        values = _rows(space, X, "X")
        if X_labelled is not None:
            known = _rows(space, X_labelled, "X_labelled")
            labels = _labels(y_labelled, len(known), "y_labelled")
            cases, note = self._scorer.checked_cases(known, labels, values)
            if note:
                logging.getLogger("confacq_stream").warning("%s", note)
        return values, cases

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._classifier, self._train, self._labels, self.seed)

    def _settings(self) -> SelectSettings:
        elsewhere = {"model", *_ABOUT_COLUMNS}  # the classifier and its space check these
        given = self.get_params(deep=False).items()
        return SelectSettings.checked(
            **{name: value for name, value in given if name not in elsewhere and value is not None}
        )

    def _problem(self, pool: Any) -> Problem:
        check_is_fitted(self)
        values = _rows(self._classifier.space, pool, "the pool")
        return Problem(self._classifier, self._train, self._labels, self._evaluation, values)


def _rows(space: FeatureSpace, data: Any, name: str) -> Values:
    try:
        values = space.values(data)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not len(values):
        raise InputError(f"{name} has no rows")
    return values


def _labels(given: Any, rows: int, name: str) -> list[Any]:
    """One label a row, with None for those that are missing."""
    labels = np.asarray(given, dtype=object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} must hold one label for each of {rows:,} rows")
    return [None if is_missing(label) else label for label in labels.ravel()]
