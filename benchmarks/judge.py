"""Scores a list of purchases, whoever made them, without using confacq's own code."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.metrics import euclidean_distances

from benchmarks.protocol import Rows, mlp, trees

REFIT_EVERY = 10  # labels, on time-ordered data


@dataclass
class Run:
    rows: list  # bought, in order
    asked: int  # more than len(rows) where a peer had to be cut off at the budget
    seconds: float  # CPU


def with_bought(split, rows):
    bought = split.pool[np.asarray(rows, int)]
    return Rows(np.vstack([split.train.x, bought.x]), np.concatenate([split.train.y, bought.y]))


def fitted(make, seed, rows):
    return make(seed).fit(rows.x, rows.y)


def confidences(model, train, x, unseen=None):
    """`unseen[i, j]` says that training row j had not yet been bought when x[i] came."""
    distances = euclidean_distances(x.astype(np.float64), train.astype(np.float64))
    cap = distances.max()
    if unseen is not None:
        distances[unseen] = cap
    same = model.predict(x)[:, None] == model.predict(train)
    return (np.where(same, cap, distances).min(1) - np.where(same, distances, cap).min(1)) / 2


def calibration_error(certainty, correct):
    """Expected calibration error over ten equal bins."""
    bins = np.minimum((certainty * 10).astype(int), 9)
    return np.abs(np.bincount(bins, certainty - correct)).sum() / len(correct)


def verdicts(model, rows):
    probabilities = model.predict_proba(rows.x)
    return probabilities.max(1), model.classes_[probabilities.argmax(1)] == rows.y


def held_out(split, model, rows):
    """Mean confidence, accuracy and calibration error of a model whose T has gained these rows."""
    certainty, correct = verdicts(model, split.held_out)
    confidence = confidences(model, with_bought(split, rows).x, split.held_out.x).mean()
    return np.array([confidence, correct.mean(), calibration_error(certainty, correct)])


def held_out_refitted(split, seed, rows):
    return held_out(split, fitted(mlp, seed, with_bought(split, rows)), rows)


def as_it_ran(split, seed, rows):
    """The same three figures over a time-ordered stream, each sample judged before its turn."""
    rows = np.asarray(rows, int)
    train = with_bought(split, rows)
    arrival = np.concatenate([np.full(len(split.train), -1), rows])
    edges = [0, *(rows[REFIT_EVERY - 1 :: REFIT_EVERY] + 1), len(split.pool)]
    parts = []
    for refit, (start, stop) in enumerate(pairwise(edges)):
        if start == stop:
            continue
        model = fitted(trees, seed, train[: len(split.train) + refit * REFIT_EVERY])
        known, stretch = arrival < stop, split.pool[start:stop]
        unseen = arrival[known] >= np.arange(start, stop)[:, None]
        confidence = confidences(model, train.x[known], stretch.x, unseen)
        parts.append(np.column_stack([confidence, *verdicts(model, stretch)]))
    confidence, certainty, correct = np.concatenate(parts).T
    return np.array([confidence.mean(), correct.mean(), calibration_error(certainty, correct)])
