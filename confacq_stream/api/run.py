"""An `Acquirer` once it has started: its engine, and what is remembered of the rows beside it."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from confacq_stream.api.arguments import cells_in, row_of
from confacq_stream.bias.columns import Layout
from confacq_stream.estimates.change import Surveyed
from confacq_stream.estimates.segments import By
from confacq_stream.estimates.status import Standing
from confacq_stream.estimates.weighted import COLUMNS
from confacq_stream.records.purchase import Bought
from confacq_stream.stream.engine import Engine

_log = logging.getLogger("confacq_stream")
_WARNINGS = ("refit_failed", "label_refused", "new_class", "accuracy_fell", "wrong_time")

Rows = Sequence[tuple[int, Bought]]  # bought or taught, each with its place in a batch


class Run:
    """All in memory. `Kept` adds a state folder."""

    is_closed = False

    def __init__(self, engine: Engine, by: By | None) -> None:
        self.engine, self._by = engine, by
        self._cells: dict[int, Any] = {}  # of a `by` column that is no feature, by purchase number

    def answer(self, id: str, label: Any) -> None:
        """None is a skip."""
        if label is None:
            self.engine.skip(id)
        else:
            self.engine.label(id, label)

    def record(self, rows: Rows = (), X: Any = None, urgent: bool = False) -> None:
        """Log what has happened, and remember these rows of X."""
        if self._by and not self._by.feature:
            name, space = self._by.name, self.engine.classifier.space
            for row, each in rows:
                self._cells[each.number] = cells_in(row_of(X, row), space, [name]).get(name)
        for event in self._commit(rows, X, urgent):
            level = logging.WARNING if event.kind in _WARNINGS else logging.INFO
            _log.log(level, "%s at sample %d: %s", event.kind, event.sample, event.message)

    def unanswered(self) -> dict[str, Any]:
        """The samples of the requests that an earlier process left open, by id."""
        return {}

    def close(self, is_at_rest: bool) -> None:
        """An engine that was interrupted may be in the middle of a step, and is not stored."""

    def status(self) -> dict[str, Any]:
        engine, by, purchases = self.engine, self._by, self.engine.purchases
        bought = {name: [getattr(purchase, name) for purchase in purchases] for name in COLUMNS}
        standing, segments = Standing(engine.status(), bought, engine.settings.explores), None
        if by and by.feature:
            cells = by.cells([purchase.values for purchase in purchases])
            segments = standing.segments(by, cells, partial(engine.assessment.segments, by, cells))
        elif by:
            segments = standing.segments(by, [self._cells.get(p.number) for p in purchases], None)
        layout = Layout.of(engine.classifier.space.to_plain())
        surveyed = Surveyed(layout, engine.train, engine.upkeep.survey.state())
        return standing.with_estimates(surveyed, lambda: purchases, segments)

    def _commit(self, rows: Rows, X: Any, urgent: bool) -> Sequence[Any]:
        """Gives the events since the last time."""
        return self.engine.changes().events
