"""A model that lives in another service. Its probabilities travel with each row."""

from confacq_stream._arrays import Values
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model, Votes


class RemoteModel(Model):
    def __init__(self, space: FeatureSpace) -> None:
        self._space = space

    def votes(self, values: Values, odds: bool) -> Votes:
        sent = self._space.probabilities(values)
        return Votes.likeliest(self._space.remote_classes, sent)
