"""What to buy for: one file a policy, named as the user names it."""

from importlib import import_module
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from confacq_stream.policies.base import Policy


class Choice(Protocol):
    @property
    def objective(self) -> str: ...
    @property
    def policy(self) -> str: ...


def policy_for(settings: Choice) -> type["Policy"]:
    """`--policy cip` stands for whatever the objective is. The other policies are baselines."""
    name = settings.objective if settings.policy == "cip" else settings.policy
    policy: type[Policy] = getattr(import_module(f"{__name__}.{name}"), name.title())
    return policy
