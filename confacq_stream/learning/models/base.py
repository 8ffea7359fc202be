"""What the classifier asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Indices, Points, Values
from confacq_stream._errors import InputError


class Votes(NamedTuple):
    classes: Sequence[Any]  # in the model's own spelling
    predicted: Indices  # the model's own answer, which need not be the likeliest class
    probabilities: Floats | None = None  # None if not asked for, or if the model has none

    @classmethod
    def likeliest(cls, classes: Sequence[Any], probabilities: Floats) -> "Votes":
        return cls(classes, probabilities.argmax(axis=1), probabilities)


class Guidance(NamedTuple):
    """What a fit went by besides its labels. With both, the same model can be fitted again."""

    unlabelled: Points = np.empty((0, 0), np.float32)
    recipe: Floats = np.empty(0)  # choices that are costly to make, and serve for several fits


class Model(ABC):
    """An estimator, fitted or not. Fitting gives a new one, so a failed fit spoils nothing."""

    estimator: Any = None
    as_given = False  # it takes the user's features, rather than points
    can_refit = False
    incremental = False  # a fit adds to what it had learnt when it was given
    uses_unlabelled = False
    refit_growth = 0.0  # On a steady stream, a refit waits until the labels have grown this much.
    described: Sequence[str] = ()  # the classes that it knows by their names, before any label
    guidance = Guidance()
    members: dict[str, float] | None = None  # of a stack, each with its share of the say

    def is_fitted(self, example: Values) -> bool:
        return True

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> "Model":
        raise InputError("this model cannot be fitted again; leave out `refit_every`")

    def guided(self, guidance: Guidance, unlabelled: Values | None) -> "Model":
        """The model, such that its next fit goes by `guidance`, and by newer rows if given."""
        return self

    def afresh(self) -> "Model":
        """The model, such that a fit owes nothing to an earlier one."""
        return self

    @abstractmethod
    def votes(self, values: Values, odds: bool) -> Votes: ...


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The user's model may raise anything.
        raise InputError(f"{what}: {error}") from error


def resample(weights: Floats, seed: int) -> list[int]:
    """Stands in for weights where an estimator takes none."""
    rows = len(weights)
    return sorted(np.random.default_rng(seed).choice(rows, rows, p=weights / weights.sum()))
