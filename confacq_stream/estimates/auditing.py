"""What an audit adds to the assessment: a report on each period, and an alarm for a fall."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from confacq_stream._arrays import Codes, Floats, Mask
from confacq_stream.estimates.alarm import LEAST_MULTIPLIER, FallAlarm, locate_fall
from confacq_stream.estimates.estimates import Totals
from confacq_stream.estimates.weighted import COLUMNS, accuracy_of
from confacq_stream.estimates.wording import in_full, when
from confacq_stream.records.events import EventKind
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part, Stored

_MOST_PERIODS = 90
_MOST_FOR_RARITY = 15.0  # The audit's highest score allows no more.
_LATEST_PURCHASES, _HEAD_START = 200, 2


def for_rare_classes(predicted: Codes, classes: int) -> Floats:
    """The spread, as a multiple of the usual one, at which a class gets half of an equal share of
    the labels. The last entry is for a class that is yet to be seen."""
    counts = np.append(np.bincount(predicted[predicted >= 0], None, classes), 0) + 0.5
    # A score is ½ + ½ · spread, and it takes a score of ½ · len / (classes · count).
    return np.asarray(len(predicted) / (max(classes, 1) * counts) - 1).clip(0, _MOST_FOR_RARITY)


class Auditing(Part):
    def __init__(self, bought: Sequence[Bought], tell: Callable[[EventKind, str], None]) -> None:
        self._bought, self._tell, self._alarm = bought, tell, FallAlarm()
        self._periods = np.empty((0, 6))  # start, first purchase, and the stream's totals by then
        self.fell_at: tuple[int, float | None] | None = None  # the last fall's sample and time

    def state(self) -> Stored:
        return {"periods": self._periods, "fell_at": self.fell_at, **self._alarm.state()}

    def restore(self, stored: Stored) -> None:
        if stored:  # else the objective was another until now
            self._periods, self.fell_at = stored["periods"], stored["fell_at"]
            self._alarm.restore(stored)

    def is_short(self, classes: Sequence[str]) -> Mask:
        """For each class, and then any later one, whether it lacks its part of the latest labels.

        A class that was rare may come in a burst. Favoured all through it, it would take the
        budget, and the samples after it would have too small a chance to be estimated from.
        """
        latest = Counter(each.predicted for each in self._bought[-_LATEST_PURCHASES:])
        part = _HEAD_START + latest.total() / (2 * len(classes))
        return np.array([*(latest[name] < part for name in classes), True])

    def has_fallen(self, purchase: Bought) -> bool:
        """Take a purchase's first label. After an alarm, a new watch starts from the new level."""
        if not _is_watched(purchase):
            return False
        if not self._alarm.update(purchase.label == purchase.predicted, _multiplier(purchase)):
            return False
        watched = list(filter(_is_watched, self._bought))[-self._alarm.labels :]
        right = np.array([each.label == each.predicted for each in watched])
        fall = locate_fall(right, 1 / np.array([_multiplier(each) for each in watched]))
        first = watched[fall.first]
        self._alarm, self.fell_at = FallAlarm(), (first.sample, first.time)
        self._tell(
            "accuracy_fell",
            f"accuracy has fallen, to about {fall.after:.0%} from {fall.before:.0%}, "
            f"{when(first.sample, first.time)}",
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
