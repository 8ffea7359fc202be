"""What `select --state` keeps for the report, beside the ledger: a JSON file with a version."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from confacq_stream._errors import InputError
from confacq_stream.formats.tables.output import atomic_path
from confacq_stream.learning.catalogue import SHORT_NAMES
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError, holds_ledger
from confacq_stream.store.remembered import ACROSS_ROUNDS

if TYPE_CHECKING:
    from confacq_stream.jobs.select import PoolFile
    from confacq_stream.pool.selection import Selection
    from confacq_stream.store.folder import State

FILE_NAME = "selection.json"
_POOL_ROWS_KEPT = 1500
_FINDINGS = "method evaluation_rows confidence bound top_b_independence progressive_dominance shift"

Place = tuple[float, float]  # on the pool's first two principal components


class RecordedPick(BaseModel):
    id: str
    row: int
    predicted: str
    label: str | None
    gain: float  # exact
    estimate: float | None  # the regressor's, under `da`
    place: Place = (0, 0)


class SelectionRecord(BaseModel):
    version: Literal[1] = 1
    settings: dict[str, Any]
    method: str
    pool_rows: int
    evaluation_rows: int = Field(ge=1)
    confidence: float  # summed, before any purchase
    bound: float | None
    top_b_independence: bool | None
    progressive_dominance: bool | None
    shift: dict[str, Any] | None
    notes: list[str]
    train_counts: dict[str, int]
    predicted_counts: dict[str, int]  # in a uniform sample of the pool
    pool_places: list[Place]  # of that sample
    picks: list[RecordedPick]

    @classmethod
    def of(
        cls, selection: "Selection", pool: "PoolFile", state: "State", before: Self | None
    ) -> Self:
        """The record after a round, whose rows are by now the books' last purchases."""
        # Imported late, so that reading a record does not load numba.
        from confacq_stream.geometry.projection import principal_axes

        classifier, sample = state.books.classifier, pool.sample(_POOL_ROWS_KEPT)
        points = classifier.space.points(sample)
        axes = np.zeros((2, points.shape[1]))
        leading = principal_axes(points, 2)
        axes[: len(leading)] = leading

        bought, gains = pool.purchases(selection), np.diff(selection.curve, prepend=0)
        estimated = selection.method == "da" and state.books.settings.objective != "accuracy"
        estimates = selection.gains if estimated else [None] * len(gains)
        bought |= {"gain": gains, "estimate": estimates}
        bought["predicted"] = [label or "" for label in bought["predicted"]]
        new = [
            RecordedPick(**{name: bought[name][n] for name in bought}) for n in range(len(gains))
        ]
        picks = [*(before.picks if before else []), *new]
        for pick in picks:  # each round draws the map afresh
            if (purchase := state.books.find(pick.id)) and len(purchase.values):
                pick.place = tuple(
                    (axes @ classifier.space.points(purchase.values[None])[0]).tolist()
                )

        found = {name: getattr(selection, name) for name in _FINDINGS.split()}
        if not selection.evaluation_rows:  # its rows were not picked by the objective
            found["evaluation_rows"] = before.evaluation_rows if before else 1
            found["method"] = before.method if before else selection.method
        if before and before.picks:
            mean = before.confidence / before.evaluation_rows
            found |= {"confidence": mean * found["evaluation_rows"], "bound": None}
        return cls(
            settings=pool.job.settings.model_dump() | {"budget": state.books.settings.budget},
            pool_rows=len(pool.batch),
            **found,
            notes=[*selection.notes, *pool.notes],
            train_counts=Counter(state.given.labels),
            predicted_counts=Counter(
                filter(None, map(classifier.name, classifier.predict(sample)))
            ),
            pool_places=(points @ axes.T).tolist(),
            picks=picks,
        )

    def write(self, folder: Path) -> None:
        with atomic_path(folder / FILE_NAME) as draft:
            draft.write_text(self.model_dump_json(), "utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A ledger beside it has the last word on what was bought, and on the labels."""
        path = folder / FILE_NAME
        try:
            record = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged, or comes from a later confacq") from None
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            labels = dict(zip(*ledger.purchase_columns("id", "label").values(), strict=True))
            record.picks = [pick for pick in record.picks if pick.id in labels]
            for pick in record.picks:
                pick.label = labels[pick.id]
        return record


def settings_without_ledger(folder: Path) -> dict[str, Any]:
    """What later rounds keep of a selection of version 1, which had only this record."""
    if holds_ledger(folder) or not (folder / FILE_NAME).exists():
        return {}
    settings = SelectionRecord.read(folder).settings
    if settings.get("model") not in SHORT_NAMES:  # a file runs as code, so the user must name it
        settings.pop("model", None)
    return {name: settings[name] for name in ACROSS_ROUNDS & settings.keys()}
