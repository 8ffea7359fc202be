"""The purchases, what they have spent, and every change that one can go through.

    pending --label--> labelled        pending --timeout--> expired
    pending, expired --skip--> skipped, or refunded under `refund_skips`
    expired, skipped, refunded --label--> labelled      labelled --tie--> pending

A label that comes after a refund was paid for after all, so it counts as spent again.
"""

import math
from collections import Counter
from itertools import takewhile

import numpy as np

from confacq_stream.books.settings import Settings
from confacq_stream.books.status import Spend
from confacq_stream.records.purchase import Bought, PurchaseState
from confacq_stream.records.snapshot import Part


class Purchases(Part):
    STORED = {
        "period_end": "_period_end",
        "spent_before_period": "_spent_before_period",
        "repeated": "repeated",
    }

    def __init__(self, settings: Settings, earlier: list[Bought]) -> None:
        self._settings, self.budget = settings, settings.budget
        self._spent_before_period = 0  # or in periods yet to come
        self._period_end: float | None = None
        self._latest = -math.inf  # of the purchases' times
        self._oldest_pending = math.inf  # no pending request has an earlier time
        self.repeated = 0  # samples that would have been bought, had their id been new
        self.all: list[Bought] = []
        self.by_id: dict[str, Bought] = {}
        self.pending: dict[int, Bought] = {}  # oldest first
        self.states: Counter[PurchaseState] = Counter()
        self.labelled, self.gain = 0, 0.0
        self._changed: set[int] = set()
        for purchase in earlier:
            self.add(purchase)
        self._changed.clear()

    @property
    def spent(self) -> int:
        return len(self.all) - self.states.get("refunded", 0)

    @property
    def left(self) -> int:
        return max(0, self.budget - self._spent_in_period)

    @property
    def _spent_in_period(self) -> int:
        return self.spent - self._spent_before_period

    @property
    def crowded(self) -> bool:
        most = self._settings.max_pending
        return most is not None and len(self.pending) >= most

    def status(self) -> Spend:
        return {
            "spent": self.spent,
            "budget": self.budget,
            "left": self.left,
            "spent_in_period": self._spent_in_period if self._settings.per else None,
            "repeated": self.repeated,
            "pending": len(self.pending),
            "labelled": self.labelled,
            "skipped": self.states["skipped"] + self.states["refunded"],
            "refunded": self.states["refunded"],
            "expired": self.states["expired"],
            "gain": self.gain,
        }

    def renew(self, period_end: float | None) -> None:
        """Open a period, which may have been spent from already; or with None, end periods."""
        self._period_end, self._spent_before_period = period_end, 0
        if period_end is not None and self._settings.per is not None:
            may_count = self.all if self._latest >= period_end - self._settings.per else []
            counted = (p for p in may_count if p.state != "refunded" and p.time is not None)
            self._spent_before_period = self.spent - sum(map(self._is_of_this_period, counted))

    def retime(self, numbers: tuple[int, int], times: tuple[float, float], all_wrong: bool) -> None:
        """The clock was wrong between these samples, so what was bought then is of another period.

        The true times are taken to have risen evenly from the first to the second.
        """
        for purchase in takewhile(lambda each: each.sample >= numbers[0], reversed(self.all)):
            if purchase.time is not None and (all_wrong or purchase.time > times[1]):
                purchase.time = min(float(np.interp(purchase.sample, numbers, times)), times[1])
                self._latest = max(self._latest, purchase.time)
                self._oldest_pending = min(self._oldest_pending, purchase.time)
                self._changed.add(purchase.number)

    def turn_away(self, sample_id: str) -> bool:
        """An id is bought once. Counts one that comes again, and says whether it did."""
        self.repeated += sample_id in self.by_id
        return sample_id in self.by_id

    def add(self, purchase: Bought) -> None:
        self.all.append(purchase)
        self.by_id[purchase.id] = purchase
        self.gain += purchase.gain
        self._latest = self._latest if purchase.time is None else max(self._latest, purchase.time)
        self._count(purchase, 1)

    def adopt(self, purchase: Bought) -> None:
        """A purchase made elsewhere is charged to the period of its own time."""
        self.add(purchase)
        self._spent_before_period += not self._is_of_this_period(purchase)

    def label(self, purchase: Bought, label: str) -> None:
        self._move(purchase, "labelled", label)

    def reopen(self, purchase: Bought) -> None:
        self._move(purchase, "pending")
        self.pending = dict(sorted(self.pending.items()))

    def skip(self, purchase: Bought) -> None:
        refunded = self._settings.refund_skips
        self._move(purchase, "refunded" if refunded else "skipped")
        if refunded and not self._is_of_this_period(purchase):
            self._spent_before_period -= 1  # nothing carries over into this period

    def expire(self, time: float, timeout: float) -> list[Bought]:
        if time < self.first_deadline(timeout):
            return []
        overdue = [p for p in self.pending.values() if (p.time or 0) + timeout <= time]
        for purchase in overdue:
            self._move(purchase, "expired")
        self._oldest_pending = min((p.time or 0 for p in self.pending.values()), default=math.inf)
        return overdue

    def first_deadline(self, timeout: float) -> float:
        """No request times out before this."""
        return self._oldest_pending + timeout

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def take_changed(self) -> list[Bought]:
        changed = [self.all[number] for number in sorted(self._changed)]
        self._changed.clear()
        return changed

    def _is_of_this_period(self, purchase: Bought) -> bool:
        per, end = self._settings.per, self._period_end
        if per is None or end is None or purchase.time is None:
            return True
        return end - per <= purchase.time < end

    def _move(self, purchase: Bought, state: PurchaseState, label: str | None = None) -> None:
        self._count(purchase, -1)
        self.pending.pop(purchase.number, None)
        purchase.state, purchase.label = state, label
        self._count(purchase, 1)

    def _count(self, purchase: Bought, sign: int) -> None:
        self.states[purchase.state] += sign
        self.labelled += sign * (purchase.label is not None)
        self._changed.add(purchase.number)
        if purchase.state == "pending":
            self.pending[purchase.number] = purchase
            self._oldest_pending = min(self._oldest_pending, purchase.time or 0)
