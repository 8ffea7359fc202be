"""What distance is measured in. The classifier sees the plain feature space, whatever this is."""

from dataclasses import dataclass

from confacq_stream._arrays import Points, Values
from confacq_stream.features.space import FeatureSpace


@dataclass
class Metric:
    """Distance between rows is Euclidean distance between their points."""

    space: FeatureSpace

    def points(self, values: Values) -> Points:
        return self.space.points(values)
