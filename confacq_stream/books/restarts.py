"""What a change between two runs leaves standing. The record of money spent always does."""

from typing import NamedTuple, Self

from confacq_stream.books.settings import Settings
from confacq_stream.records.purchase import Resume


class Restart(NamedTuple):
    geometry: bool  # distances are others
    model: bool  # M is another
    scores: bool  # new scores cannot be ranked among the old
    periods: bool
    plan: bool  # what is unspent is spread afresh
    skew_test: bool
    anything: bool

    @classmethod
    def of(cls, resume: Resume, now: Settings) -> Self:
        before = resume.before or now

        def differs(*names: str) -> bool:
            return any(getattr(before, name) != getattr(now, name) for name in names)

        model = resume.change is not None or differs("seed", "refit_weights")
        scores = model or differs("objective", "policy", "scorer", "grow_eval", "window")
        return cls(
            geometry=resume.change == "geometry",
            model=model,
            scores=scores,
            periods=differs("per"),
            plan=now.budget > before.budget or differs("horizon"),
            skew_test=differs("shift_test", "shift_alpha"),
            anything=scores or differs("budget", "horizon", "per", "verify_share"),
        )

    def stale_parts(self) -> set[str]:
        spoilt = (
            (self.geometry, {"training", "window", "thinning", "drift", "skew"}),
            (self.model, {"refits", "assessment"}),
            (self.scores, {"policy"}),
            (self.periods, {"pace"}),
            (self.skew_test, {"skew"}),
        )
        return {name for changed, names in spoilt if changed for name in names}
