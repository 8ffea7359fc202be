"""What changed in a stream and when, and how the model did on each side of that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream.bias.columns import Changed, Layout, changing, differing
from confacq_stream.estimates.weighted import Columns, by_weights_alone, confusions, part_of
from confacq_stream.records.purchase import Bought

_FEWEST_ROWS, _MOST_TRAINING_ROWS, _TYPICAL = 30, 3000, 5


class Surveyed(NamedTuple):
    layout: Layout
    train: Values
    survey: Mapping[str, Any]  # as `stream/survey.py` stores it; empty for a selection

    def changed(self) -> tuple[int, list[Changed]]:
        """The first surveyed row after the change; or 0, if all differ from the training rows."""
        rows, train = self.survey.get("rows", ()), self.train
        if len(rows) < _FEWEST_ROWS:
            return 0, []
        first, changed = changing(self.layout, rows)
        if changed or len(train) < _FEWEST_ROWS:
            return first, changed
        changed = differing(self.layout, train[:: len(train) // _MOST_TRAINING_ROWS + 1], rows)
        return 0, [each._replace(first=0) for each in changed]

    def place(self, row: int) -> dict[str, Any]:
        sample, time, _ = self.survey["places"][row].tolist()
        return {"sample": round(sample) if row else 0, "time": time if time == time else None}

    def typical(
        self, changed: Iterable[Changed], purchases: Callable[[], list[Bought]]
    ) -> list[dict[str, Any]]:
        """The later purchases that lie farthest along an embedded column's change."""
        rows = self.survey["rows"]
        parts = self.layout.vectors
        for each in (each for each in changed if each.name in parts):
            part, since = parts[each.name], self.place(each.first)["sample"]
            before = rows[: each.first] if each.first else self.train
            direction = rows[each.first :, part].mean(axis=0) - before[:, part].mean(axis=0)
            later = [p for p in purchases() if p.sample >= since and len(p.values)]
            later.sort(key=lambda purchase: -purchase.values[part] @ direction)
            return [{"id": p.id, "column": each.name} for p in later[:_TYPICAL]]
        return []


def what_changed(
    surveyed: Surveyed,
    fell_at: Sequence[Any] | None,
    bought: Columns | None,
    purchases: Callable[[], list[Bought]],
) -> dict[str, Any]:
    """`changed_columns` and `what_changed`, as a status has them.

    `fell_at` is the sample and time at which an audit saw accuracy fall, which dates a change that
    no column shows. `bought` is None unless the purchases can speak for the stream.
    """
    first, changed = surveyed.changed()
    if not changed and not fell_at:
        return {"changed_columns": [], "what_changed": None}
    if first or not fell_at:
        place = surveyed.place(first)
    else:
        place = {"sample": fell_at[0], "time": fell_at[1]}
    found = place | {
        "columns": [described(each) | surveyed.place(each.first) for each in changed],
        "typical": surveyed.typical(changed, purchases) if changed else [],
        "before": None,
        "after": None,
    }
    if bought and place["sample"]:
        is_after = np.array(bought["sample"]) >= place["sample"]
        for name, kept in ("before", ~is_after), ("after", is_after):
            side = part_of(bought, kept)
            found[name] = by_weights_alone(side) | {"confusions": confusions(side)}
    return {"changed_columns": [each.name for each in changed], "what_changed": found}


def described(changed: Changed) -> dict[str, Any]:
    bars = [{"value": name, "before": b, "after": a} for name, (b, a) in changed.bars.items()]
    return {"name": changed.name, "effect": changed.effect, "how": changed.how, "shares": bars}
