"""The purchases, and what has become of each one's label."""

from collections import Counter, deque
from itertools import takewhile

from confacq_stream.online.records import Purchase, State


class Book:
    SAVED = ("period_start", "spent_before_period")

    def __init__(self, budget: int, purchases: list[Purchase], held: list[list[int | str]]) -> None:
        self._budget = budget
        self.period_start = self.spent_before_period = 0  # in samples; in purchases
        self.purchases: list[Purchase] = []
        self.by_id: dict[str, Purchase] = {}
        self.pending: dict[int, Purchase] = {}  # oldest first
        self.states: Counter[State] = Counter()
        self.labelled = 0
        self.gain = 0.0
        # Labels that an oracle gave early: the sample each is due before, the id and the label.
        self.held = deque((int(due), str(id_), str(label)) for due, id_, label in held)
        self._changed: set[int] = set()
        for purchase in purchases:
            self.add(purchase)
        self._changed.clear()

    @property
    def spent(self) -> int:
        return len(self.purchases) - self.states.get("refunded", 0)

    @property
    def left(self) -> int:
        return self._budget - self.spent + self.spent_before_period

    def renew(self, sample: int) -> None:
        self.period_start, self.spent_before_period = sample, self.spent

    def add(self, purchase: Purchase) -> None:
        self.purchases.append(purchase)
        self.by_id[purchase.id] = purchase
        self.gain += purchase.gain
        self._count(purchase, 1)
        if purchase.state == "pending":
            self.pending[purchase.number] = purchase

    def settle(self, purchase: Purchase, state: State, label: str | None = None) -> None:
        self._count(purchase, -1)
        purchase.state, purchase.label = state, label
        self._count(purchase, 1)
        self.pending.pop(purchase.number, None)

    def first_deadline(self, timeout: float) -> float:
        return (next(iter(self.pending.values())).time or 0.0) + timeout

    def overdue(self, time: float, timeout: float) -> list[Purchase]:
        return list(takewhile(lambda p: (p.time or 0.0) + timeout <= time, self.pending.values()))

    def take_changed(self) -> list[Purchase]:
        if not self._changed:
            return []
        changed = [self.purchases[number] for number in sorted(self._changed)]
        self._changed.clear()
        return changed

    def _count(self, purchase: Purchase, sign: int) -> None:
        self.states[purchase.state] += sign
        self.labelled += sign * (purchase.label is not None)
        self._changed.add(purchase.number)
