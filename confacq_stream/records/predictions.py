"""A label for every sample: the labeller's where one was bought, and otherwise the model's."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from confacq_stream._arrays import Codes, Floats


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    label: Any  # None while no class is known
    source: Literal["model", "labeller"]
    # The chance that the labeller would give this label: 1 for its own, None with no model yet.
    probability_correct: float | None


class Predicted:
    """The classifier's predictions for a batch, each as it stood when that sample arrived."""

    def __init__(self, samples: int) -> None:
        self.codes: Codes = np.full(samples, -1, np.int32)  # -1 while no class is known
        self.chances: Floats = np.full(samples, np.nan)
        self.done = 0  # samples that have been predicted

    def part(self, start: int, stop: int) -> "Predicted":
        """For a part of the batch. Filling it in fills in the whole."""
        part = Predicted(0)
        part.codes, part.chances = self.codes[start:stop], self.chances[start:stop]
        return part
