"""Labels and ids compare as text."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from confacq_stream._errors import InputError


def as_text(value: object) -> str:
    """The text of a label or id: `3`, `3.0` and `"3"` agree, and `"007"` stays as written."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def is_missing(label: object) -> bool:
    """None, NaN, pandas' NA or empty text."""
    if isinstance(label, str):
        return not label
    return label is None or str(label) in ("nan", "<NA>", "NaT")


def checked_labels(given: Any, rows: int) -> list[Any]:
    """The training labels as a list of plain values, one for each row."""
    cells = given.to_numpy() if hasattr(given, "to_numpy") else given
    labels = cells.ravel().tolist() if isinstance(cells, np.ndarray) else list(cells)
    if len(labels) != rows:
        raise InputError(f"there are {len(labels)} labels for {rows} training rows")
    for row, label in enumerate(labels):
        if is_missing(label):
            raise InputError(f"training row {row} has no label")
    return labels
