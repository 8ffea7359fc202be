"""A record of the run for reports, thinned as it goes so that its size is bounded."""

from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Points, Values
from confacq_stream.confidence.evaluation import EvaluationSet
from confacq_stream.confidence.projection import project
from confacq_stream.learning.classifier import Classifier
from confacq_stream.online.regressor import Regressor

_MOST_MOMENTS = 512
_MOST_SAMPLES = 1024


class History:
    SAVED = ("moments", "steps", "stride", "samples", "share")

    def __init__(self, classifier: Classifier, axes: Points) -> None:
        self._classifier = classifier
        self._axes = np.zeros((2, axes.shape[1]), np.float32)
        self._axes[: len(axes)] = axes[:2]
        self.moments = np.empty((0, 4))  # sample, spent, planned, confidence
        self.steps, self.stride = 0, 1
        # A uniform sample of the whole stream: those whose draw is under `share`.
        self.samples = np.empty((0, 6))  # draw, x, y, predicted class, CIP, F's estimate
        self.share = 1.0

    def is_due(self) -> bool:
        self.steps += 1
        return (self.steps - 1) % self.stride == 0

    def add_moment(self, moment: tuple[int, int, float, float | None]) -> None:
        self.moments = np.vstack([self.moments, np.array(moment, np.float64)])
        if len(self.moments) >= _MOST_MOMENTS:
            self.moments, self.stride = self.moments[::2].copy(), 2 * self.stride

    def add_samples(
        self,
        values: Values,
        drawn: Floats,
        share: float,
        evaluation: EvaluationSet,
        regressor: Regressor | None,
    ) -> None:
        """`values` are all the samples of a step whose draw was under `share`."""
        self.share = min(self.share, share)
        kept = drawn < self.share
        if kept.any():
            points = self._classifier.space.points(values[kept])
            codes = self._classifier.predict(values[kept])
            cips = evaluation.cips(points, codes)
            estimates = regressor.estimate(points) if regressor else np.full(len(cips), np.nan)
            places = project(points, self._axes)
            rows = np.column_stack([drawn[kept], places, codes, cips, estimates])
            self.samples = np.concatenate([self.samples, rows])
        if len(self.samples) > _MOST_SAMPLES:
            self.share /= 2
        self.samples = self.samples[self.samples[:, 0] < self.share]

    def predicted_counts(self) -> dict[str, int]:
        classes = self._classifier.classes
        counts = np.bincount(self.samples[:, 3].astype(np.int64), minlength=len(classes))
        return dict(zip(classes, counts.tolist(), strict=True))

    def plain(self, now: tuple[int, int, float, float | None]) -> dict[str, Any]:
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
                "predicted": [self._classifier.classes[int(code)] for code in self.samples[:, 3]],
            },
        }
