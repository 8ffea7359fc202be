"""Watching for skew in what is bought from the stream."""

from collections.abc import Sequence
from typing import Any

from confacq_stream._arrays import Points
from confacq_stream.bias.monitor import ShiftMonitor
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.records.draws import PAIR, draw
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Part, Stored


class SkewMonitor(Part):
    """Pairs each purchase with a draw from its own time, so that drift alone is no skew."""

    STORED = {"paired": "_paired"}

    def __init__(
        self, settings: Settings, space: FeatureSpace, bought: Sequence[Bought], events: Events
    ) -> None:
        self._settings, self._space, self._bought, self._events = settings, space, bought, events
        self._test = ShiftMonitor(settings.shift_alpha)
        self._paired = 0  # purchases that have been dealt with

    @property
    def stops_buying(self) -> bool:
        return self._settings.on_shift == "stop" and self._test.alarmed

    def summary(self) -> dict[str, Any] | None:
        return None if self._settings.on_shift == "off" else self._test.summary()

    def state(self) -> Stored:
        return super().state() | self._test.state()

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self._test.restore(stored)

    def start(self) -> None:
        """Earlier purchases have no draws to be paired with."""
        self._paired = len(self._bought)

    def observe(self, fair: Points) -> None:
        """Take a fair draw from the samples since the last call."""
        bought, self._paired = self._bought[self._paired :], len(self._bought)
        if self._settings.on_shift == "off" or not len(fair):
            return
        was_alarmed = self._test.alarmed
        for purchase in (purchase for purchase in bought if len(purchase.values)):
            partner = int(draw(self._settings.seed, PAIR, purchase.sample) * len(fair))
            self._test.update(self._space.points(purchase.values[None])[0], fair[partner])
        if self._test.alarmed and not was_alarmed:
            advice = "weigh them before you estimate from them"
            self._events.tell(
                "shift",
                f"the purchases are a skewed sample of the stream (MMD² "
                f"{self._test.summary()['mmd2']:.3g}); "
                + ("buying has stopped" if self.stops_buying else advice),
            )
