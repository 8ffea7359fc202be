"""The fair cases of a long run, and how much each still says about the model in use."""

from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices
from confacq_stream.estimates.chance import RIGHT, Chance

# After a case's own columns: the rows that its model had learnt from; a purchase's number; the
# class that was predicted, and the true one. What is not known is -1.
LEARNT, NUMBER, PREDICTED, TRUTH, COLUMNS = range(RIGHT + 1, RIGHT + 6)
FIRST_GIVEN = -2  # the number of the first training row, from which the others count down
NO_CASES = np.empty((0, COLUMNS))

# A model's odds change their meaning as it learns, so a case fades with this power of the growth.
_FADING = 3
# Once the stream has changed, all earlier cases count as this many, of which folds are a part.
_WORTH_OF_THE_PAST = 20
_MOST_OF_OLD_FOLDS = 100


class Fitted(NamedTuple):
    chance: Chance
    cases: float  # how many it rests on, leaving out those from before a change
    behind: Floats  # all its cases
    weights: Floats  # how much each of them counts
    of_this_model: bool = False  # or most are of folds and earlier models


def fit(folds: Floats, arrivals: Floats, learnt: int, changed_at: int | None) -> Fitted:
    """The chances for a model of `learnt` rows. Cases before purchase `changed_at` are stale."""
    by_fold, by_arrival = fading(folds, learnt), fading(arrivals, learnt)
    if changed_at is None:
        behind, weights = np.vstack([folds, arrivals]), np.concatenate([by_fold, by_arrival])
        return Fitted(Chance().updated(behind, weights), float(weights.sum()), behind, weights)
    new = arrivals[:, NUMBER] >= changed_at
    by_fold *= _MOST_OF_OLD_FOLDS / max(by_fold.sum(), _MOST_OF_OLD_FOLDS)
    weights = np.concatenate([by_fold, by_arrival[~new]])
    old = np.vstack([folds, arrivals[~new]])
    past = Fitted(Chance().updated(old, weights), float(weights.sum()), old, weights)
    return superseded(past, _WORTH_OF_THE_PAST, arrivals[new], by_arrival[new])


def superseded(past: Fitted, worth: float, cases: Floats, weights: Floats) -> Fitted:
    """The chances by these cases, beside which all of the `past` is `worth` only so many."""
    looser = max(1, past.cases / worth)
    chance = past.chance.loosened(looser).updated(cases, weights)
    behind = np.vstack([past.behind, cases]), np.concatenate([past.weights / looser, weights])
    return Fitted(chance, float(weights.sum()), *behind)


def fading(cases: Floats, learnt: int) -> Floats:
    return np.asarray(np.minimum((cases[:, LEARNT] + 1) / (learnt + 1), 1) ** _FADING)


def judged(signals: Floats, predicted: Codes, truth: Codes, numbers: Indices) -> Floats:
    """The cases of labelled rows that were not purchases."""
    learnt = np.zeros(len(signals))
    return np.column_stack([signals, predicted == truth, learnt, numbers, predicted, truth])
