"""What a person or a labelling tool wrote for a label, when it is not just the name of a class."""

import ast
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from confacq_stream._text import shown
from confacq_stream.features.spellings import plain_spelling

# Words such as other, none and unknown are often classes, so they are not here.
_NO_ANSWER = re.compile(
    r"skip(ped)?|tbd|todo|idk|unsure|not sure|(i )?don['’]?t know|[-–—_.?!/ ]+|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_TOOLS_JOINER = re.compile(r"[#|;\n]")  # doccano writes billing#refund
_ANY_JOINER = re.compile(r"[#|;\n,/+&]| (?:and|or) ")
_LONGEST_LIST = 10_000  # characters


def unwrapped(cell: str) -> str:
    """The one class in a list, as JSON or Python writes it, or in Label Studio's choices."""
    held: Any = cell
    if cell.startswith(("[", "{")) and len(cell) < _LONGEST_LIST:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            held = ast.literal_eval(cell)
    held = held.get("choices") if isinstance(held, dict) else held
    if not isinstance(held, list) or len(held) > 1:
        return cell
    return str(held[0]) if held else ""


class LabelCheck:
    """Keeps remarks and several labels in one cell from becoming classes."""

    def __init__(self, classes: Collection[str], written: Collection[str]) -> None:
        """`written` are all the labels of the table, which at a cold start are the only guide."""
        self._classes = set(map(plain_spelling, classes))
        self._names = self._classes | set(map(plain_spelling, written))

    def fault(self, label: str) -> str | None:
        word = plain_spelling(label)
        if word in self._classes or (word == "-" and "+" in self._names):
            return None
        is_doubt = word.endswith("?") and word.rstrip("? ") in self._names
        if is_doubt or _NO_ANSWER.fullmatch(word):
            return (
                f"{shown(label)} is not a known class, and reads as no answer. To give the row up, "
                "write /skip; if it is a class, name it with the others when you select"
            )
        parts = [part for part in map(plain_spelling, _ANY_JOINER.split(label)) if part]
        known = [part in self._names for part in parts]
        is_list = label.startswith("[") and label.endswith("]") and re.search("['\"],", label)
        is_joined = any(known) if _TOOLS_JOINER.search(label) else all(known)
        if is_list or (len(parts) > 1 and is_joined):
            return f"{shown(label)} names several classes, and a row takes one label"
        return None
