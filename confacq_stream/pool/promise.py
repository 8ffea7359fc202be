"""How many of a pool's rows a model may label, if it may be wrong on only so many.

The rows are ranked, surest first, by a model that then stays as it is. Some are drawn at random and
checked, and the ranking is accepted up to the first checked error that is one too many. With c
errors tolerated and e allowed, the promise breaks only if at most c of the first e + 1 + c errors
were drawn. That chance is hypergeometric, so the test is exact.

`estimates/accept.py` bounds the error rate of the accepted rows alone. Here the rows that the
labeller answers count too, so fewer need be sent to it.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import gamma, hypergeom

from confacq_stream._arrays import Floats, Indices, Mask
from confacq_stream.estimates.accept import RISK

_SIZES_TRIED = 40
_LUCK = np.linspace(0.05, 0.95, 10)  # quantiles of a draw, over which its cost is averaged


class Plan(NamedTuple):
    draw: int  # rows to check at random
    send: int  # rows that will then probably be left for the labeller


def to_send(drawn: Mask, wrong: Mask, allowed: int) -> Indices:
    """The places in the ranking that the labeller must still answer, least sure first."""
    unchecked, errors = np.flatnonzero(~drawn), np.flatnonzero(drawn & wrong)
    most = _tolerated(len(drawn), int(drawn.sum()), allowed)
    accepted = 0 if most < 0 else errors[most] if most < len(errors) else len(drawn)
    doubtful = unchecked[allowed:]  # the first are within the allowance even if all are wrong
    return doubtful[doubtful >= accepted][::-1]


def cheapest_plan(chances: Floats, allowed: int) -> Plan:
    """If the rows' chances of being right are off, the plan costs more, and the promise holds."""
    rows, errors = len(chances), np.cumsum(np.sort(1 - chances))
    plans = [Plan(0, max(0, rows - allowed))]
    for draw in np.unique(np.geomspace(1, max(1, plans[0].send), _SIZES_TRIED).astype(int)):
        if plans[0].send and (most := _tolerated(rows, draw, allowed)) >= 0:
            accepted = errors.searchsorted(gamma.ppf(_LUCK, most + 1) * rows / draw).mean()
            plans.append(Plan(int(draw), round((rows - accepted) * (1 - draw / rows))))
    return min(plans, key=sum)


def _tolerated(rows: int, drawn: int, allowed: int) -> int:
    """The most errors that the checked rows may show, or -1 if even none would prove nothing."""
    low, high = -1, min(drawn, rows - allowed - 1)
    while low < high:
        middle = (low + high + 1) // 2
        is_safe = hypergeom.cdf(middle, rows, allowed + 1 + middle, drawn) <= RISK
        low, high = (middle, high) if is_safe else (low, middle - 1)
    return low
