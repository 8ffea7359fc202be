"""The two places where requests wait for answers: a state folder, and a daemon's topics."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from confacq_stream._errors import InputError
from confacq_stream.books.answers import NAMELESS, Ballot, ballots
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.wire.messages import Label, validated
from confacq_stream.jobs.selection_record import FILE_NAME
from confacq_stream.jobs.sheets import known_classes
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.labellers.queue import Question, Queue, Receipt, Reply
from confacq_stream.store.carrying import cells_of
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.lock import is_locked
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.ledger.view import LedgerView, holds_ledger, made_by

if TYPE_CHECKING:
    from confacq_stream.kafka.client import Client

log = logging.getLogger(__name__)

_PATIENCE = 60  # seconds


@contextmanager
def open_queue(folder: Path | None, model: str | None, kafka: dict[str, Any]) -> Iterator[Queue]:
    """A config file may name both for a daemon, whose answers go through Kafka."""
    if folder is not None and ("brokers" not in kafka or made_by(folder) not in (None, "run")):
        yield StateQueue(folder, model)
    elif "brokers" in kafka:
        from confacq_stream.kafka.client import Client  # slow to import

        topic = KafkaSettings.checked(**kafka).topics.requests
        with Client(**kafka) as client:
            yield KafkaQueue(client, topic)
    else:
        raise InputError("give `state`, or `brokers` and `prefix`")


def wait_for(folder: Path) -> None:
    """Wait for a process that holds the state briefly, as the bridge does to store answers."""
    deadline = time.monotonic() + _PATIENCE
    if is_locked(folder):
        log.warning("Waiting for another confacq process to let go of %s.", folder)
    while is_locked(folder) and time.monotonic() < deadline:
        time.sleep(0.2)


class StateQueue:
    """Holds the state's lock only while it stores answers."""

    def __init__(self, folder: Path, model: str | None) -> None:
        self._folder, self._model = folder, model
        self.name = folder.resolve().name
        if (folder / FILE_NAME).exists() and not holds_ledger(folder):
            raise InputError(
                f"{folder} is from an earlier release, which kept no ledger. Another round, by "
                "confacq select with `resume`, makes one"
            )
        with LedgerView.open(folder) as ledger:
            if ledger.fixed().get("command") == "run" and is_locked(folder):
                raise InputError(
                    f"a daemon is running on {folder}: give `brokers` and `prefix` to reach it"
                )

    def key(self) -> str | None:
        """A hash of the first purchase, which a moved folder keeps and a new start does not."""
        with LedgerView.open(self._folder) as ledger:
            ids = ledger.purchase_columns("id")["id"]
            found = ledger.find(ids[0]) if ids else None
        if found is None:
            return None
        return hashlib.sha256(repr((ids[0], *found[1])).encode()).hexdigest()[:12]

    def classes(self) -> list[str]:
        with LedgerView.open(self._folder) as ledger:
            return known_classes(ledger)

    def totals(self) -> dict[str, Any]:
        with LedgerView.open(self._folder) as ledger:
            status = ledger.status()
        return {name: status[name] for name in ("spent", "budget", "labelled", "pending")}

    def questions(self, leaving_out: Container[str]) -> list[Question]:
        with LedgerView.open(self._folder) as ledger:
            pairs = zip(*ledger.purchase_columns("id", "state").values(), strict=True)
            ids = [id for id, state in pairs if state == "pending" and id not in leaving_out]
            return [
                Question(p.id, p.predicted or None, p.probability_correct, s.features, s.payload)
                for p, s in filter(None, map(ledger.find, ids))
            ]

    def sent(self) -> Mapping[str, Mapping[str, Any]]:
        with LedgerView.open(self._folder) as ledger:
            pairs = zip(ledger.purchase_columns("id")["id"], ledger.sources(), strict=True)
        return {id: cells_of(source.features, source.payload) for id, source in pairs}

    def ballots(self, but_from: str | None = None) -> Mapping[str, Ballot]:
        with LedgerView.open(self._folder) as ledger:
            ids, cast = ledger.purchase_columns("id")["id"], ballots(ledger.answers())
            sheets = ledger.facts().get("sheets", {})
        own = {id for id, sheet in sheets.items() if but_from and sheet == _digest(but_from)}
        return {id: cast[number] for number, id in enumerate(ids) if id not in own}

    def answer(self, replies: Sequence[Reply], sheet: str | None = None) -> Receipt:
        wait_for(self._folder)
        receipt, progress = Receipt(), Checkpoint()
        with State.reopen(self._folder, self._model) as state:
            with state.books.one_refit():
                for reply in replies:
                    _take(state, progress, reply, receipt)
            if not receipt.outcomes:
                return receipt
            # Record the sheet behind each nameless label: a change to that sheet is a correction.
            nameless = (a for a in progress.answers if a.annotator == NAMELESS and a.label)
            if ids := [state.books.purchases[answer.purchase].id for answer in nameless]:
                origins = dict.fromkeys(ids, sheet and _digest(sheet))
                progress.facts["sheets"] = state.ledger.facts().get("sheets", {}) | origins
            state.commit(progress, history=True)
            if error := state.books.status()["refit_error"]:
                receipt.warnings.append(f"the refit failed, and the last model stays: {error}")
        return receipt


def _digest(path: str) -> str:
    return hashlib.sha256(path.encode(errors="replace")).hexdigest()[:8]


def _take(state: State, progress: Checkpoint, reply: Reply, receipt: Receipt) -> None:
    try:
        outcome, warning = state.answers.take(progress.answers, *reply)
    except RefusedLabel as refusal:
        receipt.refused[reply] = str(refusal)
        return
    if outcome == "unknown":
        receipt.refused[reply] = f"{reply.id!r} was not bought"
        return
    receipt.outcomes[outcome] += 1
    if outcome == "corrected":
        receipt.corrected.append(reply.id)
    if warning:
        receipt.warnings.append(f"for {reply.id!r}, {warning}")


@dataclass
class KafkaQueue:
    """The daemon judges each answer, and puts those that it refuses on the dead topic."""

    client: "Client"
    name: str

    def key(self) -> str:
        return self.name

    def classes(self) -> list[str]:
        return []

    def totals(self) -> dict[str, Any]:
        return {"spent": None, "budget": None}

    def questions(self, leaving_out: Container[str]) -> list[Question]:
        return [
            Question(r.id, r.predicted, r.probability_correct, r.features, r.payload)
            for r in self.client.requests()
            if r.id not in leaving_out
        ]

    def sent(self) -> Mapping[str, Mapping[str, Any]]:
        """The client keeps only the requests that are still open."""
        return {each.id: cells_of(each.features, each.payload) for each in self.questions(())}

    def ballots(self, but_from: str | None = None) -> Mapping[str, Ballot]:
        """A label message does not say which sheet it came from."""
        return self.client.ballots()

    def answer(self, replies: Sequence[Reply], sheet: str | None = None) -> Receipt:
        labels, refused = [], {}
        for reply in replies:
            try:
                labels.append(validated(Label, reply._asdict() | {"skip": reply.label is None}))
            except InputError as error:
                refused[reply] = str(error)
        sent = self.client.send_answers(labels)
        return Receipt(Counter(sent=sent, repeated=len(labels) - sent), refused=refused)
