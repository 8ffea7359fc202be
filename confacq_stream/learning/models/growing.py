"""Grows one of scikit-learn's extra trees through its private builder, which skips the checks.

The forest is refitted every few labels, so this pays. On one core, 50 trees take 14 ms against
55 ms by the public class on 100 rows, 44 against 94 on 500, and 225 against 289 on 3,000.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeClassifier

from confacq_stream._arrays import Indices, Points


@cache
def grower() -> Callable[[Points, Indices, Any], Any]:
    """The private builder if it still grows the same tree as the public class, or else that."""
    points, codes = np.random.default_rng(0).random((40, 5), np.float32), np.arange(40) % 3
    with suppress(ImportError, TypeError, ValueError):
        ours, theirs = (grow(points, codes, np.random.RandomState(0)) for grow in (_built, _fitted))
        if all(
            np.array_equal(getattr(ours, k), getattr(theirs, k)) for k in ("threshold", "value")
        ):
            return _built
    return _fitted


def _fitted(points: Points, codes: Indices, draws: Any) -> Any:
    return ExtraTreeClassifier(random_state=draws).fit(points, codes, check_input=False).tree_


def _built(points: Points, codes: Indices, draws: Any) -> Any:
    from sklearn.tree._criterion import Gini
    from sklearn.tree._splitter import RandomSplitter
    from sklearn.tree._tree import DepthFirstTreeBuilder, Tree

    width, classes = points.shape[1], np.array([codes.max() + 1], np.intp)
    splitter = RandomSplitter(Gini(1, classes), math.isqrt(width), 1, 0.0, draws, None)
    tree, unlimited = Tree(width, classes, 1), np.iinfo(np.int32).max
    builder = DepthFirstTreeBuilder(splitter, 2, 1, 0.0, unlimited, 0.0)
    builder.build(tree, points, codes.astype(np.float64)[:, None], None, None)
    return tree
