"""How long work tells its caller how far it has come."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Protocol


class Progress(Protocol):
    def __call__(self, done: float, total: float | None = None, doing: str | None = None) -> None:
        """`done` out of `total`, of the step named `doing`. What is left out stays as it was."""


def no_progress(done: float, total: float | None = None, doing: str | None = None) -> None:
    """For callers that show none."""


# For work too deep to be handed a `Progress`. The command line sets how a step of a name and a
# total is shown.
Step = Callable[[str, float], AbstractContextManager[Progress]]
shown_step: ContextVar[Step] = ContextVar("step", default=lambda *_: nullcontext(no_progress))
