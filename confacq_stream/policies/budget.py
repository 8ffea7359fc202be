"""The budget manager: which scores are good enough to buy, given what is left to spend."""

from typing import Literal, NamedTuple

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask
from confacq_stream._compiled import inlined_kernel, kernel
from confacq_stream.records.block import Block, Shortlist
from confacq_stream.records.draws import EXPLORE, TIE, draw
from confacq_stream.records.snapshot import Part

# This many purchases behind plan doubles the rate, and this many ahead stops buying on score.
_SLACK = 6.0
_MOST_DEBT = 2 * _SLACK
# A score is ranked among those of the last so many expected purchases.
_MEMORY_PURCHASES = 30
_RECENT_SCORES = 8192
_STALE_DEBT = 4.0

_LAST_NUMBER, _CLOCK, _WRITTEN = range(3)


class Verdict(NamedTuple):
    """Why a sample should be bought, in the fields of its `Purchase`."""

    reason: Literal["score", "explore"]
    probability: float
    explore_chance: float = 0.0
    verify_chance: float = 1.0
    pass_chance: float = 0.0
    rate: float = 0.0
    rank: float = 0.0


class _Plan(NamedTuple):
    left: int
    rate: float  # planned purchases a sample
    explore: float
    uniform_share: float
    listed_share: float
    seed: int


class _Offered(NamedTuple):
    numbers: Indices
    uniform: Mask
    listed: Mask
    remaining: Floats
    scores: Floats


class _Memory(NamedTuple):
    counters: Indices  # the clock among them counts samples seen while buying was open
    debt: Floats  # purchases behind plan
    scores: Floats
    clocks: Indices


class BudgetManager(Part):
    STORED = {
        "counters": "_counters",
        "debt": "_debt",
        "recent_scores": "_scores",
        "recent_clocks": "_clocks",
        "closed": "closed",
        "rate": "_rate",
    }

    def __init__(self, seed: int, explore: float) -> None:
        self._seed, self._explore = seed, float(explore)
        self._counters, self._debt = np.array([-1, 0, 0], np.int64), np.zeros(1)
        self._scores, self._clocks = np.zeros(_RECENT_SCORES), np.zeros(_RECENT_SCORES, np.int64)
        self.closed, self._rate = 0, 1.0

    def to_verify(self, shortlist: Shortlist) -> Indices:
        """The rows whose scores `decide` is sure to want."""
        return shortlist.listed.nonzero()[0]

    def decide(
        self, block: Block, shortlist: Shortlist, scores: Floats, start: int, stop: int, left: int
    ) -> tuple[int, Verdict | None]:
        """The first row in `start:stop` to buy, and why.

        With no verdict, the row is `stop`, or one whose score is needed and is still NaN.
        """
        rows = _Offered(block.numbers, block.uniform, shortlist.listed, block.remaining, scores)
        memory = _Memory(self._counters, self._debt, self._scores, self._clocks)
        plan = self._plan(block, shortlist, left)
        row, buy, explored, by_explore, rate, rank, by_rank = _decide(
            rows, start, stop, plan, memory
        )
        if not buy:
            return row, None
        by_screen = 1.0 if rate > shortlist.share else shortlist.chance(row)
        if block.candidate is not None and not block.candidate[row] and by_explore < 1:
            # Only the worker's random draw brought it here, and exploration shares that draw.
            by_screen = (block.uniform_share - by_explore) / (1 - by_explore)
        probability = by_explore + (1 - by_explore) * by_screen * by_rank
        reason: Literal["score", "explore"] = "explore" if explored else "score"
        return row, Verdict(reason, probability, by_explore, by_screen, by_rank, rate, rank)

    def may_want(self, block: Block, shortlist: Shortlist, remaining: float, left: int) -> bool:
        """Whether `decide` could need the score of a block's first row, at any debt."""
        row = block.numbers[0], True, shortlist.listed[0], remaining
        *_, explored, ranked = _consider(*row, _MOST_DEBT, self._plan(block, shortlist, left))
        return explored or ranked

    def set_rate(self, rate: float) -> None:
        self._rate = rate

    def spend(self) -> None:
        self._debt[0] = max(self._debt[0] - 1, -_SLACK)

    def renew(self) -> None:
        self._debt[0] = 0

    def forget_scores(self) -> None:
        self._counters[_CLOCK] = self._counters[_WRITTEN] = 0

    def forget_if_behind(self) -> None:
        """Where each purchase lowers the scores that follow, old ones can keep all others out."""
        if self._debt[0] > _STALE_DEBT and self._counters[_CLOCK] * self._rate > _STALE_DEBT:
            self.forget_scores()

    def pass_over(self, last_number: int) -> None:
        """Samples up to this one came while nothing could be bought."""
        self.closed += last_number - int(self._counters[_LAST_NUMBER])
        self._reach(last_number)

    def _reach(self, number: int) -> None:
        self._counters[_LAST_NUMBER] = number

    def _plan(self, block: Block, shortlist: Shortlist, left: int) -> _Plan:
        drawn, listed = block.uniform_share, shortlist.share
        return _Plan(left, self._rate, self._explore, drawn, listed, self._seed)


@inlined_kernel
def _consider(
    number: int, uniform: bool, listed: bool, remaining: float, debt: float, plan: _Plan
) -> tuple[float, float, float, bool, bool]:
    """The rule before any score: the rates now, and whether the sample is explored or ranked."""
    even_rate = min(1.0, plan.left / remaining) if remaining > 0 else plan.rate
    # Steering leaves exploration alone, so no sample's chance falls to nothing.
    explore_chance = min(plan.explore * even_rate, plan.uniform_share)
    steering = max(0.0, 1 + debt / _SLACK)
    rate = 1.0
    if even_rate < 1:
        rate = min(1.0, (1 - plan.explore) * even_rate * steering / (1 - explore_chance))
    explored = uniform and draw(plan.seed, EXPLORE, number) * plan.uniform_share < explore_chance
    # A rate above the screen's share could not be met from its list, so the list is set aside.
    return even_rate, explore_chance, rate, explored, listed or rate > plan.listed_share


@kernel
def _decide(
    rows: _Offered, start: int, stop: int, plan: _Plan, memory: _Memory
) -> tuple[int, bool, bool, float, float, float, float]:
    counters, debt, recent_scores, recent_clocks = memory
    capacity = len(recent_scores)
    for row in range(start, stop):
        number, score = rows.numbers[row], rows.scores[row]
        even_rate, explore_chance, rate, explored, ranked = _consider(
            number, rows.uniform[row], rows.listed[row], rows.remaining[row], debt[0], plan
        )
        if (ranked or explored) and score != score:
            return row, False, False, 0.0, 0.0, 0.0, 0.0

        gap = number - counters[_LAST_NUMBER]
        counters[_LAST_NUMBER] = number
        counters[_CLOCK] += gap
        debt[0] = min(debt[0] + even_rate * gap, _MOST_DEBT)
        if not (ranked or explored):
            continue

        # Samples that were never scored count as the worst.
        clock, written = counters[_CLOCK], counters[_WRITTEN]
        span = min(clock - 1, int(_MEMORY_PURCHASES / plan.rate))
        if written >= capacity:
            span = min(span, clock - recent_clocks[written % capacity])
        allowed = rate * (span + 1)
        tie_break = draw(plan.seed, TIE, number)
        better, equal, slot = 0, 1, written % capacity
        for _ in range(min(written, capacity)):
            slot = (slot if slot else capacity) - 1
            if recent_clocks[slot] < clock - span:
                break
            better += recent_scores[slot] > score
            equal += recent_scores[slot] == score
            if not explored and better + tie_break * equal >= allowed:
                break
        if ranked:
            recent_scores[written % capacity], recent_clocks[written % capacity] = score, clock
            counters[_WRITTEN] += 1
        if explored or better + tie_break * equal < allowed:
            pass_chance = min(1.0, max(0.0, (allowed - better) / equal))
            return row, True, explored, explore_chance, rate, better / (span + 1), pass_chance
    return stop, False, False, 0.0, 0.0, 0.0, 0.0
