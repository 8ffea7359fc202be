"""An exported model for raw text that the user gives back as `model`.

The run has embedded the text already, so the model inside is fed those vectors.
"""

from typing import Any

from confacq_stream._arrays import Floats, Values
from confacq_stream._errors import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model, Votes
from confacq_stream.learning.portable import PortableModel


class ExportedModel(Model):
    as_given = can_refit = True

    def __init__(self, inner: Model, theirs: FeatureSpace, ours: FeatureSpace) -> None:
        self._inner, self._theirs, self._ours = inner, theirs, ours
        self.estimator = PortableModel(inner.estimator, theirs.to_plain())
        self.incremental = inner.incremental

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> Model:
        return self._around(self._inner.fit(self._carried(values), labels, weights))

    def afresh(self) -> Model:
        return self._around(self._inner.afresh())

    def votes(self, values: Values, odds: bool) -> Votes:
        return self._inner.votes(self._carried(values), odds)

    def _around(self, inner: Model) -> Model:
        return ExportedModel(inner, self._theirs, self._ours)

    def _carried(self, values: Values) -> Values:
        carried = self._theirs.carried(self._ours, values)
        if carried is None:
            raise InputError("it was exported with other columns or another embedder")
        return carried
