"""Measure and correct the skew of what was bought."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the engine imports only the monitor and the weights.
_HOMES = {
    "ShiftMonitor": "monitor",
    "coreset": "coresets",
    "effective_sample_size": "weights",
    "inverse_probability_weights": "weights",
    "post_stratified_weights": "weights",
    "sed": "weights",
    "shift_test": "mmd",
    "standard_errors": "weights",
    "stream_estimates": "estimates",
    "surrogate_weights": "weights",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
