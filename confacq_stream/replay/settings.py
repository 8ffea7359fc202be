"""Settings of `replay` and `compare`. Light to import, for the command line's sake."""

from typing import Literal

from pydantic import Field

from confacq_stream._errors import InputError
from confacq_stream._settings import BaseSettings
from confacq_stream.books.settings import Settings

Policy = Literal["cip", "balanced", "margin", "random", "accuracy"]


class LogOptions(BaseSettings):
    time: str | None = Field(None, description="The column of event times, which --per needs.")
    label_delay: int = Field(
        0, ge=0, le=10**15, description="Hold each label back for this many samples."
    )

    def check_clock(self, settings: Settings) -> None:
        for name in ("per", "pending_timeout"):
            if self.time is None and getattr(settings, name) is not None:
                raise InputError(f"`{name}` counts event time, so name its column with `time`")


class ReplayOptions(LogOptions):
    resume: bool = Field(False, description="Carry on with a state that was used before.")
    carry_over: bool = False


class CompareOptions(LogOptions):
    policies: tuple[Policy, ...] = Field(
        ("cip", "balanced", "margin", "random", "accuracy"),
        min_length=1,
        description="A policy to try; repeat the flag for more.",
    )
    seeds: int = Field(3, ge=1, le=1000, description="How many seeds each policy runs with.")
    ordered: bool = Field(
        False,
        description="The log drifts: judge each held-out row at its own place in the log, "
        "not at the end. --time implies it.",
    )
