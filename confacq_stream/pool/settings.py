"""The settings of a selection."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from confacq_stream._settings import (
    AS_IN_THE_PAPER,
    NO_BASELINE,
    AcquisitionSettings,
    BaseSettings,
    Duration,
)

Method = Literal["sa", "ba", "ba-independent", "knn-sa", "knn-ba", "da", "random", "equal", "auto"]


class SelectSettings(AcquisitionSettings):
    objective: Literal["confidence", "balanced", "accuracy"] = Field(
        "accuracy",
        description="`accuracy` buys the labels that most improve the classifier. `confidence` "
        "is the paper's objective, and `balanced` lies between the two.",
    )
    policy: Annotated[Literal["margin"] | None, NO_BASELINE] = Field(
        None, description="`margin` is a baseline: the rows that the classifier is least sure of."
    )
    method: Method = Field(
        "sa", description="One of the paper's ways to choose rows. It implies `confidence`."
    )
    k: int = Field(
        1, ge=1, le=10**9, description="Neighbours kept per evaluation row by the `knn-` methods."
    )
    dominance: bool = Field(
        False, description="Have `sa` and `knn-sa` prefer a row that dominates the pool."
    )
    regressor: Literal["trees", "forest", "knn", "mlp"] = Field(
        "trees",
        description="The regressor of `da`: the engine's trees, or one of the paper's three.",
    )
    refit_every: int = Field(
        0,
        ge=0,
        description="Refit the classifier on the pool's labels after this many purchases; "
        "0 freezes it.",
    )
    stop_below: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Stop once ten purchases in a row gain less than this share of the first ten.",
    )
    time_limit: Duration | None = Field(
        None, description="How long `auto` may plan to take, such as 90s or 5m."
    )
    certify: bool = Field(
        True,
        description="Bound the optimum and check the paper's two conditions. "
        "This scores the whole pool, whatever the method.",
    )

    @model_validator(mode="before")
    @classmethod
    def _imply_the_papers_objective(cls, given: dict[str, Any]) -> dict[str, Any]:
        return AS_IN_THE_PAPER | given if "method" in given or given.get("dominance") else given

    @model_validator(mode="after")
    def _suit_the_method(self) -> Self:
        if self.method == "auto" and self.time_limit is None:
            raise ValueError("`method` auto needs a `time_limit` to choose by, such as 90s")
        if self.method != "auto" and self.time_limit is not None:
            raise ValueError(f"`time_limit` is for `method` auto, not {self.method}")
        if self.dominance and self.method not in ("sa", "knn-sa"):
            raise ValueError(f"`dominance` is for `method` sa and knn-sa, not {self.method}")
        return self


class PromiseSettings(BaseSettings):
    accept: float | None = Field(
        None,
        ge=0.5,
        lt=1,
        description="Spend only what it takes for this share of all the predictions to agree with "
        "the labeller, 95% surely. The labeller is --llm or the pool's label column. With neither, "
        "--resume writes to --out the random rows that confacq score --accept needs.",
    )


class CalibrationSettings(BaseSettings):
    seeds: int = Field(3, ge=1, le=100, description="How many splits of the log to average over.")
    most_rows: int = Field(
        50_000,
        ge=100,
        description="Use only this many rows from the start of a longer log, "
        "with the budget cut in proportion.",
    )
