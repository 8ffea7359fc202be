"""An LLM as a labeller: several calls in flight, pauses for outages, and a tally of the cost."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Self

from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra
from confacq_stream._settings import AcquisitionSettings
from confacq_stream._text import shown
from confacq_stream.books.answers import LLM, Ballot
from confacq_stream.labellers.llm_settings import LlmSettings
from confacq_stream.labellers.queue import Question, Receipt, Reply

if TYPE_CHECKING:
    from confacq_stream.labellers.chat import Answered, Delayed, Rejected

    Outcome = Answered | Rejected | Delayed | Exception

log = logging.getLogger(__name__)

IN_FLIGHT = 8
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds; it doubles while nothing is answered
# Seconds without an answer before giving up. A server that was never reached may be a mistyped one.
PATIENCE, PATIENCE_AT_FIRST = 600.0, 15.0
MOST_TRIES = 6  # of a sample that fails while others are answered
MOST_FAULTS = 20  # in a row; by then the fault is not in the samples
_SKIPS_TOLD = 5


class Llm:
    """A `Labeller` that makes one answered call for each question, so it keeps to their budget.

    `task` has the classes. Making one checks the settings and calls nobody.
    """

    origin: str | None = None

    def __init__(self, settings: LlmSettings, task: AcquisitionSettings) -> None:
        if len(set(task.classes)) < 2:
            raise InputError("`llm` needs `classes`, with two or more for it to choose among")
        if getattr(task, "refund_skips", False):
            raise InputError("an LLM is paid for a skip too, so leave out `refund_skips`")
        need_extra("llm", "openai", by="`llm`")
        from confacq_stream.labellers.chat import Chat

        self._chat = Chat(settings, task)
        self.annotator = f"{LLM}{settings.llm_model}"
        self.asked: set[str] = set()
        self._tally = Counter[str]()
        self._waiting = deque[Question]()
        self._finished: SimpleQueue[tuple[Question, Outcome]] = SimpleQueue()
        self._flying = self._faults = self._skips = 0
        self._rejected: list[tuple[Question, str]] = []  # skips, once others show the server works
        self._tries = Counter[str]()
        self._failing_since: dict[str, float] = {}
        self._answered_at = self._resume_at = self._pause = 0.0
        self._trouble_since: float | None = None
        self._stop: Exception | None = None  # raised once the calls in flight are stored

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._chat.close()

    def leave_out(self, ballots: Mapping[str, Ballot]) -> None:
        """Never pay for a request that has a label's vote, as when people have tied on it."""
        self.asked |= {id for id, ballot in ballots.items() if ballot.votes}

    def take_tally(self) -> Counter[str]:
        """Calls and tokens since it was last taken, to add to a `Checkpoint`'s counts."""
        tally, self._tally = self._tally, Counter()
        return tally

    def ask(self, questions: Sequence[Question]) -> None:
        for question in questions:
            if question.id not in self.asked:
                self.asked.add(question.id)
                self._waiting.append(question)

    def replies(self) -> Iterator[Sequence[Reply]]:
        """Ends when every question has a reply. After an error it can be called again.

        No call starts while a batch is being stored, so a crash loses at most `IN_FLIGHT`.
        """
        while self._flying or (self._waiting and not self._stop):
            self._launch()
            finished = [self._finished.get()]
            finished += [self._finished.get() for _ in range(self._finished.qsize())]
            self._flying -= len(finished)
            if replies := [reply for each in finished for reply in self._settle(*each)]:
                yield replies
        # A state that has answers shows that the server takes such calls.
        is_proven = self._chat.has_answered or len(self.asked) > len(self._rejected)
        if self._rejected and not is_proven:
            self._stop = self._stop or InputError(self._rejected[-1][1])
        if stop := self._stop:
            self._waiting += (question for question, _ in self._rejected)
            self._rejected, self._stop, self._trouble_since, self._faults = [], None, None, 0
            raise stop
        if self._rejected:
            yield self._skip_rejected()

    def hear(self, receipt: Receipt) -> None:
        for reply, cause in receipt.refused.items():
            log.warning("The LLM's answer for %s is set aside: %s", shown(reply.id), cause)

    def _launch(self) -> None:
        pause = self._resume_at - time.monotonic()
        if self._stop or (pause > 0 and self._flying):
            return
        time.sleep(max(0, pause))
        # One call is enough to find a wrong key, or to see whether an outage has ended.
        most = IN_FLIGHT if self._chat.has_answered and self._trouble_since is None else 1
        while self._waiting and self._flying < most:
            self._flying += 1
            Thread(target=self._call, args=[self._waiting.popleft()], daemon=True).start()

    def _call(self, question: Question) -> None:
        try:
            self._finished.put((question, self._chat.call(question)))
        except Exception as error:
            self._finished.put((question, error))

    def _settle(self, question: Question, outcome: "Outcome") -> list[Reply]:
        from confacq_stream.labellers.chat import Delayed, Rejected

        if isinstance(outcome, Exception):
            self._waiting.append(question)
            self._stop = self._stop or outcome
            return []
        if isinstance(outcome, Delayed) and not self._is_hopeless(question, outcome):
            self._waiting.append(question)
            self._wait_out(outcome)
            return []
        self._faults = self._faults + 1 if outcome.fault else 0
        if self._faults >= MOST_FAULTS:
            cause = f"{MOST_FAULTS} calls in a row gave no label. The last: {outcome.fault}"
            self._stop = self._stop or InputError(cause)
        if isinstance(outcome, Delayed | Rejected):
            self._rejected.append((question, outcome.fault))
            return []
        self._answered_at, self._trouble_since, self._pause = time.monotonic(), None, 0
        self._tally["llm.calls"] += 1
        self._tally["llm.input_tokens"] += outcome.input_tokens
        self._tally["llm.output_tokens"] += outcome.output_tokens
        return [self._reply(question, outcome.label, outcome.fault), *self._skip_rejected()]

    def _is_hopeless(self, question: Question, delay: "Delayed") -> bool:
        if not delay.may_be_the_sample:
            return False
        self._tries[question.id] += 1
        self._failing_since.setdefault(question.id, time.monotonic())

        def was_overtaken(each: Question) -> bool:
            return self._failing_since.get(each.id, inf) < self._answered_at

        # In an outage every call fails, so the others must be getting through, or have done so.
        no_outage = self._trouble_since is None or all(map(was_overtaken, self._waiting))
        return self._tries[question.id] >= MOST_TRIES and was_overtaken(question) and no_outage

    def _wait_out(self, delay: "Delayed") -> None:
        now = time.monotonic()
        if self._trouble_since is None:
            self._trouble_since = now
            log.warning("Waiting: %s", delay.fault)
        if now >= self._resume_at:  # calls that fail together count once
            self._pause = min(2 * self._pause or FIRST_PAUSE, LONGEST_PAUSE)
        self._resume_at = max(self._resume_at, now + min(max(self._pause, delay.seconds), PATIENCE))
        patience = PATIENCE if self._chat.was_reached else PATIENCE_AT_FIRST
        if self._resume_at - self._trouble_since >= patience:
            self._stop = self._stop or ConnectionError(delay.fault)

    def _skip_rejected(self) -> list[Reply]:
        rejected, self._rejected = self._rejected, []
        return [self._reply(question, None, fault) for question, fault in rejected]

    def _reply(self, question: Question, label: str | None, fault: str) -> Reply:
        self._tries.pop(question.id, None)
        self._failing_since.pop(question.id, None)
        self._skips += label is None
        if label is None and self._skips <= _SKIPS_TOLD:
            more = ". Further skips are only counted" * (self._skips == _SKIPS_TOLD)
            log.warning("Skipped %s: %s%s", shown(question.id), fault, more)
        return Reply(question.id, label, self.annotator, time.time())
