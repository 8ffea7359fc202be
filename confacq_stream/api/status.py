"""An `Acquirer`'s status, with the same estimates that `confacq status` takes from a ledger."""

from collections.abc import Mapping
from typing import Any

from confacq_stream.bias.columns import Layout
from confacq_stream.estimates.change import Surveyed, what_changed
from confacq_stream.estimates.segments import By, over_the_stream
from confacq_stream.estimates.summary import COLUMNS, summarise
from confacq_stream.stream.engine import Engine


def status_of(engine: Engine, by: By | None, kept: Mapping[int, Any]) -> dict[str, Any]:
    """If `by` is no feature, `kept` has its cell for each purchase."""
    status, purchases = dict[str, Any](engine.status()), engine.purchases
    bought = {name: [getattr(purchase, name) for purchase in purchases] for name in COLUMNS}
    estimates = summarise(status, bought, engine.settings.explores) | {"by": None}
    assessed = status.pop("assessment")  # the sums behind the estimates
    fair = bought if engine.settings.explores and not assessed["unpaired"] else None
    if by is not None:
        cells = (
            by.cells([p.values for p in purchases])
            if by.feature
            else [kept.get(p.number) for p in purchases]
        )
        if by.feature and not assessed["audited"]:
            estimates["by"] = engine.assessment.segments(by, cells)
        else:
            estimates["by"] = over_the_stream(by, cells, fair, assessed["costs"])
    layout = Layout.of(engine.classifier.space.to_plain())
    surveyed = Surveyed(layout, engine.train, engine.upkeep.survey.state())
    changed = what_changed(surveyed, assessed["fell_at"], fair, lambda: purchases)
    return status | changed | {"estimates": estimates}
