"""A fitted stack as named arrays, and back from arrays that may be damaged.

Compiled code does not check its indices, so everything that it trusts is checked here.
"""

from typing import Any

import numpy as np

from confacq_stream._arrays import Arrays
from confacq_stream.learning.auto.members import MEMBERS
from confacq_stream.learning.auto.stack import Stack

_GROUPS = ("views", "members")


def packed(plain: dict[str, Any]) -> Arrays:
    """The arrays of `Stack.to_plain`, without its nesting."""
    return {"weights": plain["weights"], "offsets": plain["offsets"]} | {
        f"{group}/{name}/{key}": array
        for group in _GROUPS
        for name, arrays in plain[group].items()
        for key, array in arrays.items()
    }


def unpacked(arrays: Arrays, width: int, classes: int) -> Stack:
    """Arrays that are not a stack's raise `ValueError`, `KeyError` or `TypeError`."""
    plain: dict[str, Any] = {group: {} for group in _GROUPS}
    for path, array in arrays.items():
        if path.startswith(_GROUPS):
            group, name, key = path.split("/")
            plain[group].setdefault(name, {})[key] = array
    widths = {name: _view(width, **view) for name, view in plain["views"].items()}
    for name, own in plain["members"].items():
        _CHECKS[name](widths[MEMBERS[name].view], classes, **own)
    numbers(arrays["weights"], max(1, len(plain["members"])))
    numbers(arrays["offsets"], classes)
    _require(plain["members"], "it has no member")
    return Stack.from_plain(plain | {name: arrays[name] for name in ("weights", "offsets")})


def numbers(array: Any, *shape: int) -> None:
    _require(array.dtype in (np.float32, np.float64), "an array is not of floats")
    _require(array.shape == shape, "its arrays do not fit each other")
    _require(np.isfinite(array).all(), "it holds a number that is not finite")


def indices(array: Any, stop: Any, *shape: int) -> None:
    _require(array.dtype in (np.int32, np.int64), "an array is not of whole numbers")
    _require(array.shape == shape, "its arrays do not fit each other")
    _require(((array >= 0) & (array < stop)).all(), "an index is out of range")


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _view(width: int, columns: Any, centre: Any, size: Any, axes: Any) -> int:
    """Gives the width of what the view makes."""
    indices(columns, width, max(1, len(columns)))
    if not len(size):
        return len(columns)
    numbers(centre, len(columns))
    numbers(size, len(columns))
    _require((size > 0).all(), "a column has no size")
    if len(axes):
        numbers(axes, len(axes), len(columns))
    return len(axes) or len(columns)


def _ridge(seen: int, classes: int, centres: Any, width: Any, coefficients: Any, base: Any) -> None:
    numbers(centres, max(1, len(centres)), seen)
    numbers(coefficients, len(centres), classes)
    numbers(base, classes)
    numbers(width)
    _require(width > 0, "a kernel has no width")


def _spreading(seen: int, classes: int, nodes: Any, shares: Any) -> None:
    numbers(nodes, max(1, len(nodes)), seen)
    numbers(shares, len(nodes), classes)


def _gaussians(seen: int, classes: int, whiteners: Any, centres: Any, offsets: Any) -> None:
    numbers(whiteners, classes, seen, seen)
    numbers(centres, classes, seen)
    numbers(offsets, classes)


def _forest(
    seen: int, count: int, trees: Any, splits: Any, labels: Any, shares: Any, classes: Any
) -> None:
    _require(splits.dtype == labels.dtype == np.int32 and classes == count, "bad trees")
    _require(trees.shape[1:] == (3,) and splits.shape[1:] == (4,), "bad trees")
    indices(trees[:, :2], 2**31, max(1, len(trees)), 2)
    inner, votes, roots = trees.T
    indices(splits[:, 0], seen, inner.sum())
    indices(np.where(labels < 0, ~labels, labels), count, votes.sum())
    numbers(shares, len(labels))
    _require(votes.all() and (labels[votes.cumsum() - 1] >= 0).all(), "a leaf has no end")
    # A link leads to a leaf, or to a later split of its tree, so no row goes round for ever.
    tree = np.arange(len(trees)).repeat(inner)
    place = np.arange(len(splits)) - (inner.cumsum() - inner)[tree]
    for links, own, before in (roots, slice(None), -1), (splits[:, 2:].T, tree, place):
        sound = np.where(links < 0, ~links < votes[own], (before < links) & (links < inner[own]))
        _require(sound.all(), "a tree's links lead nowhere")


_CHECKS: dict[str, Any] = {
    "extra_trees": _forest,
    "kernel_ridge": _ridge,
    "metric_ridge": _ridge,
    "label_spreading": _spreading,
    "gaussians": _gaussians,
}
