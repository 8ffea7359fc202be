"""An LLM as a replay's labeller.

The replay stops at fixed places in the log. Where enough purchases await a label, they are
committed and then asked about together. Replies are stored as they come, but learnt in the order of
the purchases, so that neither the server's timing nor a restart changes a decision.
"""

from collections.abc import Iterator

from confacq_stream.books.answers import ballots
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.labellers.llm import IN_FLIGHT, Llm
from confacq_stream.labellers.queue import Question, Reply
from confacq_stream.records.purchase import Bought
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint, Notice, Source

# Samples between stops: about one purchase's worth, within these bounds. Fewer would only slow it.
_LEAST_STRIDE, _MOST_STRIDE, _STRIDE_UNDER_PER = 4, 1024, 16
_UNUSED = "unused_replies"


class LlmRounds:
    def __init__(self, state: State, llm: Llm) -> None:
        self._state, self._engine, self._llm = state, state.engine, llm
        settings, cast = state.engine.settings, ballots(state.ledger.answers())
        usual = settings.horizon and settings.horizon // max(1, settings.budget)
        stride = _STRIDE_UNDER_PER if usual is None else usual
        self._stride = min(max(stride, _LEAST_STRIDE), _MOST_STRIDE)
        # One that has timed out was kept waiting by us. One with votes is a tie between people.
        self._open = [
            purchase
            for purchase in state.engine.purchases
            if purchase.state in ("pending", "expired") and not cast[purchase.number].votes
        ]

    def add(self, purchase: Bought) -> None:
        self._open.append(purchase)

    def until_stop(self) -> int | None:
        """How many samples may be offered before `is_due` is asked again. None is any number."""
        engine = self._engine
        if self._open or engine.spend.left or engine.settings.per:
            return self._stride - engine.seen % self._stride
        return None

    def is_due(self) -> bool:
        spend = self._engine.spend
        enough = len(self._open) >= IN_FLIGHT or not spend.left or spend.crowded
        return bool(self._open) and enough and self._engine.seen % self._stride == 0

    def answer(self) -> Iterator[Notice]:
        """Have every open purchase labelled. They must have been committed."""
        state = self._state
        stored = state.ledger.facts().get(_UNUSED, [])
        self._llm.asked |= {Reply(*reply).id for reply in stored}
        found = (state.ledger.find(purchase.id) for purchase in self._open)
        self._llm.ask([question_of(*each) for each in found if each])
        for replies in self._llm.replies():
            stored += replies
            yield from state.commit(
                Checkpoint(counts=self._llm.take_tally(), facts={_UNUSED: stored})
            )
        self._open = []
        yield from use_stored_replies(state)


def question_of(purchase: Bought, source: Source) -> Question:
    return Question(purchase.id, None, None, source.features, source.payload)


def use_stored_replies(state: State) -> list[Notice]:
    if not (replies := [Reply(*reply) for reply in state.ledger.facts().get(_UNUSED, [])]):
        return []
    checkpoint, bought = Checkpoint(facts={_UNUSED: []}), state.books.spend.by_id
    with state.stopwatch.running():
        for reply in sorted(replies, key=lambda reply: bought[reply.id].number):
            try:
                state.answers.take(checkpoint.answers, *reply)
            except RefusedLabel:  # as a skip, it is not paid for again
                state.answers.take(checkpoint.answers, *reply._replace(label=None))
    return state.commit(checkpoint)
