"""What is said of each sample: the model's prediction, until a labeller has answered."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

from confacq_stream._arrays import Values
from confacq_stream.estimates.signals import signals
from confacq_stream.formats.tables.sameness import bought_among
from confacq_stream.formats.wire.predictions import by_the_model
from confacq_stream.records.block import Samples
from confacq_stream.records.predictions import Predicted, Prediction
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine

StandIn = Callable[[Samples], list[Prediction]]


class Arrived(NamedTuple):
    """What the model said of each sample of a batch, and which samples a labeller answers for."""

    predictions: list[Prediction]
    bought: dict[int, Bought]  # by position: bought there, or a repeat of what was bought before

    def standing(self) -> list[Prediction]:
        """With the labeller's answer wherever there is one by now."""
        found = list(self.predictions)
        for position, purchase in self.bought.items():
            if purchase.label is not None:
                found[position] = standing_prediction(purchase)
        return found


def arrived(
    engine: Engine,
    ids: Sequence[str],
    values: Values,
    predicted: Predicted,
    new: list[tuple[int, Bought]],
) -> Arrived:
    """`predicted` and `new` are what came of offering these samples."""
    first = {purchase.id: position for position, purchase in new}
    bought = {
        position: purchase
        for position, purchase in bought_among(engine.find, ids, values).items()
        if position >= first.get(purchase.id, 0)
    }
    classes = engine.classifier.classes
    return Arrived(by_the_model(ids, predicted.codes, predicted.chances, classes), bought)


def stand_in(engine: Engine) -> StandIn:
    """Predicts as the engine now would, in any thread, while that is busy with a refit."""
    # Learning replaces these parts and never changes them in place, so nothing is copied.
    classifier, evidence = copy.copy(engine.classifier), engine.assessment.evidence
    labelled, chance, classes = evidence.labelled_rows, evidence.chance, [*classifier.classes]

    def predictions(samples: Samples) -> list[Prediction]:
        codes, found = signals(classifier, samples.values, labelled)
        ids = (samples.ids[position] for position in range(len(codes)))
        return by_the_model(ids, codes, chance.of(found), classes)

    return predictions


def labellers_answers(engine: Engine, samples: Samples) -> list[Prediction]:
    """For those of the samples that have been bought and labelled before."""
    bought = bought_among(engine.find, samples.ids, samples.values).values()
    return [standing_prediction(purchase) for purchase in bought if purchase.label is not None]


def standing_prediction(purchase: Bought) -> Prediction:
    """The labeller's answer, or what the model said if that has been taken back."""
    if purchase.label is not None:
        return Prediction(purchase.id, purchase.label, "labeller", 1.0)
    chance = purchase.probability_correct
    return Prediction(purchase.id, purchase.predicted or None, "model", chance and round(chance, 4))
