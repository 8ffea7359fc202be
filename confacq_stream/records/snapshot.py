"""The engine's state as plain data, under a version of its own.

A stored key is `part.key`. Keys are a format: to add or change one, raise `VERSION` and give
`upgrades.py` a step that makes the new keys from the old.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from confacq_stream._arrays import Arrays
from confacq_stream._errors import InputError
from confacq_stream.records.upgrades import UPGRADES

VERSION = 3

Stored = dict[str, Any]  # each value is a numeric array, or fit for JSON


@dataclass(frozen=True, slots=True)
class Snapshot:
    """With the settings, the given rows and the purchases, all it takes to resume an engine."""

    facts: dict[str, Any]  # fit for JSON
    arrays: Arrays


class Part:
    """Something that owns state, and alone writes it."""

    STORED: ClassVar[Mapping[str, str]] = {}  # each stored key, and the attribute that holds it

    def state(self) -> Stored:
        return {key: getattr(self, attribute) for key, attribute in self.STORED.items()}

    def restore(self, stored: Stored) -> None:
        for key, attribute in self.STORED.items():
            setattr(self, attribute, stored[key])

    def take_over(self, stored: Stored) -> None:
        """A change has made the stored state stale. Keep what still holds: by default, nothing."""


def pack(parts: Mapping[str, Part]) -> Snapshot:
    """Arrays are not copied, so store them before the engine moves on."""
    snapshot = Snapshot({"version": VERSION}, {})
    for name, part in parts.items():
        for key, value in part.state().items():
            if isinstance(value, np.ndarray):
                snapshot.arrays[f"{name}.{key}"] = value
            else:
                snapshot.facts[f"{name}.{key}"] = copy(value)
    return snapshot


def unpack(snapshot: Snapshot) -> dict[str, Stored]:
    """Each part's state, in the present version."""
    stored = snapshot.facts | snapshot.arrays
    version = stored.pop("version", 1)
    if version > VERSION:
        raise InputError(f"the state is from a newer confacq (snapshot {version}); upgrade")
    for upgrade in UPGRADES[version - 1 :]:
        stored = upgrade(stored)
    parts: dict[str, Stored] = {}
    for path, value in stored.items():
        name, _, key = path.partition(".")
        parts.setdefault(name, {})[key] = copy(value)
    return parts
