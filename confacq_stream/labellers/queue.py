"""The place where requests wait for a labeller, and what passes between the two."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from confacq_stream.books.answers import Ballot

SKIP = "/skip"  # what a label cell holds to skip its row


class Question(NamedTuple):
    """What a labeller sees of an open request."""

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
        """A name that no other queue has. A state has none before its first purchase."""

    def classes(self) -> list[str]:
        """The classes to choose among, as far as they are known here."""

    def totals(self) -> dict[str, Any]:
        """What is spent, labelled and pending, as far as it is known here."""

    def questions(self, leaving_out: Container[str]) -> list[Question]: ...

    def sent(self) -> Mapping[str, Mapping[str, Any]]:
        """Each request's features and payload by name, as far as they are known here."""

    def ballots(self, but_from: str | None = None) -> Mapping[str, Ballot]:
        """The answers to each request, by id. It omits those labelled by the sheet `but_from`."""

    def answer(self, replies: Sequence[Reply], sheet: str | None = None) -> Receipt:
        """Returns once the replies are stored. Giving one again changes nothing."""
