"""From the labels that training rows came with to the classes that they mean."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._text import keyword, shown
from confacq_stream.features.labels import Classes, as_text
from confacq_stream.features.spellings import described, respellings


def settled_labels(
    labels: Sequence[Any], named: Collection[str], insist: str
) -> tuple[list[Any], list[str]]:
    """The labels with one spelling for each class, and notes on them.

    `named` are known to be classes, so they stay as they are. `insist` is the setting by which the
    user can say that labels are meant as written.
    """
    counts = Counter(map(as_text, labels))
    if "-1" not in named:
        _ask_about_minus_one(counts, insist)
    words = Counter(label for label in labels if isinstance(label, str))
    respelled, notes = respellings(words, set(named)), []
    if respelled:
        labels = [respelled.get(label, label) for label in labels]
        notes.append(
            f"training labels taken as spellings of one class: {described(respelled)}; "
            f"{insist} keeps them apart"
        )
    if len(classes := Classes(set(labels)).names) == 1:
        notes.append(f"every training row has the label {shown(classes[0])}, so there is one class")
    return list(labels), notes


def _ask_about_minus_one(counts: Counter[str], insist: str) -> None:
    """scikit-learn marks unlabelled rows with -1, but -1, 0 and 1 may also be three moods."""
    others = [count for label, count in counts.items() if label != "-1"]
    if len(others) < 2 or not all(re.fullmatch(r"-1|\d+", label) for label in counts):
        return
    if counts["-1"] > (sum(others) if len(others) == 2 else max(others)):
        raise InputError(
            f"{counts['-1']:,} of {counts.total():,} labels are -1, which is scikit-learn's mark "
            f"for no label. If it means that, add {keyword('missing', ['-1'])}; "
            f"if it is a class, add {insist}"
        )
