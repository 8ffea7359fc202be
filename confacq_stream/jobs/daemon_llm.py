"""An LLM that labels for the daemon, from a thread of the same process.

It is asked only about purchases that the ledger has and whose requests have gone out, so the budget
caps its calls whatever else is on the topics. Its answers go to the labels topic like anyone's.
There they are safe from a crash, and the daemon's journal records when each was learnt.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from confacq_stream.formats.wire.messages import Label
from confacq_stream.kafka.client import Client
from confacq_stream.kafka.daemon.outbox import unsent_requests
from confacq_stream.kafka.daemon.pacing import Room
from confacq_stream.kafka.loops import Every
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.labellers.llm import IN_FLIGHT, Llm
from confacq_stream.labellers.queue import Reply
from confacq_stream.replay.llm_rounds import question_of
from confacq_stream.store.folder import State

_MOST_OWED = 2 * IN_FLIGHT  # enough to keep the calls going while more is bought
_LOOK_SECONDS, _RETRY_SECONDS, _DRAIN_SECONDS, _TIDY_SECONDS = 0.05, 5.0, 2.0, 2.0

log = logging.getLogger(__name__)


class DaemonLlm:
    def __init__(self, llm: Llm, kafka: KafkaSettings, stop: threading.Event) -> None:
        self._llm, self._kafka, self._stop = llm, kafka, stop
        self._settled: set[str] = set()  # ids that it has answered, or is not to answer
        self._tidy_turn = Every(_TIDY_SECONDS)
        self._failure: Exception | None = None

    @contextmanager
    def beside(self, state: State, connected: Callable[[], bool]) -> Iterator[Room]:
        """Label while the block runs. A fault that will last sets `stop`, and is then raised."""
        self._state, self._connected = state, connected
        thread = threading.Thread(target=self._work, name="llm", daemon=True)
        thread.start()
        try:
            yield lambda: _MOST_OWED - len(self._owed())
        finally:
            self._stop.set()
            thread.join(_DRAIN_SECONDS)
        if self._failure:
            raise self._failure

    def _owed(self) -> list[str]:
        pending = list(self._state.engine.spend.pending.values())  # the engine may be changing it
        return [purchase.id for purchase in pending if purchase.id not in self._settled]

    def _work(self) -> None:
        try:
            while not self._stop.is_set():
                try:
                    self._serve()
                except ConnectionError as error:
                    log.warning("Waiting: %s", error)
                    self._stop.wait(_RETRY_SECONDS)
        except Exception as failure:
            self._failure = None if self._stop.is_set() else failure
            self._stop.set()

    def _serve(self) -> None:
        with Client(**self._kafka.model_dump()) as client:
            while not self._stop.wait(_LOOK_SECONDS):
                if self._connected():  # or the group, and its budget, may be another decider's
                    self._ask(client)
                    for replies in self._llm.replies():
                        self._store(client, replies)
                        if self._stop.is_set():
                            return
                        self._ask(client)

    def _ask(self, client: Client) -> None:
        ledger, llm = self._state.ledger, self._llm
        if self._tidy_turn.due():
            client.repeat_answers()
        committed = [
            each for id in self._owed() if id not in llm.asked and (each := ledger.find(id))
        ]
        if not committed:
            return
        unsent, ballots = unsent_requests(ledger, self._kafka.topics), client.ballots()
        for purchase, source in committed:
            # The topic may hold an answer that the ledger lacks, after a crash above all.
            ballot = ballots.get(purchase.id)
            if source.features is None or (ballot and (ballot.votes or ballot.closed)):
                self._settled.add(purchase.id)
            elif purchase.id not in unsent:
                llm.ask([question_of(purchase, source)])

    def _store(self, client: Client, replies: Sequence[Reply]) -> None:
        fields = [reply._asdict() | {"skip": reply.label is None} for reply in replies]
        fields[0]["usage"] = self._llm.take_tally()
        client.send_answers([Label(**each) for each in fields])
        self._settled.update(reply.id for reply in replies)
