"""How much each member counts: the weights under which held-out labels are likeliest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from confacq_stream._arrays import Codes, Floats, Mask

_PRIOR_STRENGTH = 2.0  # the log loss that it costs to double a member's usual weight, or drop it
_LEAST_SHARE = 0.07  # A member with less is not worth its time.


def softmax(scores: NDArray[Any]) -> NDArray[Any]:
    odds: NDArray[Any] = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def stacked(
    scores: Floats, codes: Codes, usual: Floats, slow: Mapping[int, float]
) -> tuple[Floats, Floats]:
    """Weights, and each member's share of the say. `scores` are by member, row and class.

    Each of the `slow` members is left out, unless the log loss would then rise by its share.
    """
    ranges = np.ptp(scores, axis=2).mean(axis=1) + 1e-9

    def among(kept: Mask) -> tuple[Floats, float]:
        weights = np.zeros(len(usual))
        weights[kept], loss = _likeliest(scores[kept], codes, usual[kept])
        return weights, loss

    weights, least = among(usual > 0)
    kept = weights * ranges >= _LEAST_SHARE * (weights @ ranges)
    if weights[~kept].any():
        weights, least = among(kept)
    for member, share in slow.items():
        others = (weights > 0) & (np.arange(len(usual)) != member)
        if weights[member] and others.any():
            without, loss = among(others)
            weights = without if loss < (1 + share) * least else weights
    if not weights.any():  # No member beats chance, yet a class must be predicted.
        weights = usual / 100
    return weights, weights * ranges / (weights @ ranges)


def _likeliest(scores: Floats, codes: Codes, usual: Floats) -> tuple[Floats, float]:
    from scipy.optimize import minimize  # slow to import, and most fits keep the last weights

    rows, flat = np.arange(len(codes)), scores.reshape(len(scores), -1)
    right = scores[:, rows, codes].sum(axis=1)

    def loss(multiples: Floats) -> tuple[float, Floats]:
        odds = softmax(((multiples * usual) @ flat).reshape(scores.shape[1:]))
        away = multiples - 1
        value = _PRIOR_STRENGTH * away @ away - np.log(odds[rows, codes] + 1e-300).sum()
        return value, 2 * _PRIOR_STRENGTH * away + usual * (flat @ odds.ravel() - right)

    bounds, options = [(0, None)] * len(usual), {"ftol": 1e-5}
    found = minimize(loss, np.ones(len(usual)), jac=True, bounds=bounds, options=options)
    return found.x * usual, found.fun - _PRIOR_STRENGTH * np.square(found.x - 1).sum()
