"""Turn what a caller gave into arrays, or say what is wrong with it."""

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream._arrays import Floats
from confacq_stream._errors import InputError


def numbers(given: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers only") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} must not hold missing or infinite values")
    return array


def amounts(given: ArrayLike, name: str) -> Floats:
    """A list of numbers, none of them negative."""
    array = numbers(given, name)
    if array.ndim != 1:
        raise InputError(f"{name} must be a flat list of numbers")
    if (array < 0).any():
        raise InputError(f"{name} must not be negative, but one is {array.min():g}")
    return array


def rows(given: ArrayLike, name: str) -> Floats:
    """A table of at least two rows. A flat list is one column."""
    array = numbers(given, name)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must be a table of rows and columns")
    if len(array) < 2:
        raise InputError(f"{name} needs at least 2 rows, but has {len(array)}")
    return array


def same_length(**lengths: int) -> None:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{length:,} {name}" for name, length in lengths.items())
        raise InputError(f"the lengths must agree, but there are {found}")
