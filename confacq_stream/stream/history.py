"""A record of the run for reports, thinned as it goes so that its size is bounded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from confacq_stream._arrays import Points
from confacq_stream.geometry.projection import project
from confacq_stream.learning.classifier import Classifier
from confacq_stream.learning.regressor import Regressor
from confacq_stream.records.snapshot import Part
from confacq_stream.stream.pricing import Pricing
from confacq_stream.stream.thinning import Thinned
from confacq_stream.stream.training import TrainingSet

_MOST_MOMENTS = 512
_MOST_SAMPLES = 1024
_SAMPLES_A_DRAW = 12  # They are kept or dropped together, as scoring one costs as much as a dozen.

Moment = tuple[int, int, float, float | None]  # sample, spent, planned, confidence


class History(Part):
    STORED = {
        "moments": "moments",
        "steps": "offered",
        "stride": "stride",
        "samples": "samples",
        "share": "share",
    }

    def __init__(self, classifier: Classifier, training: TrainingSet) -> None:
        self._classifier, self._training = classifier, training
        self.moments = np.empty((0, 4))
        self.offered, self.stride = 0, 1
        # A uniform sample of the whole stream: those whose draw is under `share`.
        self.samples = np.empty((0, 6))  # draw, x, y, predicted class, worth, its estimate
        self.share = 1.0

    @property
    def _axes(self) -> Points:
        leading = self._training.axes[:2]
        return np.pad(leading, ((0, 2 - len(leading)), (0, 0)))

    def forget_samples(self) -> None:
        self.samples = self.samples[:0]

    def offer_moment(self, moment: Callable[[], Moment]) -> None:
        if self.offered % self.stride == 0:
            self.moments = np.vstack([self.moments, np.array(moment(), np.float64)])
        if len(self.moments) >= _MOST_MOMENTS:
            self.moments, self.stride = self.moments[::2].copy(), 2 * self.stride
        self.offered += 1

    def add_samples(self, fair: Thinned, pricing: Pricing, regressor: Regressor | None) -> None:
        values, self.share = fair.values, min(self.share, fair.share)
        drawn = fair.draws[::_SAMPLES_A_DRAW].repeat(_SAMPLES_A_DRAW)[: len(values)]
        kept = drawn < self.share
        if kept.any():
            points = self._classifier.space.points(values[kept])
            places, points = project(points, self._axes), self._training.metric.scaled(points)
            codes, exact = pricing.worth(values[kept], points)
            estimates = regressor.estimate(points) if regressor else np.full(len(exact), np.nan)
            rows = np.column_stack([drawn[kept], places, codes, exact, estimates])
            self.samples = np.concatenate([self.samples, rows])
        if len(self.samples) > _MOST_SAMPLES:
            self.share /= 2
        self.samples = self.samples[self.samples[:, 0] < self.share]

    def predicted_counts(self) -> dict[str, int]:
        classes = self._classifier.classes
        counts = np.bincount(self.samples[:, 3].astype(np.int64), minlength=len(classes))
        return dict(zip(classes, counts.tolist(), strict=False))  # there may be no class yet

    def plain(self, now: Moment) -> dict[str, Any]:
        sample, spent, planned, confidence = np.vstack([self.moments, np.array(now, float)]).T
        exact, estimates = self.samples[~np.isnan(self.samples[:, 5]), 4:].T
        return {
            "regressor": {"estimate": estimates.tolist(), "exact": exact.tolist()},
            "timeline": {
                "sample": sample.astype(int).tolist(),
                "spent": spent.astype(int).tolist(),
                "planned": planned.tolist(),
                "confidence": [None if np.isnan(value) else value for value in confidence.tolist()],
            },
            "map": {
                "axes": self._axes.tolist(),
                "stream": self.samples[:, 1:3].tolist(),
                "predicted": [self._classifier.name(int(code)) for code in self.samples[:, 3]],
            },
        }
