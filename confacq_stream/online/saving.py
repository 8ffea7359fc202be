"""Snapshots. The names that parts list in `SAVED` are stored in ledgers, so they never change."""

import copy
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from confacq_stream._arrays import Arrays
from confacq_stream.online.records import Snapshot


class Part(Protocol):
    @property
    def SAVED(self) -> tuple[str, ...]:
        """Attributes that hold an array or something fit for JSON."""


def save(parts: Mapping[str, Part], groups: Mapping[str, Arrays]) -> Snapshot:
    snapshot = Snapshot({}, {})
    for prefix, part in parts.items():
        for name in part.SAVED:
            value = getattr(part, name)
            if isinstance(value, np.ndarray):
                snapshot.arrays[f"{prefix}.{name}"] = value
            else:
                snapshot.facts[f"{prefix}.{name}"] = copy.copy(value)
    for prefix, arrays in groups.items():
        snapshot.arrays.update({f"{prefix}.{name}": array for name, array in arrays.items()})
    return snapshot


def restore(parts: Mapping[str, Part], snapshot: Snapshot) -> None:
    stored = snapshot.facts | snapshot.arrays
    for prefix, part in parts.items():
        for name in part.SAVED:
            setattr(part, name, copy.copy(stored[f"{prefix}.{name}"]))


def group(snapshot: Snapshot, prefix: str) -> Arrays:
    return {
        name.removeprefix(f"{prefix}."): array.copy()
        for name, array in snapshot.arrays.items()
        if name.startswith(f"{prefix}.")
    }
