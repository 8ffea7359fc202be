"""What it costs to miss each class.

Predicting class j costs Σ cost(k) · p(k) over the other classes, so the cheapest prediction is the
class with the greatest cost(k) · p(k). Doubt is measured between those products too.
"""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from confacq_stream._arrays import Floats, Indices
from confacq_stream._text import listed, shown
from confacq_stream.features.labels import Classes


def by_class(costs: Mapping[str, float], classes: Sequence[str]) -> Floats:
    """One cost for each class. A class may be spelled in `costs` as a label may be."""
    known, found = _known(classes), dict.fromkeys(classes, 1.0)
    found |= {name: cost for given, cost in costs.items() if (name := known.match(given))}
    return np.array([found[name] for name in classes])


def unknown_class(costs: Mapping[str, float], classes: Sequence[str]) -> str:
    """A complaint about the first name in `costs` that is no class, or "" if all are."""
    known = _known(classes)
    for name in (name for name in costs if known.match(name) is None):
        close = get_close_matches(name, classes, n=1)
        hint = f"did you mean {shown(close[0])}?" if close else f"they are {listed(classes)}"
        return f"`cost` names {shown(name)}, which is not one of the classes; {hint}"
    return ""


def cheapest(
    probabilities: Floats, costs: Floats, stakes: bool = False
) -> tuple[Indices, Floats, Floats]:
    """Each row's cheapest prediction, its probability, and its lead in shares of what is at stake.

    With `stakes`, its own share is given in place of its probability.
    """
    shares = np.pad(probabilities * costs, ((0, 0), (0, 1)))  # so that one class has a runner-up
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    chosen, (second, best) = shares.argmax(axis=1), np.partition(shares, -2)[:, -2:].T
    return chosen, best if stakes else probabilities[np.arange(len(chosen)), chosen], best - second


def _known(classes: Sequence[str]) -> Classes:
    known = Classes()
    known.restore(classes)
    return known
