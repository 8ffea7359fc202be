"""What a change between two runs leaves standing. The record of money spent always does."""

from typing import Literal, NamedTuple, Self

from confacq_stream.books.settings import Settings
from confacq_stream.records.purchase import Bought
from confacq_stream.records.snapshot import Snapshot


class Resume(NamedTuple):
    """A run's past, and what has changed since."""

    snapshot: Snapshot
    purchases: list[Bought]  # and taught rows; under "geometry", with values in the new space
    change: Literal["model", "geometry"] | None = None
    before: Settings | None = None  # the settings that the snapshot was made under, if others


class Stale(NamedTuple):
    """What no longer holds after a restart."""

    geometry: bool = False  # distances are measured differently
    model: bool = False  # the classifier is another
    scores: bool = False  # new scores cannot be ranked among the old
    periods: bool = False
    plan: bool = False  # what is unspent must be spread afresh
    skew_test: bool = False
    upkeep: bool = False  # the next one was scheduled for another pace

    @classmethod
    def of(cls, resume: Resume | None, now: Settings) -> Self:
        if resume is None:
            return cls()
        before = resume.before or now

        def differs(*names: str) -> bool:
            return any(getattr(before, name) != getattr(now, name) for name in names)

        model = resume.change is not None or differs("seed", "refit_weights", "cost")
        scores = model or differs("objective", "policy", "predict", "scorer", "grow_eval", "window")
        return cls(
            geometry=resume.change == "geometry",
            model=model,
            scores=scores,
            periods=differs("per"),
            plan=now.budget > before.budget or differs("horizon", "per", "predict"),
            skew_test=differs("shift_alpha"),
            upkeep=scores or differs("budget", "horizon", "per", "verify_share"),
        )

    def parts(self) -> set[str]:
        spoilt = (
            (self.geometry, {"training", "window", "thinning", "drift", "skew", "survey"}),
            (self.model, {"refits", "assessment"}),
            (self.scores, {"policy"}),
            (self.periods, {"pace"}),
            (self.skew_test, {"skew"}),
        )
        return {name for changed, names in spoilt if changed for name in names}
