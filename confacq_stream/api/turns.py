"""Taking turns between the engine and a labeller that is a Python function."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from confacq_stream.api.arguments import row_of
from confacq_stream.features.labels import RefusedLabel, is_missing
from confacq_stream.records.block import Samples
from confacq_stream.records.predictions import Predicted
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine

_log = logging.getLogger("confacq_stream")

MOST_DEFERRED = 256  # samples that will not be bought, gathered to be offered in one batch


class Turns:
    """The engine stops at each purchase, and the labeller then answers.

    So a purchase is stored before it is paid for, and whatever the labeller raises finds the
    engine at rest. The request then stays open, and is asked again with the next batch.
    """

    def __init__(self, labeller: Callable[[Any], Any], answer: Callable[[str, Any], None]) -> None:
        self._labeller, self._answer = labeller, answer
        self.unanswered: dict[str, Any] = {}  # each open request's sample, by id

    def purchases(
        self, engine: Engine, X: Any, samples: Samples, predicted: Predicted | None
    ) -> Iterator[list[tuple[int, Bought]]]:
        """Each turn's purchases, with their places in X. Store them before taking the next."""
        start = 0
        self._ask(engine)
        while start < len(samples.values):
            stop = _next_chance(engine, samples, start) + 1
            ids = [samples.ids[row] for row in range(start, stop)]
            times = None if samples.times is None else samples.times[start:stop]
            own = predicted and predicted.part(start, stop)
            found = engine.offer(Samples(samples.values[start:stop], ids, times), predicted=own)
            yield [(start + row, purchase) for row, purchase in found]
            self.unanswered |= {purchase.id: row_of(X, start + row) for row, purchase in found}
            self._ask(engine)
            start = stop

    def _ask(self, engine: Engine) -> None:
        for id, sample in list(self.unanswered.items()):
            purchase = engine.find(id)
            if purchase and purchase.state == "pending":
                label = self._labeller(sample)
                try:
                    self._answer(id, None if is_missing(label) else label)
                except RefusedLabel as refusal:
                    _log.warning("The labeller's answer for %r is a skip: %s", id, refusal)
                    self._answer(id, None)
            del self.unanswered[id]


def _next_chance(engine: Engine, samples: Samples, start: int) -> int:
    """The first row from here that may be bought, or else the last that is worth looking at."""
    last = min(len(samples.values), start + MOST_DEFERRED) - 1
    for row in range(start, last):
        values = samples.values[row : row + 1]
        if samples.times is not None or not engine.may_defer(values, row - start):
            return row
    return last
