"""Predictions for labelled rows, by copies of the classifier that did not learn from them."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Mask, Points, Values
from confacq_stream._errors import InputError
from confacq_stream.estimates.cases import FIRST_GIVEN, NO_CASES, judged
from confacq_stream.estimates.chance import RIGHT
from confacq_stream.estimates.scarcity import too_scarce
from confacq_stream.estimates.signals import PLAIN, Labelled, signals
from confacq_stream.learning.classifier import Classifier

FOLDS = 5
_MOST_CASES = 2000
_FEWEST_DISTINCT = 20
_SELDOM = 0.02  # the chance that a new row equals some labelled one


def fair_cases(
    classifier: Classifier,
    values: Values,
    codes: Codes,
    seed: int,
    wanted: int = _MOST_CASES,
    scales: Points = PLAIN,
) -> Floats:
    """Cases from as few folds as give `wanted` of them. None, if folds cannot judge it."""
    found = [NO_CASES]
    if not classifier.can_refit or len(codes) < FOLDS or wanted < 1 or too_scarce(codes):
        return found[0]
    points = classifier.space.points(values)
    originals = _originals(values)
    is_original = originals == np.arange(len(codes))
    for fold in _folds(len(codes), seed)[: ceil(wanted * FOLDS / is_original.sum())]:
        if not (held := fold[originals]).any():
            continue
        try:
            copy = _fitted(classifier, values[~held], codes[~held])
        except Exception:  # The user's model may raise anything, as on a class of one row.
            continue
        labelled = Labelled(points[~held], codes[~held], scales)
        rows = np.flatnonzero(held & is_original)
        rows = rows[:: len(rows) // _MOST_CASES + 1]
        models = (copy, classifier) if classifier.prefitted else (copy,)
        tried = [_cases(model, values, codes, rows, labelled) for model in models]
        # A model that came fitted may never have seen these rows, and be worse than its copy.
        found.append(min(tried, key=lambda cases: cases[:, RIGHT].sum()))
    return np.concatenate(found)


def _originals(values: Values) -> Indices:
    """For each row, the first that it is a copy of, as when a file was oversampled or joined twice.

    A row that is judged beside its copy flatters the model. But where few distinct rows can exist,
    new rows repeat the old ones too, so there each row counts as its own.
    """
    first: dict[bytes, int] = {}
    originals = np.array([first.setdefault(row.tobytes(), at) for at, row in enumerate(values)])
    if not _FEWEST_DISTINCT <= len(first) < len(values):
        return np.arange(len(values))
    counts = (np.unique(cells, return_counts=True)[1] for cells in values[[*first.values()]].T)
    chance_of_a_match = prod(float(((each / len(first)) ** 2).sum()) for each in counts)
    return originals if chance_of_a_match * len(first) < _SELDOM else np.arange(len(values))


def coded(classifier: Classifier, labels: Sequence[Any]) -> Codes:
    codes = {label: classifier.code(label) for label in dict.fromkeys(labels)}
    return np.array([codes[label] for label in labels], np.int32)


def _cases(
    classifier: Classifier, values: Values, codes: Codes, rows: Indices, labelled: Labelled
) -> Floats:
    predicted, found = signals(classifier, values[rows], labelled)
    return judged(found, predicted, codes[rows], FIRST_GIVEN - rows)


def suspicion(
    classifier: Classifier, values: Values, labels: Sequence[str], seed: int
) -> tuple[Floats, list[str]]:
    """For each row, how much likelier the best other class is than its label, and that class.

    It is that class's share of the two probabilities, so above ½ the label is the less likely.
    """
    codes = coded(classifier, labels)
    shares, rivals = np.empty(len(codes)), codes.copy()
    for held, probabilities in _out_of_fold(classifier, values, codes, seed):
        own = np.arange(len(probabilities)), codes[held]
        given = probabilities[own]
        probabilities[own] = -1
        rivals[held], best = probabilities.argmax(axis=1), probabilities.max(axis=1).clip(0)
        # A little for each, so that rows whose label got no vote are still told apart.
        shares[held] = (best + 1e-3) / (best + given + 2e-3)
    return shares, [classifier.classes[code] for code in rivals]


def _out_of_fold(
    classifier: Classifier, values: Values, codes: Codes, seed: int
) -> Iterator[tuple[Mask, Floats]]:
    for held in filter(np.any, _folds(len(codes), seed)):
        model = classifier
        if classifier.can_refit:
            try:
                model = _fitted(classifier, values[~held], codes[~held])
            except Exception as error:  # The user's model may raise anything.
                raise InputError(
                    f"the model cannot learn from a part of the labels: {error}"
                ) from error
        yield held, model.probabilities(values[held])


def _fitted(classifier: Classifier, values: Values, codes: Codes) -> Classifier:
    return classifier.fitted_copy(values, [classifier.classes[code] for code in codes])


def _folds(count: int, seed: int) -> list[Mask]:
    turns = np.random.default_rng(seed).permutation(count) % FOLDS
    return [turns == fold for fold in range(FOLDS)]
