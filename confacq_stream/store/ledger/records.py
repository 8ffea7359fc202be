"""What the ledger keeps beside the engine's own records."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from confacq_stream._arrays import Values
from confacq_stream.books.settings import Settings
from confacq_stream.formats.wire.messages import Message
from confacq_stream.records.purchase import Answer

if TYPE_CHECKING:  # it loads numba, which `status` has no use for
    from confacq_stream.features.space import FeatureSpace


class LedgerError(OSError):
    """The disk failed the ledger, which is as the last commit left it."""


@dataclass(frozen=True)
class Given:
    """The rows that a user gives before the stream starts."""

    space: "FeatureSpace"
    train: Values
    labels: list[str]
    evaluation: Values | None = None  # None if it is a window over the stream
    notes: list[str] = field(default_factory=list)  # what was encoded, filled or left out
    label_column: str = "label"
    texts: dict[str, list[str | None]] = field(default_factory=dict)  # what `train` has lost
    test: tuple[Values, list[str]] | None = None  # rows and labels, never learnt from
    flags: dict[str, Any] = field(default_factory=dict)  # how these and the stream are read


class Stage(NamedTuple):
    """The settings that held from some point of a run on. Version 1 did not record the point."""

    settings: Settings
    fixed: dict[str, Any]  # the driver's own settings, and the model file's digest
    sample: int | None = 0  # samples seen before it
    purchases: int | None = 0  # made before it
    time: float | None = None  # by the machine's clock
    change: Literal["model", "geometry"] | None = None  # what the engine had to do again
    differences: tuple[str, ...] = ()  # from the stage before, in words
    run: int = 0  # its first row in the journal


class Source(NamedTuple):
    """Where a bought sample came from, and how it looked there."""

    row: int | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    features: Any = None
    payload: Any = None


class Run(NamedTuple):
    """The offsets from `start` up to `stop`, which reached the engine one after another."""

    topic: str
    partition: int
    start: int
    stop: int
    clamp: float | None = None  # the time that later timestamps were brought back to


class Notice(NamedTuple):
    """An event, from the engine or from whatever drives it."""

    kind: str
    sample: int
    message: str


@dataclass(slots=True)
class Checkpoint:
    """What the engine's driver has done since the last commit."""

    sources: dict[int, Source] = field(default_factory=dict)  # by the purchase's number
    offsets: dict[tuple[str, int], int] = field(default_factory=dict)  # the next to read
    answers: list[Answer] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # added to the stored ones
    notices: list[Notice] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # replace the stored ones, key by key
