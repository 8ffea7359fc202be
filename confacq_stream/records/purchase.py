"""What goes into the engine and what comes out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from confacq_stream._arrays import Arrays, Floats, Indices, Mask, Values

if TYPE_CHECKING:
    from confacq_stream.books.settings import Settings

# Wraps a slow step, by name, so that a runtime can time what the engine itself may not.
Timer = Callable[[str], AbstractContextManager[object]]


class Ids(Protocol):
    """Read only for rows that are bought, so ids may be made on demand."""

    def __getitem__(self, position: int, /) -> str: ...


@dataclass(frozen=True, slots=True)
class Forwarded:
    """How a worker picked the rows of a batch out of a longer run of the stream."""

    total: int  # samples in the run, forwarded or not
    positions: Indices  # each row's place in the run, rising
    candidate: Mask  # the regressor put the row above the cut-off
    uniform: Mask  # the row was drawn at random, whatever its estimate
    uniform_share: float  # the chance of that draw


@dataclass(frozen=True, slots=True)
class Samples:
    values: Values
    ids: Ids
    times: Floats | None = None  # event time, in seconds since 1970 UTC
    forwarded: Forwarded | None = None
    barred: Mask | None = None  # rows that are counted, but never bought or learnt from


PurchaseState = Literal["pending", "labelled", "skipped", "refunded", "expired"]
LabelOutcome = Literal["taken", "corrected", "repeated", "unknown"]


@dataclass(slots=True, eq=False)
class Purchase:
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


EventKind = Literal[
    "drift",
    "shift",
    "refit",
    "refit_failed",
    "expired",
    "exhausted",
    "window_full",
    "label_refused",
    "new_class",
    "accuracy_fell",
    "period",
    "wrong_time",
]


@dataclass(frozen=True, slots=True)
class Event:
    """Something an operator should hear of."""

    kind: EventKind
    sample: int
    message: str


@dataclass(frozen=True, slots=True)
class Changes:
    """What has happened since the engine was last asked."""

    purchases: list[Purchase]  # new or changed, in order
    events: list[Event]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """With the settings, the given rows and the purchases, all it takes to resume an engine."""

    facts: dict[str, Any]  # fit for JSON
    arrays: Arrays


class Resume(NamedTuple):
    """An engine's past, and what has changed since."""

    snapshot: Snapshot
    purchases: list[Purchase]  # under "geometry", with their values in the new space
    change: Literal["model", "geometry"] | None = None
    before: "Settings | None" = None  # the settings that the snapshot was made under, if others
