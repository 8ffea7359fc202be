"""Predicts for the samples that arrive while the engine is busy, as it is during a refit.

Only predictions are made here. The engine still decides on those samples, in their order.
"""

import copy

from confacq_stream.estimates.signals import signals
from confacq_stream.formats.wire.predictions import by_the_model
from confacq_stream.records.block import Samples
from confacq_stream.records.predictions import Prediction
from confacq_stream.stream.engine import Engine


class StandIn:
    """The classifier as it is now. Make it in the engine's thread, and use it in any."""

    def __init__(self, engine: Engine) -> None:
        # Learning replaces these parts and never changes them in place, so nothing is copied.
        self._classifier, evidence = copy.copy(engine.classifier), engine.assessment.evidence
        self._labelled, self._chance = evidence.labelled_rows, evidence.chance
        self._classes = list(engine.classifier.classes)

    def predictions(self, samples: Samples) -> list[Prediction]:
        if not len(samples.values):
            return []
        codes, found = signals(self._classifier, samples.values, self._labelled)
        ids = (samples.ids[position] for position in range(len(codes)))
        return by_the_model(ids, codes, self._chance.of(found), self._classes)
