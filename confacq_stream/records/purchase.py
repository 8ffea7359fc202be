"""A purchase, and what can become of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple, SupportsIndex

from confacq_stream._arrays import Floats, Values
from confacq_stream.records.events import Event

PurchaseState = Literal["pending", "labelled", "skipped", "refunded", "expired"]
LabelOutcome = Literal["taken", "corrected", "repeated", "unknown"]


@dataclass(slots=True, eq=False)
class Bought:
    """One bought sample and why it was bought. Only `state` and `label` change afterwards."""

    number: int  # its place among the purchases, from 0
    id: str
    sample: int  # its place in the stream, from 0, not counting rejected input
    time: float | None
    values: Floats  # empty if its features are not known in this space
    predicted: str  # empty while there is no class
    gain: float  # its CIP just before the purchase; the regressor's estimate under `da`
    probability: float  # its chance of being bought, by either route
    reason: Literal["score", "explore"]
    estimate: float | None  # the regressor's, if there is one
    score: float  # what was ranked
    rank: float  # the share of recent samples that scored higher
    rate: float  # the share of samples then being bought on their score
    explore_chance: float
    verify_chance: float
    pass_chance: float
    sed: float | None  # the share of the evaluation set that the regressor was as sure of
    state: PurchaseState = "pending"
    label: str | None = None
    probability_correct: float | None = None  # the chance that `predicted` was right
    doubt: float | None = None  # under the accuracy objective


@dataclass(frozen=True)
class Examples:
    """What may be learnt from beside the training rows: purchases, and rows labelled elsewhere.

    Those are taught for nothing, and are numbered -1, -2 and so on.
    """

    purchases: list[Bought]
    taught: list[Bought]

    def __getitem__(self, index: SupportsIndex) -> Bought:
        number = int(index)
        return self.purchases[number] if number >= 0 else self.taught[-1 - number]

    def __iter__(self) -> Iterator[Bought]:
        return chain(self.taught, self.purchases)


def taught_row(number: int, id: str, values: Floats, label: str | None) -> Bought:
    """It was never chosen, so it has no chance of having been, and is no fair case."""
    return Bought(
        number, id, sample=0, time=None, values=values, predicted="", gain=0.0, probability=1.0,
        reason="score", estimate=None, score=0.0, rank=0.0, rate=0.0, explore_chance=0.0,
        verify_chance=1.0, pass_chance=1.0, sed=None, state="labelled", label=label,
    )  # fmt: skip


def row_key(values: Values) -> bytes:
    """The same for one row whether it was read as float32 or as float64."""
    return values.astype("<f4").tobytes()


def learnable(purchases: Iterable[Bought]) -> list[Bought]:
    """Those that have both a label and features."""
    return [each for each in purchases if each.label is not None and len(each.values)]


class Answer(NamedTuple):
    purchase: int
    annotator: str  # empty if the answer came with no name
    label: str | None  # None is a skip
    answered_at: float | None


@dataclass(frozen=True, slots=True)
class Changes:
    """What has happened since the engine was last asked."""

    purchases: list[Bought]  # new or changed, in order
    events: list[Event]
    taught: list[Bought] = field(default_factory=list)
