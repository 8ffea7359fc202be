"""The one rule that turns answers into a label, wherever the answers come from.

An annotator's later answer replaces their earlier one, the majority decides, and a tie leaves the
request open. Answers with no name count as one annotator's. A skip never takes a label away; with
no name it closes the request, and with one it leaves the request to the others. A vote
can be withdrawn. Names that differ only in case or spaces are one annotator's.

A sheet with no name that contradicts an earlier one may be a correction or a second person. Its
answer votes as a rival until that is settled: by a nameless answer, or by the same under a name.

An LLM's vote counts only while no person has given a label. Its skip closes the request, so that
it is not paid for again; a person may still label it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from confacq_stream._text import folded, shown
from confacq_stream.features.labels import WITHDRAW
from confacq_stream.records.purchase import Answer, Bought

if TYPE_CHECKING:
    from confacq_stream.books.books import Books

NAMELESS = ""
RIVAL = "? "  # followed by the name of its file
LLM = "llm:"  # followed by the name of the model

Outcome = Literal[
    "taken", "corrected", "repeated", "stale", "tied", "noted", "withdrawn", "unknown"
]


class Said(NamedTuple):
    annotator: str
    label: str | None  # None is a skip
    answered_at: float | None  # None is later than all that came before it


class Ballot:
    """The answers to one request."""

    __slots__ = ("answers",)

    def __init__(self) -> None:
        self.answers: list[Said] = []

    def add(self, annotator: str, label: str | None, answered_at: float | None = None) -> bool:
        """Keep an answer, unless it is here already or its annotator has since given another."""
        annotator = _as_known(annotator, [said.annotator for said in self.answers])
        said = Said(annotator, label, answered_at)
        # Skips and labels do not replace each other, so neither makes the other stale.
        own = [
            earlier
            for earlier in self.answers
            if earlier.annotator == annotator and (earlier.label is None) == (label is None)
        ]
        if answered_at is None:
            is_news = not own or own[-1].label != label
        else:
            times = (earlier.answered_at for earlier in own if earlier.answered_at is not None)
            is_news = said not in own and answered_at >= max(times, default=answered_at)
        if is_news:
            self.answers.append(said)
        return is_news

    @property
    def votes(self) -> dict[str, str]:
        """Each annotator's standing label."""
        votes: dict[str, str] = {}
        for annotator, label, _ in self.answers:
            if label is None:
                continue
            if label == WITHDRAW:
                votes.pop(annotator, None)
                continue
            for rival in [name for name in votes if name.startswith(RIVAL)]:
                if annotator == NAMELESS or (
                    votes[rival] == label and not annotator.startswith((RIVAL, LLM))
                ):
                    del votes[rival]
            votes[annotator] = label
        return votes

    def is_contradicted(self, label: str, answered_at: float) -> bool:
        """Whether a nameless label goes against another sheet's, and is not just an old copy."""
        own = [said for said in self.answers if said.annotator == NAMELESS and said.label]
        # A label with no time came with its row.
        if not own or own[-1].answered_at is None or WITHDRAW in (label, own[-1].label):
            return False
        is_old_copy = answered_at < own[-1].answered_at and any(
            folded(said.label) == folded(label) for said in own
        )
        return folded(own[-1].label) != folded(label) and not is_old_copy

    @property
    def label(self) -> str | None:
        """The label that has more votes than any other."""
        votes = self.votes
        people = [label for name, label in votes.items() if not name.startswith(LLM)]
        leading = Counter(people or votes.values()).most_common(2)
        if not leading or (len(leading) == 2 and leading[0][1] == leading[1][1]):
            return None
        return leading[0][0]

    @property
    def tied(self) -> bool:
        return self.label is None and bool(self.votes)

    @property
    def closed(self) -> bool:
        """Whether the request needs no more answers."""
        if self.votes:
            return not self.tied
        return any(map(_skip_closes, _skippers(self)))


def _as_known(annotator: str, names: Collection[str]) -> str:
    """The spelling under which this annotator first answered."""
    if annotator in names:
        return annotator
    return next((name for name in names if folded(name) == folded(annotator)), annotator)


def _skip_closes(annotator: str) -> bool:
    return annotator == NAMELESS or annotator.startswith(LLM)


def ballots(answers: Iterable[Answer]) -> defaultdict[int, Ballot]:
    """A ledger's answers, by the purchase's number."""
    found: defaultdict[int, Ballot] = defaultdict(Ballot)
    for answer in answers:
        found[answer.purchase].answers.append(Said(*answer[1:]))
    return found


class Taken(NamedTuple):
    outcome: Outcome
    warning: str | None = None  # that the label looks like a typing mistake


class Answers:
    """Keeps the books' labels in step with the answers, which go to the ledger."""

    def __init__(self, books: "Books", stored: Iterable[Answer]) -> None:
        self._books, self._ballots = books, ballots(stored)
        cast = self._ballots.values()
        self._names = dict.fromkeys(said.annotator for each in cast for said in each.answers)

    def take(
        self,
        unstored: list[Answer],
        id: str,
        label: str | None,
        annotator: str = NAMELESS,
        answered_at: float | None = None,
    ) -> Taken:
        """Take a label, or a skip as None. Raises `RefusedLabel` before changing anything."""
        purchase, classifier = self._books.find(id), self._books.classifier
        if purchase is None:
            return Taken("unknown")
        warning = None
        if label not in (None, WITHDRAW):
            label = classifier.resolve(label)
            if known := classifier.near_miss(label):
                warning = f"{shown(label)} is taken as a new class; did you mean {shown(known)}?"
        annotator = _as_known(annotator, self._names)
        self._names.setdefault(annotator)
        ballot = self._ballots[purchase.number]
        kept = len(ballot.answers)
        if purchase.label is not None and not ballot.votes:
            ballot.add(NAMELESS, purchase.label)  # it came with the log, or with ledger 1
        standing = ballot.votes.get(annotator)
        is_news = ballot.add(annotator, label, answered_at)
        unstored += [Answer(purchase.number, *said) for said in ballot.answers[kept:]]
        if label == (standing or WITHDRAW) and ballot.label == purchase.label:
            return Taken("repeated")
        if not is_news:
            return Taken("repeated" if label is None else "stale")
        return Taken(self._settle(purchase, ballot, annotator), warning)

    def _settle(self, purchase: Bought, ballot: Ballot, annotator: str) -> Outcome:
        if ballot.tied:
            self._books.reopen(purchase.id)
            return "tied"
        if ballot.answers[-1].label == WITHDRAW and ballot.label in (None, purchase.label):
            if ballot.label is None:
                self._books.reopen(purchase.id)
            return "withdrawn"
        if ballot.label is not None and ballot.label != purchase.label:
            return self._books.label(purchase.id, ballot.label)
        if ballot.answers[-1].label is None and _skip_closes(annotator):
            return self._books.skip(purchase.id)
        return "noted"


def _skippers(ballot: Ballot) -> set[str]:
    return {said.annotator for said in ballot.answers if said.label is None}


def agreement(answers: Iterable[Answer]) -> dict[str, Any] | None:
    """How far the annotators agree, or None while no answer has a name.

    `agreement` is the share of pairs of answers to one request that match, and `alpha` is
    Krippendorff's: 1 if they always match, and 0 if no more often than by chance.
    """
    cast = list(ballots(answers).values())
    names = sorted({name for ballot in cast for name in ballot.votes.keys() | _skippers(ballot)})
    if names in ([], [NAMELESS]):
        return None
    labelled, skipped = Counter[str](), Counter[str]()
    pairs, matches = Counter[str](), Counter[str]()
    shared, coinciding, totals = 0, 0.0, Counter[str]()
    for ballot in cast:
        votes = ballot.votes
        labelled.update(votes.keys())
        skipped.update(_skippers(ballot) - votes.keys())
        if len(votes) < 2:
            continue
        counts = Counter(votes.values())
        shared += 1
        totals += counts
        coinciding += sum(count * (count - 1) for count in counts.values()) / (len(votes) - 1)
        for name, label in votes.items():
            pairs[name] += len(votes) - 1
            matches[name] += counts[label] - 1
    total = totals.total()
    unlike_pairs = total**2 - sum(count**2 for count in totals.values())
    return {
        "shared": shared,
        "tied": sum(ballot.tied for ballot in cast),
        "agreement": matches.total() / pairs.total() if shared else None,
        "alpha": 1 - (total - 1) * (total - coinciding) / unlike_pairs if unlike_pairs else None,
        "annotators": {
            name.removeprefix(LLM): {
                "labelled": labelled[name],
                "skipped": skipped[name],
                "agreement": matches[name] / pairs[name] if pairs[name] else None,
            }
            for name in names
        },
    }
