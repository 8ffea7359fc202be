"""Array types and helpers shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Features as given, one column each: text as its category's code, missing as NaN.
Values: TypeAlias = NDArray[np.floating[Any]]
# Features encoded, centred and scaled. Distances are measured between points.
Points: TypeAlias = NDArray[np.float32]
# Classes, by their place in the classifier's list.
Codes: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
# State as plain data: named numeric arrays, never objects.
Arrays: TypeAlias = dict[str, NDArray[Any]]


def filled(count: int, value: float, dtype: type[np.generic]) -> NDArray[Any]:
    """`np.full` at a third of its cost, which tells when samples come one at a time."""
    array = np.empty(count, dtype)
    array.fill(value)
    return array


def with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array if it has this many rows, or else a copy that is padded with zeros.

    The copy is half as long again as was asked, so that appending row by row seldom copies.
    """
    if len(array) >= rows:
        return array
    longer = np.zeros((rows + rows // 2, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
