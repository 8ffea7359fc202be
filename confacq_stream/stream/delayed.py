"""Labels that an oracle gave at once, held back as a slow labeller's would be."""

from collections import deque
from collections.abc import Iterator

from confacq_stream.records.snapshot import Part, Stored


class DelayedLabels(Part):
    def __init__(self) -> None:
        self._held = deque[tuple[int, str, str]]()  # the sample it is due before, the id, the label

    def __len__(self) -> int:
        return len(self._held)

    @property
    def next_due(self) -> int:
        return self._held[0][0]

    def hold(self, due: int, sample_id: str, label: str) -> None:
        self._held.append((due, sample_id, label))

    def release(self, before: float) -> Iterator[tuple[str, str]]:
        while self._held and self.next_due <= before:
            yield self._held.popleft()[1:]

    def state(self) -> Stored:
        return {"delayed": [list(entry) for entry in self._held]}

    def restore(self, stored: Stored) -> None:
        self._held.extend(map(tuple, stored["delayed"]))
