"""The classifier M, as the rest of the package sees it: values in, class codes out."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, Self

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Values
from confacq_stream._compiled import kernel
from confacq_stream._errors import InputError
from confacq_stream._text import listed, shown
from confacq_stream.features.labels import Classes, RefusedLabel, as_text, is_marked, single
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.choosing import chosen
from confacq_stream.learning.costs import by_class, cheapest, unknown_class
from confacq_stream.learning.models.base import Guidance, Model, Votes, blaming

_BLOCK_ROWS = 16_384
_BLOCK_VOTES = 2_000_000


class Classifier:
    def __init__(
        self,
        model: Any,
        space: FeatureSpace,
        seed: int,
        classes: Iterable[Any] = (),
        missing: Sequence[str] = (),
        descriptions: Mapping[str, str] | None = None,
        costs: Mapping[str, float] | None = None,
    ) -> None:
        model = fspath(model) if isinstance(model, PathLike) else model
        is_named = isinstance(model, str) and not catalogue.is_file(model)
        self.space, self._name = space, model if is_named and not space.remote_classes else None
        self._class_costs = np.empty(0)
        self.prefitted = False
        self.ready = False  # it has learnt two classes or more
        self._classes = Classes(allowed=classes)
        meanings = {name: (descriptions or {}).get(name) for name in self.allowed}
        self._origin, its_costs = chosen(model, self._name, space, seed, meanings, bool(costs))
        self._model, self.costs = self._origin, dict(costs or its_costs)
        self.can_refit, self.uses_unlabelled = self._model.can_refit, self._model.uses_unlabelled
        self.refit_growth = self._model.refit_growth
        self._missing = missing  # the user's own marks for no label
        self._given_names: list[str] = []
        self._came_with: dict[Any, Any] = {}  # a fitted model's labels, each with the user's for it
        self._only: str | None = None  # the one class, while there is no second
        self._already_learnt = 0
        self._translation: tuple[Sequence[Any], Codes] = ([], np.empty(0, np.int32))

    @property
    def classes(self) -> list[str]:
        """Only grows, so a code keeps its meaning."""
        return self._classes.names

    @property
    def allowed(self) -> Sequence[str]:
        """The classes that the user has named, if any."""
        return self._classes.allowed

    @property
    def estimator(self) -> Any:
        return self._model.estimator

    @property
    def guidance(self) -> Guidance:
        return self._model.guidance

    @property
    def members(self) -> dict[str, float] | None:
        return self._model.members

    def start(
        self, values: Values, labels: Sequence[Any], unlabelled: Values | None = None
    ) -> None:
        """Fit on the training rows, of which there may be none, unless the model came fitted."""
        distinct = {as_text(label): label for label in labels}.values()
        self._classes = Classes(map(single, distinct), self._classes.allowed)
        self._given_names = list(self.classes)
        example = values[:1] if len(values) else self._typical()
        vectors = self.space.embedded and self._name is None
        hint = " (with `embed`, it is given vectors rather than text)" if vectors else ""
        with blaming(f"the model cannot use the training rows{hint}"):
            self.prefitted = self.ready = self._name is None and self._model.is_fitted(example)
            if self.prefitted and self._would_be_misfed():
                raise InputError(
                    "it must be unfitted, exported by confacq, or fitted on the vectors alone"
                )
            if self.prefitted:
                self._adopt(self._votes(self._model, example, odds=True).classes)
                self._already_learnt = len(labels) * self._model.incremental
            else:
                self.refit(values, labels, unlabelled=unlabelled)
        self._classes.count_as_given()
        self.check_costs()
        if self.costs and self.ready:
            self.predict(example)  # which fails if the model has no probabilities

    def check_costs(self) -> None:
        """After a cold start, a class may simply not have turned up yet."""
        if (self.ready or self.allowed) and (fault := unknown_class(self.costs, self.classes)):
            raise InputError(fault)

    @property
    def named_costs(self) -> dict[str, float]:
        """Those other than 1, under the classes' own spellings."""
        pairs = zip(self.classes, self.class_costs.tolist(), strict=True) if self.costs else ()
        return {name: cost for name, cost in pairs if cost != 1}

    @property
    def class_costs(self) -> Floats:
        """What it costs to miss each of `classes`."""
        if len(self._class_costs) != len(self.classes):
            self._class_costs = by_class(self.costs, self.classes)
        return self._class_costs

    def refit(
        self,
        values: Values,
        labels: Sequence[Any],
        weights: Floats | None = None,
        unlabelled: Values | None = None,
        guidance: Guidance | None = None,
    ) -> None:
        """Fit afresh on the training rows followed by bought ones, or raise and change nothing.

        The last fit's `guidance` holds unless another is given, and its rows unless newer are.
        """
        labels = [*labels, *self._origin.described]
        new = slice(self._already_learnt, None)
        values, weights = values[new], None if weights is None else weights[new]
        texts = list(map(as_text, labels[new]))
        by_text = dict(zip(texts, labels[new], strict=True))
        names = {text: self.classes[self.code(label)] for text, label in by_text.items()}
        distinct = list(dict.fromkeys(names.values()))
        if len(distinct) < 2 and not self.prefitted:
            self.ready, self._only = False, distinct[0] if distinct else None
            return
        if self._name is not None:
            catalogue.check_size(self._name, len(values), len(distinct))
        spelled = self._targets(distinct)
        targets = [spelled[names[text]] for text in texts]
        origin = self._origin.guided(guidance or self.guidance, unlabelled)
        try:
            fitted = origin.fit(values, targets, weights)
        except (ValueError, TypeError):
            if not self._origin.as_given:
                raise
            fitted = origin.fit(self.space.filled(values), targets, weights)
        if len(values):
            self._votes(fitted, values[:1], odds=False)
        self._model, self.ready = fitted, True

    def fitted_copy(self, values: Values, labels: Sequence[Any], blind: bool = False) -> Self:
        """A classifier that has learnt from these labels alone, and shares this one's codes.

        It keeps the few weights that this one chose for its members, unless it is to be `blind`.
        """
        other = copy.copy(self)
        other._origin = self._origin.afresh() if self.prefitted else self._origin
        other.prefitted, other._already_learnt = False, 0
        guidance = self.guidance._replace(recipe=np.empty(0)) if blind else None
        other.refit(values, labels, guidance=guidance)
        return other

    def among(self, values: Values, labels: Sequence[Any], unlabelled: Values) -> Self:
        """A copy that also learns from `unlabelled`, if it can and has had no such rows yet."""
        if not self.uses_unlabelled or not self.ready or len(self.guidance.unlabelled):
            return self
        other = copy.copy(self)
        other.refit(values, labels, None, unlabelled, Guidance())
        return other

    def resolve(self, label: Any) -> str:
        """The class that a label is, or else `RefusedLabel`. Nothing changes."""
        if is_marked(label, self._missing):
            raise RefusedLabel(f"the label {shown(label)} is in `missing`, so it is no label")
        return self._classes.resolve(label)

    def near_miss(self, label: Any) -> str | None:
        """The known class that a new label may be a typing mistake for."""
        return self._classes.near_miss(label)

    def code(self, label: Any) -> int:
        """The code of a label's class, which is added if it is new."""
        return self._classes.code(label)

    def name(self, code: int) -> str:
        """The class of a prediction, or "" while nothing has been learnt."""
        return self.classes[code] if self.ready or self._only is not None else ""

    def original(self, text: str) -> Any:
        """The label as the user or their model first gave it: `3` rather than `"3"`."""
        return self._classes.original(text)

    def restore_classes(self, classes: Sequence[str]) -> None:
        """Take a state's codes. Classes that it lacks come after them."""
        self._classes.restore([*classes, *self._given_names])
        for label in self._came_with.values():
            self.code(label)
        self._translation, self._class_costs = ([], np.empty(0, np.int32)), np.empty(0)

    def predict(self, values: Values) -> Codes:
        return self._predict(values, odds=False)[0]

    def predict_with_gap(self, values: Values) -> tuple[Codes, Floats]:
        return self._predict(values, odds=True)[::2]

    def predict_with_odds(self, values: Values) -> tuple[Codes, Floats, Floats]:
        """Predictions, their probabilities, and the gaps between the two likeliest classes.

        A model with neither probabilities nor scores is taken to be sure. Under `costs`, the gap
        is between the two classes with most at stake, and the probability is still the model's own.
        """
        return self._predict(values, odds=True)

    def predict_with_margin(self, values: Values) -> tuple[Codes, Floats]:
        """The gap as a share of the leader's, since among many classes every plain gap is small."""
        codes, tops, gaps = self._predict(values, odds=True, stakes=True)
        return codes, np.divide(gaps, tops, out=np.ones(len(codes)), where=gaps < tops)

    def probabilities(self, values: Values) -> Floats:
        """One column for each of `classes`."""
        if not self.ready or not len(values):
            return np.full((len(values), len(self.classes)), 1 / max(len(self.classes), 1))
        votes = self._votes(self._model, values, odds=True)
        codes = self._codes(votes)
        table = np.zeros((len(values), len(self.classes)))
        if votes.probabilities is None:
            table[np.arange(len(values)), codes[votes.predicted]] = 1
        else:
            table[:, codes] = votes.probabilities
        return table

    def portable(self) -> Any:
        """The fitted model, taking features as the user gives them. None if there is none."""
        from sklearn.dummy import DummyClassifier

        from confacq_stream.learning.portable import LeastCost, PortableModel

        if not self.ready and self._only is not None:
            constant = DummyClassifier().fit(np.zeros((1, 1)), [self.original(self._only)])
            return PortableModel(constant, self.space.to_plain())
        if not self.ready or (model := self.estimator) is None:
            return None
        if not self._model.as_given:
            model = PortableModel(model, self.space.to_plain())
        if not self.costs:
            return model
        if not isinstance(model, PortableModel) and not hasattr(model, "classes_"):
            raise InputError("a river model of your own cannot be exported with its `cost`")
        labels = model.classes_.tolist()
        costs = self.class_costs[[self.code(self._came_with.get(each, each)) for each in labels]]
        return LeastCost(model, dict(zip(labels, costs.tolist(), strict=True)))

    def plain_pipeline(self) -> Any:
        """`portable`, made of scikit-learn's parts alone."""
        from confacq_stream.learning.pipeline import plain_pipeline

        return plain_pipeline(self.portable())

    def _would_be_misfed(self) -> bool:
        """Columns beside embedded text are scaled in a way that a fitted model cannot know."""
        mixed = bool(self.space.embedded and self.space.plain) and not self.space.remote_classes
        return mixed and not self._model.as_given

    def _typical(self) -> Values:
        row = np.zeros((1, self.space.value_width))
        row[0, : len(self.space.plain)] = [column.fill for column in self.space.plain]
        return row

    def _adopt(self, theirs: Sequence[Any]) -> None:
        """Name a fitted model's classes as the user's labels do."""
        user, exact = self._classes, set(map(as_text, theirs))
        matches = [user.match(label) for label in theirs]
        if len(theirs) > 1 and len(user.names) > 1 and set(matches) == {None}:
            numbered = list(theirs) == list(range(len(theirs)))
            if not numbered or len(user.allowed) != len(theirs):
                hint = "; name its classes in order with `classes`" if numbered else ""
                raise InputError(
                    f"it predicts {listed(theirs)}, but the labels are {listed(user.names)}{hint}"
                )
            matches = list(user.allowed)
        self._classes = Classes(allowed=user.allowed)
        for label, name in zip(theirs, matches, strict=True):
            renamed = name is not None and name not in exact and matches.count(name) == 1
            renamed |= bool(self.space.remote_classes) and name == label  # a column's name is text
            self._came_with[label] = user.original(name) if name and renamed else label
        names = [*map(as_text, self._came_with.values()), *user.names]
        self._classes.restore([*user.allowed, *names])
        for label in [*self._came_with.values(), *map(user.original, user.names)]:
            self.code(label)

    def _targets(self, names: list[str]) -> dict[str, Any]:
        """Each class as the model knows it, or as text where the types would be mixed."""
        theirs = {self.classes[self.code(ours)]: label for label, ours in self._came_with.items()}
        targets = {name: theirs.get(name, self.original(name)) for name in names}
        if self.prefitted and self._origin.incremental:
            return targets  # it would take another spelling for another class
        kinds = {type(target) for target in targets.values()}
        whole = kinds == {float} and all(target.is_integer() for target in targets.values())
        return targets if whole or kinds in ({str}, {int}, {bool}) else {n: n for n in names}

    def _predict(
        self, values: Values, odds: bool, stakes: bool = False
    ) -> tuple[Codes, Floats, Floats]:
        rows = len(values)
        if not self.ready:
            only = 0 if self._only is None else self.code(self._only)
            return np.full(rows, only, np.int32), np.zeros(rows), np.zeros(rows)
        predicted, (top, gap) = np.empty(rows, np.int32), np.ones((2, rows))
        step = max(1, min(_BLOCK_ROWS, _BLOCK_VOTES // len(self.classes)))
        for start in range(0, rows, step):
            block = slice(start, start + step)
            votes = self._votes(self._model, values[block], odds or bool(self.costs))
            codes, picked, table = self._codes(votes), votes.predicted, votes.probabilities
            if self.costs:
                if table is None:
                    raise InputError("`cost` needs a model that gives probabilities")
                picked, top[block], gap[block] = cheapest(table, self.class_costs[codes], stakes)
            elif odds and table is not None:
                _rank(np.require(table, np.float64, ["C", "W"]), picked, top[block], gap[block])
            predicted[block] = codes[picked]
        return predicted, top, gap

    def _votes(self, model: Model, values: Values, odds: bool) -> Votes:
        try:
            return model.votes(values, odds)
        except Exception as error:  # The user's model may raise anything.
            if not model.as_given or isinstance(error, InputError):
                raise
        # A gap or a new category that the user's model refuses must not stop the stream.
        with blaming("the model fails on a row"):
            return model.votes(self._acceptable(model, values), odds)

    def _codes(self, votes: Votes) -> Codes:
        if votes.classes is not self._translation[0]:
            codes = [self.code(self._came_with.get(label, label)) for label in votes.classes]
            self._translation = (votes.classes, np.array(codes, np.int32))
        return self._translation[1]

    def _acceptable(self, model: Model, values: Values) -> Values:
        """Fill in only the rows that the model refuses, so neighbours change nothing."""
        filled, acceptable = self.space.filled(values), values.copy()
        for row in np.flatnonzero((filled != values).any(axis=1)):
            try:
                model.votes(values[row : row + 1], False)
            except Exception:
                acceptable[row] = filled[row]
        return acceptable


@kernel
def _rank(probabilities: Floats, predicted: Indices, top: Floats, gap: Floats) -> None:
    for row in range(len(probabilities)):
        best = second = 0.0
        for label in range(probabilities.shape[1]):
            second = max(second, min(best, probabilities[row, label]))
            best = max(best, probabilities[row, label])
        top[row], gap[row] = probabilities[row, predicted[row]], best - second
