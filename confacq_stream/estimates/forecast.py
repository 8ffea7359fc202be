"""What another round of labels would probably gain, from the estimates so far.

The loss, which is the error rate or the cost, is taken to fall as a power of the number of labels.
The power is fitted to the latest estimates, which are noisy, so it leans on the power by
which the loss has fallen since the first labels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from confacq_stream.bias.estimates import Z

# These constants were chosen on other splits of the sets in `benchmarks/trust_rounds.py`.
_USUAL_POWER, _POWERS_DIFFER = 0.3, 0.4
_WORTH_OF_GIVEN = 0.25  # of a training row, beside a label that was chosen
_LOOKS_BACK = 1.5 ** -np.arange(5.0)  # as shares of the labels there are now
_SHARED_ERROR = 0.7  # Estimates share their cases, so their differences are surer than they are.
_LUCK = 0.12  # of one round, as a share of the loss, for each root of the labels' growth
_CLOSEST, _MOST_POINTS = 1.15, 13
# It advises stopping once a hundred labels, or a larger round, would gain under half a point.
_SMALLEST_ROUND, _WORTH_BUYING = 100, 0.005

Losses = Sequence[Sequence[float]]  # over time: the labels' worth, the loss and its interval


def with_loss(losses: Losses, given: int, bought: int, *loss: float) -> list[Sequence[float]]:
    """With the latest estimate, and the few earlier ones that lie far enough apart to matter."""
    point = [bought + _WORTH_OF_GIVEN * given + 1, *loss]
    kept = [each for each in losses if each[0] < point[0]]
    if len(kept) > 1 and kept[-1][0] < _CLOSEST * kept[-2][0]:
        kept.pop()
    return [*kept, point][-_MOST_POINTS:]


def next_round(
    losses: Losses, labels: int, constant: float, classes: int, unit: float = 1.0
) -> dict[str, Any] | None:
    """What so many more `labels` would gain, and whether that is worth it.

    `constant` is the loss of the best constant answer. A point of gain is a hundredth of `unit`.
    """
    if not len(losses) or labels < 1:
        return None
    size, loss, _, high = losses[-1]
    # With one label a class, the model would have done about as well as that answer.
    fallen = np.log(max(constant / (loss + (high - loss) / 4 + 1e-9), 1))
    grown = np.log(max(size / classes, 1))
    so_far = float((fallen + _USUAL_POWER) / (grown + 1))
    enough = _gain(losses, max(labels, _SMALLEST_ROUND), so_far)["estimate"] >= _WORTH_BUYING * unit
    return {"labels": labels, **_gain(losses, labels, so_far), "worth_it": enough}


def _gain(losses: Losses, labels: int, expected: float) -> dict[str, float]:
    sizes, loss, low, high = np.array(losses).T
    used = np.unique(abs(sizes[:, None] - sizes[-1] * _LOOKS_BACK).argmin(axis=0))
    spread = (high - low)[used] / (2 * Z) + 1e-6
    smoothed = loss[used] + spread / 2  # so that a loss near 0 has a logarithm
    weights = (_SHARED_ERROR * spread / smoothed) ** -2
    x, y = (each - np.average(each, weights=weights) for each in np.log([sizes[used], smoothed]))
    firmness = weights @ x**2 + _POWERS_DIFFER**-2
    power = max(0, (expected * _POWERS_DIFFER**-2 - weights @ (x * y)) / firmness)
    growth = np.log1p(labels / sizes[-1])
    reach = Z * np.sqrt(growth**2 / firmness + _LUCK**2 * growth)
    gains = smoothed[-1] * -np.expm1(-(power * growth + np.array([0, -reach, reach])))
    gains[1] = max(gains[1], -reach * smoothed[-1] / 2)  # More labels seldom do much harm.
    return dict(zip(("estimate", "low", "high"), np.minimum(gains, high[-1]).tolist(), strict=True))
