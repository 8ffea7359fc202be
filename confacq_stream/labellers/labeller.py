"""The seam for whatever answers requests, and the one loop that serves a queue from it."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn, Protocol

from confacq_stream.labellers.queue import Question, Queue, Receipt, Reply
from confacq_stream.store.ledger.lock import Busy

log = logging.getLogger(__name__)


class Labeller(Protocol):
    """A call that may succeed later raises `ConnectionError`."""

    asked: set[str]  # the ids that it is not to be asked for again
    origin: str | None  # the file that its replies come from, if any

    def ask(self, questions: Sequence[Question]) -> None:
        """Take on these open requests, and add their ids to `asked`."""

    def replies(self) -> Iterator[Sequence[Reply]]:
        """New replies, in batches. Each batch is stored before the next is taken."""

    def hear(self, receipt: Receipt) -> None:
        """Learn what became of the last batch."""


def serve(queue: Queue, labeller: Labeller) -> None:
    """Store the labeller's replies, and ask it for whatever is then still open."""

    def store_replies() -> None:
        for replies in labeller.replies():
            receipt = queue.answer(replies, labeller.origin)
            labeller.hear(receipt)
            for warning in receipt.warnings:
                log.warning("Warning: %s", warning)

    store_replies()
    if questions := queue.questions(labeller.asked):
        labeller.ask(questions)
        store_replies()


def keep_serving(queue: Queue, labeller: Labeller, pause: float) -> NoReturn:
    """Serve until interrupted, waiting out any outage and any other process on the state."""
    trouble = None
    while True:
        try:
            serve(queue, labeller)
            if trouble:
                log.info("Answers are being taken again.")
            trouble = None
        except (ConnectionError, Busy) as error:
            if str(error) != trouble:
                log.warning("Waiting: %s", error)
            trouble = str(error)
        time.sleep(pause)
