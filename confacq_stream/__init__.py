"""Decide which labels to buy from a stream, under a hard budget.

The names here and in `confacq_stream.bias` are public. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Acquirer",
    "Client",
    "InputError",
    "Prediction",
    "Purchase",
    "Selection",
    "Selector",
    "read_records",
]

if TYPE_CHECKING:
    from confacq_stream._errors import InputError
    from confacq_stream.api.acquirer import Acquirer, Purchase
    from confacq_stream.api.selector import Selector
    from confacq_stream.formats.tables.reading import read_records
    from confacq_stream.kafka.client import Client
    from confacq_stream.pool.selection import Selection
    from confacq_stream.records.predictions import Prediction
else:
    # Loaded on first use, so that `confacq --help` does not wait for scikit-learn.
    _HOMES = {
        "Acquirer": "api.acquirer",
        "Client": "kafka.client",
        "InputError": "_errors",
        "Prediction": "records.predictions",
        "Purchase": "api.acquirer",
        "Selection": "pool.selection",
        "Selector": "api.selector",
        "read_records": "formats.tables.reading",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
