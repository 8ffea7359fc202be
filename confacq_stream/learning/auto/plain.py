"""A fitted stack rebuilt from the parts of scikit-learn, SciPy and NumPy, to be served without us.

Each member becomes a chain of steps that ends in its scores. The softmax of their weighted sum is
a logistic regression whose coefficients are known.
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.sparse import eye_array, kron
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, normalize
from sklearn.utils.extmath import safe_sparse_dot

from confacq_stream._arrays import Indices, Points
from confacq_stream.learning.auto import gaussians, spreading, trees, views
from confacq_stream.learning.auto.exported import AutoClassifier
from confacq_stream.learning.auto.members import MEMBERS

Steps = list[Callable[[Any], Any]]


def plain_stack(model: AutoClassifier) -> Any:
    stack, count, chains = model.stack_, len(model.classes_), []
    for name, arrays in stack["members"].items():
        view = _view(**stack["views"][MEMBERS[name].view])
        chains.append(_chain(view + _STEPS[name](**arrays)))
    weights, offsets = np.kron(stack["weights"], np.eye(count)), stack["offsets"]
    if count == 2:  # scikit-learn then keeps only the second class's lead
        weights, offsets = np.diff(weights, axis=0), np.diff(offsets)
    last = LogisticRegression()
    last.classes_, last.coef_, last.intercept_ = model.classes_, weights, offsets
    return make_pipeline(make_union(*chains), last)


def _chain(steps: Steps) -> Any:
    return make_pipeline(*map(FunctionTransformer, steps))


def _times(matrix: Any) -> Callable[[Any], Any]:
    return partial(safe_sparse_dot, b=matrix, dense_output=True)


def _view(columns: Indices, centre: Points, size: Points, axes: Points) -> Steps:
    steps: Steps = [partial(np.take, indices=columns, axis=1)]
    if len(size):
        steps += [partial(np.add, -centre), partial(np.multiply, 1 / size)]
        steps += [partial(np.clip, a_min=-views.FARTHEST, a_max=views.FARTHEST)]
    return [*steps, _times(axes.T)] if len(axes) else steps


def _ridge(centres: Points, width: Points, coefficients: Points, base: Points) -> Steps:
    distances = partial(cdist, XB=centres, metric="sqeuclidean")
    kernel = [distances, partial(np.add, width), partial(np.divide, width)]
    return [*kernel, _times(coefficients), partial(np.add, base)]


def _spreading(nodes: Points, shares: Points) -> Steps:
    """A sparse matrix has no exp, so an edge's strength is put together as 1 + expm1."""
    near = KNeighborsTransformer(mode="connectivity", n_neighbors=1).fit(nodes).kneighbors_graph
    near = partial(near, n_neighbors=min(spreading.NEIGHBOURS, len(nodes)))
    distances = [partial(near, mode="distance"), partial(normalize, norm="max")]
    falls = [
        methodcaller("power", 2),
        methodcaller("multiply", -spreading.FALL),
        methodcaller("expm1"),
    ]
    edges = make_union(_chain([near]), _chain([*distances, *falls]))
    averages: Steps = [_times(np.vstack([shares, shares])), partial(normalize, norm="l1")]
    return [edges.transform, *averages, partial(np.add, spreading.FLOOR), np.log]


def _gaussians(whiteners: Points, centres: Points, offsets: Points) -> Steps:
    classes, width = centres.shape
    whitened: Steps = [_times(whiteners.reshape(-1, width).T), partial(np.add, -centres.ravel())]
    sums = kron(eye_array(classes), np.full((width, 1), -0.5), "csr")
    logs: Steps = [np.square, _times(sums), partial(np.add, offsets)]
    shares = [partial(np.multiply, 1 / gaussians.TEMPERATURE), partial(softmax, axis=1)]
    return [*whitened, *logs, *shares, partial(np.add, spreading.FLOOR), np.log]


def _forest(**arrays: Any) -> Steps:
    """A forest of the right shape is grown on nothing, and then given our trees' nodes."""
    classes, ours = int(arrays["classes"]), trees.Forest(**arrays).trees
    width = int(arrays["splits"][:, 0].max(initial=0)) + 1
    forest = ExtraTreesClassifier(len(ours))
    forest.fit(np.zeros((2 * classes + 1, width)), np.arange(2 * classes + 1) % classes)
    for theirs, (splits, _, labels, shares) in zip(forest.estimators_, ours, strict=True):
        # Splits keep their places, with the root first, and the leaves follow them.
        leaves = len(splits) + np.cumsum(labels >= 0) - (labels >= 0)
        (kind, shape, state), count = theirs.tree_.__reduce__(), int(leaves[-1]) + 1
        nodes, values = np.zeros(count, state["nodes"].dtype), np.zeros((count, 1, classes))
        values[leaves, 0, np.where(labels < 0, ~labels, labels)] = shares
        nodes["left_child"] = nodes["right_child"] = -1
        inner = nodes[: len(splits)]
        inner["feature"], inner["threshold"] = splits[:, 0], splits.view(np.float32)[:, 1]
        links = np.where(splits[:, 2:] < 0, leaves[np.maximum(~splits[:, 2:], 0)], splits[:, 2:])
        inner["left_child"], inner["right_child"] = links.T
        theirs.tree_ = kind(*shape)  # built as unpickling would build it
        theirs.tree_.__setstate__(state | {"node_count": count, "nodes": nodes, "values": values})
    used = partial(np.take, indices=np.arange(width), axis=1)
    return [used, forest.predict_proba, partial(np.add, trees.FLOOR), np.log]


_STEPS: dict[str, Callable[..., Steps]] = {
    "extra_trees": _forest,
    "kernel_ridge": _ridge,
    "metric_ridge": _ridge,
    "label_spreading": _spreading,
    "gaussians": _gaussians,
}
