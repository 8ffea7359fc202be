"""LightGBM's and XGBoost's bare boosters, which number their classes and are never refitted."""

import json
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.columns import require
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model, Votes

_OF_PROBABILITIES = ("binary", "multiclass", "multiclassova", "binary:logistic", "multi:softprob")


class BoosterModel(Model):
    def __init__(self, booster: Any, space: FeatureSpace, as_given: bool) -> None:
        self.estimator, self._space, self.as_given = booster, space, as_given
        columns = list(space.columns)
        if hasattr(booster, "inplace_predict"):
            objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
            self._predict, names = booster.inplace_predict, booster.feature_names
        else:
            objective = str(booster.dump_model(1).get("objective")).split()[0]
            self._predict, names = booster.predict, booster.feature_name()
            names = None if names[0] == "Column_0" else names
            columns = [column.replace(" ", "_") for column in columns]  # as LightGBM does
        if objective not in _OF_PROBABILITIES:
            raise InputError(
                f"the model is a Booster whose objective, {shown(objective)}, gives no "
                "probabilities of classes"
            )
        self._names = names
        self._order = require(names, columns) if names and as_given and space.named else None

    def votes(self, values: Values, odds: bool) -> Votes:
        probabilities = np.asarray(self._predict(self._inputs(values)), np.float64)
        if probabilities.ndim == 1:
            probabilities = np.column_stack([1 - probabilities, probabilities])
        return Votes.likeliest(range(probabilities.shape[1]), probabilities)

    def _inputs(self, values: Values) -> Any:
        if not self.as_given:
            return self._space.points(values)
        if self._order is None:
            return self._space.encoding.as_array(values)
        frame = self._space.encoding.as_given(values)
        for column in self._space.plain:
            if column.kind == "text":  # both libraries match categories to their own by name
                words = frame[column.name].astype("category")
                frame[column.name] = words.cat.set_categories(column.categories)
        return frame.iloc[:, self._order].set_axis(self._names, axis=1)
