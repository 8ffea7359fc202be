"""Where a run stands. The keys are those of `status --json`, so none may be taken away."""

from typing import Any, Literal, TypedDict


class Spend(TypedDict):
    spent: int
    budget: int
    left: int
    spent_in_period: int | None
    repeated: int
    pending: int
    labelled: int
    skipped: int
    refunded: int
    expired: int
    gain: float


class Streamed(TypedDict):
    """What only a stream has."""

    seen: int
    planned: float
    time: float | None
    closed: int
    confidence: float | None
    evaluation_rows: int
    drifts: int
    retrains: int
    regrows: int
    shift: dict[str, Any] | None
    predicted_counts: dict[str, int]
    barred: int
    wrong_times: int
    warnings: list[str]


class Status(Spend, Streamed):
    state: Literal["buying", "waiting", "exhausted", "stopped"]
    column_weights: dict[str, float] | None
    taught: int  # labels from elsewhere
    refits: int
    members: dict[str, float] | None  # of the `auto` model, each with its share of the say
    refit_error: str | None
    assessment: dict[str, Any]


def no_stream() -> Streamed:
    return Streamed(
        seen=0, planned=0.0, time=None, closed=0, confidence=None, evaluation_rows=0, drifts=0,
        retrains=0, regrows=0, shift=None, predicted_counts={}, barred=0, wrong_times=0,
        warnings=[],
    )  # fmt: skip
