"""The seam between those who answer requests and the place where the requests wait."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from confacq_stream.books.answers import Ballot


class Question(NamedTuple):
    """What a person sees of an open request."""

    id: str
    predicted: str | None
    probability_correct: float | None
    features: Any
    payload: Any


class Reply(NamedTuple):
    id: str
    label: str | None  # None is a skip
    annotator: str
    answered_at: float


@dataclass
class Receipt:
    """What became of some replies."""

    outcomes: Counter[str] = field(default_factory=Counter)
    corrected: list[str] = field(default_factory=list)  # ids
    refused: dict[Reply, str] = field(default_factory=dict)  # with the cause
    warnings: list[str] = field(default_factory=list)


class Queue(Protocol):
    """A state folder, or a daemon's topics."""

    name: str  # for people

    def key(self) -> str | None:
        """What tells this queue from any other, once that is known."""

    def classes(self) -> list[str]:
        """Those that are known here."""

    def ids(self) -> Collection[str]:
        """Of every request, open or not."""

    def totals(self) -> dict[str, Any]:
        """What is spent, labelled and pending, as far as it is known here."""

    def questions(self, leaving_out: Container[str]) -> list[Question]: ...

    def sent(self, id: str) -> Mapping[str, Any]:
        """A request's features and payload by name, as far as they are known here."""

    def ballots(self, but_from: str | None) -> Mapping[str, Ballot]:
        """The answers so far by id, but for ids whose nameless label came from this sheet."""

    def answer(self, replies: Sequence[Reply], sheet: str | None = None) -> Receipt:
        """Returns once the replies are stored. Giving one again changes nothing."""
