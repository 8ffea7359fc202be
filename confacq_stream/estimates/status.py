"""What a status says of the model and the stream, whether from live books or from a ledger."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from confacq_stream.estimates.change import Surveyed, what_changed
from confacq_stream.estimates.segments import By, Cells, over_the_stream
from confacq_stream.estimates.summary import summarise
from confacq_stream.estimates.weighted import Columns
from confacq_stream.records.purchase import Bought

Facts = dict[str, Any]


class Standing(NamedTuple):
    status: Mapping[str, Any]  # the books' own
    bought: Columns  # of every purchase
    explores: bool  # whether every sample had some chance of being bought

    def with_estimates(
        self,
        surveyed: Surveyed,
        purchases: Callable[[], list[Bought]],
        by: Facts | None,
        round_size: int = 0,
    ) -> Facts:
        """The status, with estimates and what has changed in place of the sums behind them."""
        estimates = summarise(self.status, self.bought, self.explores, round_size) | {"by": by}
        changed = what_changed(surveyed, self._sums.get("fell_at"), self._fair, purchases)
        rest = {name: each for name, each in self.status.items() if name != "assessment"}
        return rest | changed | {"estimates": estimates}

    def segments(self, by: By, cells: Cells, as_it_is: Callable[[], Facts] | None) -> Facts:
        """`estimates.by`, from the purchases' cells. An audit's are of the whole stream. Any other
        run's are of the model `as_it_is` now, where that can be judged."""
        if as_it_is and not self._sums.get("audited"):
            return as_it_is()
        cells = cells[: len(self.bought["label"])]  # a daemon's ledger may have grown meanwhile
        return over_the_stream(by, cells, self._fair, self._sums.get("costs", {}))

    @property
    def _sums(self) -> Mapping[str, Any]:
        return self.status.get("assessment") or {}

    @property
    def _fair(self) -> Columns | None:
        """The purchases, if they can speak for the stream."""
        return self.bought if self.explores and not self._sums.get("unpaired") else None
