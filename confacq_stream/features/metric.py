"""What distance is measured in. The classifier sees the plain feature space, whatever this is."""

from collections.abc import Callable

import numpy as np

from confacq_stream._arrays import Codes, Floats, Points, Values
from confacq_stream.features.relevance import FEWEST_LABELS, column_weights
from confacq_stream.features.space import FeatureSpace

LabelledRows = Callable[[], tuple[Values, Codes]]


class Metric:
    """Euclidean distance, after each column has been multiplied by its weight."""

    def __init__(self, space: FeatureSpace) -> None:
        self.space = space
        self.set(np.ones(len(space.measured)), None)

    def set(self, weights: Floats, labels: int | None) -> None:
        """Take weights that were learnt from so many labels, or that never were."""
        self.weights, self.labels = weights, labels
        plain = (weights == 1).all()
        self.scales = None if plain else weights[self.space.owners].astype(np.float32)

    def learn(self, count: int, labelled: LabelledRows, seed: int) -> bool:
        """Weigh the columns afresh whenever the labels have doubled. Says if distance changed."""
        if self.labels is not None and count < max(2 * self.labels, FEWEST_LABELS):
            return False
        before, (values, codes) = self.weights, labelled()
        self.set(column_weights(self.space, self.space.points(values), codes, seed), count)
        return not np.array_equal(before, self.weights)

    def points(self, values: Values) -> Points:
        return self.scaled(self.space.points(values))

    def scaled(self, plain: Points) -> Points:
        return plain if self.scales is None else plain * self.scales

    def by_column(self) -> dict[str, float] | None:
        """None until labels have had a say."""
        if self.labels is None or self.labels < FEWEST_LABELS:
            return None
        return dict(zip(self.space.measured, self.weights.round(3).tolist(), strict=True))
