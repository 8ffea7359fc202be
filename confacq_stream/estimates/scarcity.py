"""How far cross-validation misjudges a model that has few labels.

The constants were chosen on the first four splits of the sets in `benchmarks/trust_cold.py`.
"""

from typing import NamedTuple, Self

import numpy as np

from confacq_stream._arrays import Codes

# With a few labels a class, a model that lacks a fifth of them makes about a tenth more errors,
# beyond what its signals show.
_FEW_A_CLASS, _FOLDS_HANDICAP = 4, 0.1
# What full depletion hides of the accuracy p, and the error of that, in units of √(p (1 − p)).
_HIDDEN, _HIDDEN_ERROR = 0.4, 0.5
_MOST_DEPLETION = 0.45  # a little under that of two labels in every class


class Scarcity(NamedTuple):
    """Each part is from 0 to 1. The default is for cases of the very model that is judged."""

    few: float = 0.0  # 1 where a class has only a few labels
    # Labels that were picked to cover the classes are spread evenly, so a row that is held out has
    # fewer of its class to learn from than a new row has. This is the share that it lacks.
    depletion: float = 0.0
    # The share of the labels that were picked before there was a model. They are typical rows,
    # which are easier than most.
    typical: float = 0.0

    @classmethod
    def of(cls, codes: Codes, classes: int, picked_cold: int = 0) -> Self:
        """For a model that has learnt labels with these codes."""
        labels = max(len(codes), 1)
        few = min(1.0, _FEW_A_CLASS * classes / labels)
        return cls(few, _depletion(codes), min(1.0, picked_cold / labels))

    def correction(self, accuracy: float, cases: float) -> tuple[float, float]:
        """What to add to an accuracy that rests on so many cases, and to its variance."""
        handicap = _FOLDS_HANDICAP * self.few * min(accuracy, 1 - accuracy)
        spread = (accuracy * (1 - accuracy)) ** 0.5
        gain = min(max(handicap, _HIDDEN * self.depletion * spread), 1 - accuracy)
        error = max(handicap, _HIDDEN_ERROR * self.depletion * spread)
        return gain, error**2 + self.typical * spread**2 / cases


def too_scarce(codes: Codes) -> bool:
    """Whether most labels are the only one of their class, or nearly all are one of two at most.

    A model that is fitted without such a row seldom gets it right, however good the whole model is.
    """
    alone = int(np.count_nonzero(np.bincount(codes) == 1))
    return 2 * alone > len(codes) or _depletion(codes) > _MOST_DEPLETION


def _depletion(codes: Codes) -> float:
    counts = np.unique(codes, return_counts=True)[1]
    if not len(counts):
        return 0.0
    classmates = counts @ (counts - 1) / len(codes)
    return max(0.0, float(1 - classmates / counts.mean()))
