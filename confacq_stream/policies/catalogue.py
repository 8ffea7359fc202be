"""Finds a policy by its name, loading only that one."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from confacq_stream.policies.base import Policy


def policy_for(
    objective: str, baseline: str | None = None, predict: bool = False
) -> type["Policy"]:
    name = baseline or ("routing" if predict and objective == "accuracy" else objective)
    policy: type[Policy] = getattr(import_module(f"{__package__}.{name}"), name.title())
    return policy
