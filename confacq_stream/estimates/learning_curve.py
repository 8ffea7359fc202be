"""The classifier's accuracy on the test rows, refit by refit."""

import zlib
from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream.bias.estimates import Z, wilson
from confacq_stream.estimates.fair import FairRows
from confacq_stream.estimates.signals import true_codes
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.snapshot import Part, Stored

_MOST_POINTS = 256
_MARK_GROWTH = 1.25


def with_point(curve: Floats, *point: float) -> Floats:
    """One point for each count of labels. A full curve loses the point nearest its neighbours."""
    curve = np.vstack([curve[curve[:, 0] != point[0]], point])
    if len(curve) <= _MOST_POINTS:
        return curve
    return np.delete(curve, 1 + np.argmin(curve[2:, 0] - curve[:-2, 0]), axis=0)


class LearningCurve(Part):
    STORED = {
        "digest": "_digest",
        "points": "_points",
        "marks": "_marks",
        "right": "_right",
        "fair": "_fair",
        "left_out": "_left_out",
    }

    def __init__(self, classifier: Classifier, values: Values, labels: Sequence[str]) -> None:
        self._classifier, self.values, self._labels = classifier, values, labels
        self._digest = zlib.crc32("\n".join(labels).encode(errors="replace") + values.tobytes())
        self._points = np.empty((0, 3))  # bought labels, accuracy, macro-F1
        # Which rows were right at two earlier counts of labels and at the latest, to pair them.
        self._marks, self._right = [0, 0, 0], np.zeros((3, len(labels)), np.bool_)
        self._fair = np.ones(len(labels), np.bool_)  # the rows that the latest figures are of
        self._left_out = [0, 0]  # rows that the model has learnt, and copies

    def restore(self, stored: Stored) -> None:
        if stored.get("digest") == self._digest:  # other test rows start another curve
            super().restore(stored)

    def judge(self, labels: int, fair: FairRows) -> None:
        """The classifier has learnt from so many bought `labels`."""
        self._fair, self._left_out = fair.kept, [fair.learnt, fair.copies]
        if not fair.kept.any():
            return
        predicted = self._classifier.predict(self.values)
        truth = true_codes(self._classifier, self._labels)
        right = (predicted == truth) & self._classifier.ready
        counted = truth[right & fair.kept], predicted[fair.kept], truth[fair.kept]
        size = max(predicted.max(), truth.max()) + 1
        hits, guessed, true = (np.bincount(codes, None, size) for codes in counted)
        macro_f1 = (2 * hits[true > 0] / (guessed + true)[true > 0]).mean()
        if not len(self._points):
            self._marks, self._right = [labels] * 3, np.array([right] * 3)
        kept = [1, 2] if self._marks[2] >= _MARK_GROWTH * self._marks[1] else [0, 1]
        self._marks = [*(self._marks[mark] for mark in kept), labels]
        self._right = np.vstack([self._right[kept], right])
        self._points = with_point(self._points, labels, right[fair.kept].mean(), macro_f1)

    @property
    def is_begun(self) -> bool:
        return len(self._points) > 0 or not self._fair.any()

    def status(self) -> dict[str, Any]:
        rows = int(self._fair.sum())
        counts = {"rows": rows, "learnt": self._left_out[0], "copies": self._left_out[1]}
        if not rows:
            return counts | dict.fromkeys(("labels", "accuracy", "macro_f1", "added"))
        labels, accuracy, macro_f1 = self._points[-1].tolist()
        # The later mark, if it lies a fifth of the labels back; or else the one before.
        mark = int(labels >= _MARK_GROWTH * self._marks[1])
        added = None
        if (count := int(labels) - self._marks[mark]) > 0:
            changes = (self._right[2].astype(int) - self._right[mark])[self._fair]
            change, reach = float(changes.mean()), Z * sqrt((changes.var() + 1 / rows) / rows)
            added = {
                "labels": count,
                "change": change,
                "low": change - reach,
                "high": change + reach,
            }
        found = {"accuracy": wilson(accuracy, rows), "macro_f1": macro_f1, "added": added}
        return {**counts, "labels": int(labels), **found}

    def history(self) -> dict[str, list[float]]:
        return dict(zip(("labels", "accuracy", "macro_f1"), self._points.T.tolist(), strict=True))
