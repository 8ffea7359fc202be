"""How far the decider has read, and what it has done since its last commit."""

from typing import Any

from confacq_stream.formats.wire.messages import KafkaRecord, Message, dead_letter
from confacq_stream.kafka.settings import Partition, Topics, named
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint, Notice, Run
from confacq_stream.store.ledger.writing import Prepared


class Uncommitted:
    """The one owner of the decider's offsets. Nothing here is durable before `commit`."""

    def __init__(self, state: State, topics: Topics, silent: bool) -> None:
        self.state, self.topics, self._silent = state, topics, silent
        self.positions = state.ledger.offsets()  # the next offset of each partition
        self.checkpoint = Checkpoint()
        # These are too many or too large for the outbox, so Kafka must have them before a commit.
        self.before_commit: list[Message] = []
        self._facts = state.ledger.facts()

    def move(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = self.checkpoint.offsets[partition] = offset

    def advance(self, partition: Partition, stop: int, clamp: float | None = None) -> None:
        """Move on to `stop`, and journal that those records came next."""
        self.checkpoint.runs.append(Run(*partition, self.positions[partition], stop, clamp))
        self.move(partition, stop)

    def queue(self, message: Message) -> None:
        if not self._silent:
            self.checkpoint.messages.append(message)

    def send_first(self, messages: list[Message]) -> None:
        if not self._silent:
            self.before_commit += messages

    def notice(self, kind: str, message: str) -> None:
        self.checkpoint.notices.append(Notice(kind, self.state.engine.seen, message))

    def fact(self, name: str, default: Any = None) -> Any:
        return self._facts.get(name, default)

    def set_facts(self, **facts: Any) -> None:
        changed = {name: fact for name, fact in facts.items() if fact != self._facts.get(name)}
        self._facts |= changed
        self.checkpoint.facts |= changed

    def warn(self, kind: str, message: str) -> None:
        self.notice(kind, message)
        self.set_facts(warnings=[*self.fact("warnings", []), message][-10:])

    def note_lost(self, partition: Partition, start: int, stop: int) -> None:
        self.checkpoint.counts["offsets_lost"] += stop - start
        offsets = f"offsets {start} to {stop - 1} of {named(partition)}"
        cause = "by retention or by hand"
        self.warn("offsets_lost", f"{offsets} were deleted, {cause}, before they were read")

    def refuse(self, record: KafkaRecord, cause: str, count: str) -> None:
        self.count_refused((record.topic, record.partition), record.offset, cause, count)
        self.queue(dead_letter(self.topics.dead, record, cause))

    def count_refused(
        self, partition: Partition, offset: int, cause: str, count: str, many: int = 1
    ) -> None:
        # Only the first of its kind in a commit is logged, so a flood cannot fill the log.
        if not self.checkpoint.counts[count]:
            self.notice("refused", f"refused {named(partition)} offset {offset}: {cause}")
        self.checkpoint.counts[count] += many

    def changed(self) -> bool:
        return bool(self.checkpoint.offsets or self.checkpoint.facts or self.checkpoint.notices)

    def prepare(self, history: bool = False) -> Prepared:
        """Close the checkpoint, for the state to write."""
        checkpoint, self.checkpoint = self.checkpoint, Checkpoint()
        return self.state.prepare(checkpoint, history)
