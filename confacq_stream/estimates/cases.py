"""The fair cases of a long run, and how much each still says about the model in use."""

from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream.estimates.chance import RIGHT, Chance

# After a case's own columns: the rows that its model had learnt from; a purchase's number, and the
# class that was predicted.
LEARNT, NUMBER, PREDICTED, COLUMNS = range(RIGHT + 1, RIGHT + 5)

# A model's odds change their meaning as it learns, so a case fades with this power of the growth.
_FADING = 3
# Once the stream has changed, all earlier cases count as this many, of which folds are a part.
_WORTH_OF_THE_PAST = 20
_MOST_OF_OLD_FOLDS = 100


class Fitted(NamedTuple):
    chance: Chance
    cases: float  # how many it rests on, leaving out those from before a change


def fit(folds: Floats, arrivals: Floats, learnt: int, changed_at: int | None) -> Fitted:
    """The chances for a model of `learnt` rows. Cases before purchase `changed_at` are stale."""
    by_fold, by_arrival = fading(folds, learnt), fading(arrivals, learnt)
    if changed_at is None:
        weights = np.concatenate([by_fold, by_arrival])
        return Fitted(Chance().updated(np.vstack([folds, arrivals]), weights), float(weights.sum()))
    new = arrivals[:, NUMBER] >= changed_at
    by_fold *= _MOST_OF_OLD_FOLDS / max(by_fold.sum(), _MOST_OF_OLD_FOLDS)
    weights = np.concatenate([by_fold, by_arrival[~new]])
    past = Chance().updated(np.vstack([folds, arrivals[~new]]), weights)
    prior = past.loosened(max(1, weights.sum() / _WORTH_OF_THE_PAST))
    return Fitted(prior.updated(arrivals[new], by_arrival[new]), float(by_arrival[new].sum()))


def fading(cases: Floats, learnt: int) -> Floats:
    return np.asarray(np.minimum((cases[:, LEARNT] + 1) / (learnt + 1), 1) ** _FADING)


def from_folds(cases: Floats, learnt: int) -> Floats:
    return np.column_stack([cases, np.tile([learnt, -1, -1], (len(cases), 1))])
