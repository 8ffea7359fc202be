"""A small weighted subset whose logistic loss is close to that of all the rows."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from confacq_stream._arrays import Floats, Indices, Points
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress
from confacq_stream.bias._checks import rows, same_length
from confacq_stream.bias.settings import CoresetSettings
from confacq_stream.bias.weights import inverse_probability_weights
from confacq_stream.features.labels import as_text

MOST_CLASSES = 1000
PROBES = 200  # parameter vectors that choose the subset; ε is measured on others
CELLS = 2_000_000  # numbers held at a time


@dataclass(frozen=True, slots=True)
class Coreset:
    rows: Indices  # rising, none twice
    weights: Floats
    epsilon: float  # the worst relative error in loss that was found; not a proven bound
    radius: float  # of the ball of parameters, in their own units


def coreset(
    X: ArrayLike,
    y: Iterable[Any],
    size: int,
    probabilities: ArrayLike | None = None,
    *,
    progress: Progress | None = None,
    **settings: Any,
) -> Coreset:
    """Choose `size` rows and weights that stand for all the rows, each weighted 1 / probability.

    `settings` are `method`, `radius`, `vectors`, `tries` and `seed`, as in `confacq coreset`.
    `progress` is called with the share of the work done.
    """
    chosen = CoresetSettings.checked(size=size, **settings)
    x, labels = rows(X, "X"), [as_text(label) for label in y]
    chances = np.ones(len(x)) if probabilities is None else probabilities
    weights = inverse_probability_weights(chances)
    same_length(rows=len(x), labels=len(labels), probabilities=len(weights))
    size = chosen.size
    if size >= len(x):
        raise InputError(f"`size` must be less than the {len(x):,} labelled rows, not {size:,}")
    ball = _Ball(x, labels, weights, chosen.radius)
    # Separate generators, so that every method is measured on the same vectors.
    choosing, measuring = np.random.default_rng(chosen.seed).spawn(2)

    if chosen.method == "naive":
        orders = (choosing.permutation(len(x)) for _ in range(chosen.tries))
        tries = sparse.vstack([_draw(weights, weights, order, size, choosing) for order in orders])
        subset = tries[[_worst_errors(tries, ball.relative_losses(PROBES, choosing)).argmin()]]
    elif chosen.method == "uniform":
        subset = _draw(np.ones(len(x)), weights, choosing.permutation(len(x)), size, choosing)
    else:
        profiles = np.hstack([b.astype(np.float32) for b in ball.relative_losses(PROBES, choosing)])
        # With all parameters 0 every row has the same loss, so no sensitivity is less than 1.
        sensitivities = np.maximum(profiles.max(axis=1), 1)
        order = _alike_together(profiles / sensitivities[:, None], ball.codes)
        subset = _draw(sensitivities * weights, weights, order, size, choosing)

    (epsilon,) = _worst_errors(subset, ball.relative_losses(chosen.vectors, measuring, progress))
    kept = subset.indices.astype(np.int64)
    return Coreset(kept, subset.data * weights.sum(), float(epsilon), ball.radius)


class _Ball:
    """Parameters of a softmax regression, within a radius of the best fit to the weighted rows."""

    def __init__(self, x: Floats, labels: list[str], weights: Floats, reach: float) -> None:
        classes, self.codes = np.unique(labels, return_inverse=True)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(
                f"logistic loss needs from 2 to {MOST_CLASSES:,} classes, "
                f"but the labels have {len(classes):,}"
            )
        if not np.ptp(x, axis=0).any():
            raise InputError("every row has the same features, so there is nothing to choose by")
        with warnings.catch_warnings():
            # A rough fit will do, as it only places the ball.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit = LogisticRegression().fit(x, self.codes, sample_weight=weights / weights.mean())
        centre = np.column_stack([fit.coef_, fit.intercept_])
        self.centre = np.vstack([-centre, centre]) / 2 if len(classes) == 2 else centre
        self.radius = reach * max(float(np.linalg.norm(self.centre)), 1.0)
        self.x = np.column_stack([x, np.ones(len(x))])
        self.shares = weights / weights.sum()

    def relative_losses(
        self, count: int, random: np.random.Generator, progress: Progress | None = None
    ) -> Iterator[Floats]:
        """Blocks of (row, vector): each row's loss over the weighted mean, at `count` vectors.

        Directions are random. Distances are even steps from the centre to the rim, since a
        uniform draw from a ball of many dimensions is always at the rim.
        """
        distances = np.linspace(0, self.radius, count)
        step = max(CELLS // (max(self.x.shape) * len(self.centre)), 1)
        for start in range(0, count, step):
            lengths = distances[start : start + step, None, None]
            moves = random.standard_normal((len(lengths), *self.centre.shape))
            moves *= lengths / np.linalg.norm(moves, axis=(1, 2), keepdims=True)
            losses = self._losses(self.centre + moves)
            yield losses / (self.shares @ losses)
            if progress:
                progress((start + len(lengths)) / count)

    def _losses(self, vectors: Floats) -> Floats:
        logits = (vectors.reshape(-1, self.x.shape[1]) @ self.x.T).reshape(*vectors.shape[:2], -1)
        logits -= logits.max(axis=1, keepdims=True)
        right = logits[:, self.codes, np.arange(len(self.x))]
        losses = np.log(np.exp(logits, out=logits).sum(axis=1)) - right
        # A loss is never 0, though rounding may say so.
        return np.asarray(np.maximum(losses, np.finfo(float).eps).T)


def _alike_together(profiles: Points, codes: Indices) -> Indices:
    """An order by class, then by how the loss moves, so that a draw along it is well spread."""
    centred = profiles - profiles.mean(axis=0)
    main_axes = np.linalg.eigh(centred.T @ centred)[1][:, -8:]
    leaves = KDTree(centred @ main_axes, leafsize=2).indices
    return np.asarray(leaves[np.argsort(codes[leaves], kind="stable")])


def _worst_errors(subsets: Any, relative_losses: Iterable[Floats]) -> Floats:
    worst = np.zeros(subsets.shape[0])
    for block in relative_losses:
        worst = np.maximum(worst, np.abs(subsets @ block - 1).max(axis=1))
    return worst


def _draw(
    importance: Floats, weights: Floats, order: Indices, size: int, random: np.random.Generator
) -> Any:
    """`size` different rows, evenly spaced along `order`, as a sparse row of shares of weight.

    With q the share of importance, a row is drawn with chance size·q and then weighs
    1 / (p·size·q). Rows whose chance would pass 1 are simply kept, at 1 / p.
    """
    falling = np.sort(importance)[::-1]
    scales = (size - np.arange(size)) / np.cumsum(falling[::-1])[::-1][:size]
    # Keep the most important rows for certain, one by one, until no other chance would pass 1.
    chances = np.minimum(importance * scales[np.argmax(scales * falling[:size] <= 1 + 1e-12)], 1)
    ends = np.cumsum(chances[order])
    marks = (random.random() + np.arange(size)) * ends[-1] / size
    drawn = np.unique(order[np.searchsorted(ends, marks)])
    shares = weights[drawn] / chances[drawn] / weights.sum()
    return sparse.csr_array((shares, drawn, [0, len(drawn)]), (1, len(ends)))
