"""river's classifiers, which learn and predict one sample at a time."""

import copy
import io
import pickle
import random
from typing import Any

import joblib
import numpy as np
from river.base import Classifier
from river.multiclass import OneVsRestClassifier

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model, Votes, resample


class RiverModel(Model):
    """Every fit starts from the estimator as it was given, so corrected labels leave no trace."""

    can_refit = incremental = True

    def __init__(self, estimator: Any, space: FeatureSpace, as_given: bool, seed: int) -> None:
        self.estimator = self._origin = estimator
        self._space, self.as_given, self._seed = space, as_given, seed
        self._taught: dict[Any, Any] = {}  # labels as given, since river answers True for 1
        self._came_fitted = False

    def is_fitted(self, example: Values) -> bool:
        given, fresh = self.estimator, self.estimator.clone()
        if joblib.hash(fresh) != joblib.hash(given.clone()):
            # Two clones differ, so it is unseeded. Seed it, or a restart would change it.
            given, fresh = _seeded(given, self._seed), _seeded(fresh, self._seed)
            self._origin = given
        if joblib.hash(given) != joblib.hash(fresh):
            answer = copy.deepcopy(self.estimator).predict_one(self._inputs(example)[0])
            self._came_fitted = answer is not None
        return self._came_fitted

    def afresh(self) -> Model:
        return RiverModel(self._origin.clone(), self._space, self.as_given, self._seed)

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> Model:
        estimator, taught = copy.deepcopy(self._origin), {label: label for label in labels}
        # river's binary models know only booleans, and have no public way of saying so.
        if not estimator._multiclass and (others := [x for x in taught if x not in (0, 1)]):
            if self._came_fitted:
                raise InputError(f"the model knows two classes, and {shown(others[0])} is a third")
            estimator = OneVsRestClassifier(estimator)
        inputs = self._inputs(values)
        for row in range(len(labels)) if weights is None else resample(weights, self._seed):
            estimator.learn_one(inputs[row], labels[row])
        fitted = copy.copy(self)
        fitted.estimator, fitted._taught = estimator, taught
        return fitted

    def votes(self, values: Values, odds: bool) -> Votes:
        inputs = self._inputs(values)
        supports = self._supports(inputs) if odds else None
        if supports is not None and type(self.estimator).predict_one is Classifier.predict_one:
            answers = [max(support, key=support.__getitem__, default=None) for support in supports]
        else:
            answers = [self.estimator.predict_one(features) for features in inputs]
        if None in answers:
            raise InputError("it has no prediction yet, and may need more training rows")
        classes = sorted(set(answers).union(*supports or ()), key=str)
        places = {label: place for place, label in enumerate(classes)}
        predicted = np.array([places[answer] for answer in answers], np.int64)
        spelled = [self._taught.get(label, label) for label in classes]
        if supports is None:
            return Votes(spelled, predicted)
        table = [[support.get(label, 0.0) for label in classes] for support in supports]
        return Votes(spelled, predicted, np.nan_to_num(np.array(table, np.float64)))

    def _supports(self, inputs: list[dict[Any, Any]]) -> list[dict[Any, float]] | None:
        try:
            return [dict(self.estimator.predict_proba_one(features)) for features in inputs]
        except NotImplementedError:
            return None

    def _inputs(self, values: Values) -> list[dict[Any, Any]]:
        if self.as_given:
            return list(self._space.encoding.records(values))
        return [dict(enumerate(point)) for point in self._space.points(values).tolist()]


def _seeded(estimator: Any, seed: int) -> Any:
    """A copy in which every source of randomness, however deep, starts from the seed."""
    sources: dict[int, Any] = {}

    class Finder(pickle.Pickler):
        def persistent_id(self, part: Any) -> None:
            if isinstance(part, random.Random | np.random.RandomState):
                sources.setdefault(id(part), type(part)((seed + len(sources)) % 2**32))

    Finder(io.BytesIO()).dump(estimator)
    return copy.deepcopy(estimator, sources)
