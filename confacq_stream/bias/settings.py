"""Settings of the two-sample test and of coresets. Light to import."""

from typing import Literal

from pydantic import Field

from confacq_stream._settings import BaseSettings


class ShiftSettings(BaseSettings):
    bandwidth: float | None = Field(
        None, gt=0, description="The kernel's σ. By default, the median distance between rows."
    )
    permutations: int = Field(999, ge=1, le=20_000, description="Random splits behind the p-value.")
    seed: int = Field(0, ge=0, description="Fixes every random draw.")


class CoresetSettings(BaseSettings):
    size: int = Field(ge=1, description="How many rows to keep.")
    method: Literal["sensitivity", "naive", "uniform"] = Field(
        "sensitivity",
        description="`naive` keeps the best of many draws by inverse inclusion probability.",
    )
    radius: float = Field(
        1.0,
        gt=0,
        le=1000,
        description="How far from the best fit the loss must hold, in lengths of that fit.",
    )
    vectors: int = Field(
        1000, ge=2, le=10**6, description="Parameter vectors that the error is measured on."
    )
    tries: int = Field(200, ge=1, le=10_000, description="Draws that the naive search compares.")
    seed: int = Field(0, ge=0, description="Fixes every random draw.")
