"""The settings that a run's books are kept under, as its ledger stores them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from confacq_stream._settings import NO_BASELINE, AcquisitionSettings, Duration, ObjectiveSettings
from confacq_stream.policies.catalogue import policy_for


class ScoringSettings(ObjectiveSettings):
    """How samples are scored, whatever the budget."""

    policy: Annotated[Literal["margin", "random"] | None, NO_BASELINE] = Field(
        None,
        description="A baseline in place of the objective: the classifier's margin, or chance.",
    )
    scorer: Literal["verified", "da", "exact"] = Field(
        "verified", description="`da` trusts the regressor; `exact` does without it."
    )
    verify_share: float | None = Field(
        None,
        ge=1e-9,
        le=1,
        description="The share of samples, best first, that is scored exactly. "
        "By default it follows the spending rate.",
    )
    refit_every: int | None = Field(
        None,
        ge=0,
        description="Labels between refits of the classifier; 0 freezes it. "
        "By default 25 or 1% of the training rows (5% for auto, until drift), whichever is more; "
        "or 0 for a model that is already fitted.",
    )

    @property
    def uses_regressor(self) -> bool:
        return (
            self.scorer != "exact" and policy_for(self.objective, self.policy).screened is not None
        )


class Settings(ScoringSettings, AcquisitionSettings):
    horizon: int | None = Field(
        None, ge=1, le=10**15, description="Spread the budget over this many samples."
    )
    per: Duration | None = Field(
        None, ge=0.001, description="Renew the budget each period of event time, such as 1d."
    )
    explore: float = Field(0.1, ge=0, le=1, description="The share of the budget spent at random.")
    grow_eval: bool = Field(
        False, description="Add a window over the stream to the given evaluation set."
    )
    window: int = Field(
        8000, ge=50, le=10**6, description="The most rows that the window may grow to."
    )
    refit_weights: Literal["none", "inverse", "post-stratified", "surrogate"] = Field(
        "none", description="Weigh bought rows in refits, to correct their skew."
    )
    pending_timeout: Duration | None = Field(
        None, description="Stop waiting for a label after this much event time, such as 2d."
    )
    max_pending: int | None = Field(
        None, ge=1, description="Buy nothing while this many labels are out."
    )
    predict: bool = Field(
        False,
        description="Give every sample a label. A `horizon` budget is then spent early, "
        "as early labels serve more samples.",
    )
    refund_skips: bool = Field(False, description="Give a skipped request back to the budget.")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.horizon is None and self.per is None:
            raise ValueError(
                "the budget needs a pace: give `horizon` (samples) or `per` (a period)"
            )
        if self.horizon is not None and self.per is not None:
            raise ValueError("give `horizon` or `per`, not both")
        if self.refit_weights == "surrogate" and not self.uses_regressor:
            raise ValueError("surrogate weights need the regressor: change `scorer` or `policy`")
        return self

    @property
    def explores(self) -> bool:
        """Whether every sample has some chance of being bought, as unbiased estimates require."""
        # In this order, so that `status` seldom waits for a policy's libraries.
        return self.explore > 0 or policy_for(self.objective, self.policy).gives_all_a_chance()
