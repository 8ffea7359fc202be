"""What a label is, and when two of them are the same class. Labels and ids compare as text."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed, shown
from confacq_stream.features.spellings import plain_spelling

_SLIPS = 2  # wrong letters in a typing mistake; with more, long names of other classes match
MAX_NEW_CLASSES = 250
WITHDRAW = "/withdraw"  # as a label, it takes back its annotator's vote
_TRUTH = {"true": 1, "yes": 1, 1: 1, "false": 0, "no": 0, 0: 0}
_DECIMAL = re.compile(r"[-+]?\d{1,40}(\.\d{0,40})?")


class RefusedLabel(InputError):
    """A label that cannot be taken. Its request stays pending."""


def as_text(value: object) -> str:
    """The text of a label or id: `3`, `3.0` and `"3"` agree, and `"007"` stays as written."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def is_missing(label: object) -> bool:
    """None, NaN, pandas' NA or empty text."""
    label = _unwrapped(label)
    if isinstance(label, str):
        return not label
    return label is None or str(label) in ("nan", "<NA>", "NaT")


def single(label: Any) -> Any:
    """The one plain value in a label, which may be a row of an (n, 1) array."""
    value = held = _unwrapped(label)
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            held = json.loads(value)
    if isinstance(held, list | tuple | set | frozenset | Mapping):
        raise RefusedLabel(
            f"the label {shown(value)} is a list or an object, not the name of one class; "
            "a row takes one label, so multi-label data needs a run for each label"
        )
    return value


def _unwrapped(label: Any) -> Any:
    label = label.tolist() if hasattr(label, "tolist") else label
    return _unwrapped(label[0]) if isinstance(label, list | tuple) and len(label) == 1 else label


def checked_labels(given: Any, rows: int) -> list[Any]:
    """The training labels as a list of plain values, one for each row."""
    shape: Any = getattr(given, "shape", ())
    if len(shape) == 2 and shape[0] == rows and shape[1] > 1:
        raise InputError(
            f"the labels have {shape[1]:,} columns, but a row takes one label: "
            "give each row's class, or make a run for each column of multi-label data"
        )
    cells = given.to_numpy() if hasattr(given, "to_numpy") else given
    labels = cells.ravel().tolist() if isinstance(cells, np.ndarray) else list(cells)
    if len(labels) != rows:
        raise InputError(f"there are {len(labels)} labels for {rows} training rows")
    for row, label in enumerate(labels):
        if is_missing(label):
            raise InputError(f"training row {row} has no label")
    return [single(label) for label in labels]


def is_marked(label: Any, marks: Collection[str]) -> bool:
    """Whether a label is one of the user's own marks for a gap."""
    return bool(marks) and _spelling(as_text(_unwrapped(label))) in map(_spelling, marks)


class Classes:
    """The known classes. The list only grows, so a code keeps its meaning.

    A label is the class of that very name, or else the only class that it is another spelling
    of: by `plain_spelling`, as a number, or as true or false. Otherwise it is new.
    The `known` labels have had their spellings merged already, so those that still look alike
    stay apart. Only True and true are always one class.
    """

    def __init__(self, known: Iterable[Any] = (), allowed: Iterable[Any] = ()) -> None:
        self.allowed = list(dict.fromkeys(map(as_text, allowed)))
        self._originals: dict[str, Any] = {}
        self.restore(self.allowed)
        for text, label in sorted({as_text(label): label for label in known}.items()):
            if self.allowed:
                self.resolve(label)
            elif text.lower() not in ("true", "false"):
                self.add(text)
            self.code(label)
        self.count_as_given()

    def count_as_given(self) -> None:
        """The limit on new classes counts from here."""
        self._limit = len(self.names) + MAX_NEW_CLASSES

    def restore(self, names: Sequence[str]) -> None:
        """Start again from these names, in this order."""
        self.names: list[str] = []
        self._codes: dict[str, int] = {}
        self._spellings: dict[object, list[str]] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        """A class of exactly this name."""
        if name not in self._codes:
            self._codes[name] = len(self.names)
            self.names.append(name)
            self._spellings.setdefault(_spelling(name), []).append(name)

    def match(self, label: Any) -> str | None:
        """The known class that a label is."""
        text = as_text(_unwrapped(label))
        if text in self._codes:
            return text
        spelling = _spelling(text)
        found = self._spellings.get(spelling, [])
        if len(found) > 1:
            found = [name for name in found if folded(name) == folded(text)]
        if not found and spelling in _TRUTH and self._are_true_and_false():
            found = [name for name in self.names if _TRUTH.get(_spelling(name)) == _TRUTH[spelling]]
        return found[0] if len(found) == 1 else None

    def _are_true_and_false(self) -> bool:
        """1 is true beside yes, no and unsure, but not beside 0 and 2, nor beside no and mild."""
        others = self._spellings.keys() - _TRUTH.keys()
        has_both = len({_TRUTH[word] for word in self._spellings.keys() - others}) == 2
        return not others or (has_both and all(isinstance(word, str) for word in others))

    def resolve(self, label: Any) -> str:
        """The name of a label's class, known or new, or a refusal. Nothing changes."""
        label = single(label)
        if is_missing(label) or not as_text(label).strip():
            raise RefusedLabel("the label is empty")
        if label == WITHDRAW:
            raise RefusedLabel(f"{WITHDRAW} takes back an answer to a request, and is no class")
        name = self.match(label)
        if self.allowed and name not in self.allowed:
            hint = _hint(label, self.allowed) or f"they are {listed(self.allowed)}"
            raise RefusedLabel(f"the label {shown(label)} is not one of `classes`; {hint}")
        if name is None and len(self.names) >= self._limit:
            hint = _hint(label, self.names) or "to have more, name them all with `classes`"
            raise RefusedLabel(
                f"the label {shown(label)} would pass the limit of {MAX_NEW_CLASSES} classes "
                f"that the training rows lack; {hint}"
            )
        return as_text(label) if name is None else name

    def code(self, label: Any) -> int:
        """The place of a label's class, which is added if it is new."""
        label = _unwrapped(label)
        text, name = as_text(label), self.match(label)
        name = text if name is None else name
        self.add(name)
        if name == text:
            self._originals.setdefault(name, label)
        return self._codes[name]

    def original(self, name: str) -> Any:
        """The label as it was first given: `3` rather than `"3"`."""
        return self._originals.get(name, name)

    def near_miss(self, label: Any) -> str | None:
        """The known class that a new label may be a typing mistake for."""
        return _closest(label, self.names, _SLIPS) if self.match(label) is None else None


def _spelling(text: str) -> Any:
    word = plain_spelling(text)
    return Decimal(word) if _DECIMAL.fullmatch(word) else word


def _hint(label: Any, names: Sequence[str]) -> str:
    close = _closest(label, names)
    return "" if close is None else f"did you mean {shown(close)}?"


def _closest(label: Any, names: Sequence[str], slips: float = math.inf) -> str | None:
    word = folded(as_text(_unwrapped(label)))[:200]
    # Numbered classes, such as zone_1 and zone_2, are meant to be alike.
    stem = re.sub(r"[-\d.]+", "", word)
    by_word = {folded(name): name for name in names}
    others = [other for other in by_word if other == word or re.sub(r"[-\d.]+", "", other) != stem]
    cutoff = 0.66 if len(word) <= 4 else max(0.8, 1 - slips / len(word))
    close = get_close_matches(word, others, n=1, cutoff=cutoff)
    return by_word[close[0]] if close else None
