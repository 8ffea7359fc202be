"""What an audit adds to the assessment: a report on each period, and an alarm for a fall."""

from collections.abc import Callable, Sequence

import numpy as np

from confacq_stream._arrays import Floats
from confacq_stream.estimates.alarm import LEAST_MULTIPLIER, FallAlarm, locate_fall
from confacq_stream.estimates.estimates import Totals
from confacq_stream.estimates.summary import COLUMNS, accuracy_of
from confacq_stream.estimates.wording import in_full
from confacq_stream.records.events import EventKind
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part, Stored

_MOST_PERIODS = 90


class Auditing(Part):
    def __init__(self, bought: Sequence[Bought], tell: Callable[[EventKind, str], None]) -> None:
        self._bought, self._tell, self._alarm = bought, tell, FallAlarm()
        self._periods = np.empty((0, 6))  # start, first purchase, and the stream's totals by then

    def state(self) -> Stored:
        return {"periods": self._periods, **self._alarm.state()}

    def restore(self, stored: Stored) -> None:
        if stored:  # else the objective was another until now
            self._periods = stored["periods"]
            self._alarm.restore(stored)

    def has_fallen(self, purchase: Bought) -> bool:
        """Take a purchase's first label. After an alarm, a new watch starts from the new level."""
        if not _is_watched(purchase):
            return False
        if not self._alarm.update(purchase.label == purchase.predicted, _multiplier(purchase)):
            return False
        watched = list(filter(_is_watched, self._bought))[-self._alarm.labels :]
        right = np.array([each.label == each.predicted for each in watched])
        fall = locate_fall(right, 1 / np.array([_multiplier(each) for each in watched]))
        self._alarm = FallAlarm()
        self._tell(
            "accuracy_fell",
            f"accuracy has fallen, to about {fall.after:.0%} from {fall.before:.0%}, "
            f"near sample {watched[fall.first].sample:,}",
        )
        return True

    def open_period(self, start: float, totals: Totals) -> None:
        for began, first, *own in self.periods(totals)[-1:]:
            bought = self._bought[int(first) :]
            columns = {name: [getattr(purchase, name) for purchase in bought] for name in COLUMNS}
            found = accuracy_of(columns, Totals(*own))
            self._tell(
                "period",
                f"accuracy in the period from {np.datetime64(int(began), 's')}Z was "
                + (in_full(found) if found else "not measured, as no label has come"),
            )
        opened = [start, len(self._bought), *totals]
        self._periods = np.vstack([self._periods[1 - _MOST_PERIODS :], opened])

    def periods(self, totals: Totals) -> list[list[float]]:
        """Each one's start, first purchase and own totals, where the stream's are now `totals`."""
        own: Floats = np.diff(np.vstack([self._periods[:, 2:], totals]), axis=0)
        found: list[list[float]] = np.hstack([self._periods[:, :2], own]).tolist()
        return found


def _multiplier(purchase: Bought) -> float:
    """Its chance of being bought, as a multiple of a uniform draw's."""
    return purchase.probability / purchase.rate if purchase.rate else 0


def _is_watched(purchase: Bought) -> bool:
    """Whether it has a label, and the audit bought it while there was a model to judge."""
    judged = purchase.label is not None and purchase.probability_correct is not None
    return judged and _multiplier(purchase) >= LEAST_MULTIPLIER
