"""The budget manager: which scores are good enough to buy, given what is left to spend."""

from dataclasses import dataclass

import numpy as np

from confacq_stream._arrays import Floats, Indices, Mask
from confacq_stream._compiled import kernel
from confacq_stream.online.block import Block
from confacq_stream.online.draws import EXPLORE, TIE, draw
from confacq_stream.online.scoring import Scores
from confacq_stream.online.settings import Settings

# This many purchases behind plan doubles the rate, and this many ahead stops buying on score.
_SLACK = 6.0
_MOST_DEBT = 2 * _SLACK
# A score is ranked among those of the last so many expected purchases.
_MEMORY_PURCHASES = 30
_RECENT_SCORES = 8192

_DONE, _BUY, _NEED_SCORE = range(3)
_LAST_NUMBER, _CLOCK, _WRITTEN = range(3)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Why a sample should be bought."""

    explored: bool
    verified_anyway: bool  # the rate was so high that the screen was set aside
    explore_chance: float
    rate: float
    rank: float
    pass_chance: float


class BudgetManager:
    SAVED = ("counters", "debt", "recent_scores", "recent_clocks", "closed", "rate")

    def __init__(self, settings: Settings) -> None:
        self._seed, self._explore = settings.seed, settings.explore
        # The clock counts samples seen while buying was open.
        self.counters = np.array([-1, 0, 0], np.int64)
        self.debt = np.zeros(1)  # purchases behind plan
        self.recent_scores = np.zeros(_RECENT_SCORES)
        self.recent_clocks = np.zeros(_RECENT_SCORES, np.int64)
        self.closed = 0
        self.rate = 1.0  # planned purchases a sample
        self._found = np.zeros(6)

    def decide(
        self, block: Block, scores: Scores, remaining: Floats, start: int, stop: int, left: int
    ) -> tuple[int, Verdict | None]:
        """The first row to buy in `start:stop` and why, or `stop` and None."""
        row = start
        while True:
            row, outcome = _decide(
                block.numbers,
                block.uniform,
                block.uniform_share,
                scores.scores,
                scores.verified,
                scores.verified_share,
                remaining,
                row,
                stop,
                left,
                self.rate,
                self._explore,
                self._seed,
                self.counters,
                self.debt,
                self.recent_scores,
                self.recent_clocks,
                self._found,
            )
            if outcome != _NEED_SCORE:
                break
            scores.verify_one(row)
        scores.remember(start, min(row + 1, stop))
        if outcome == _DONE:
            return stop, None
        explored, urgent, *chances = self._found.tolist()
        return row, Verdict(explored > 0, urgent > 0, *chances)

    def ignores(self, number: int, remaining: float, left: int, verified_share: float) -> bool:
        """Whether `decide` would pass over this sample unless verified, whatever the debt."""
        even_rate = left / remaining if remaining > 0 else self.rate
        if even_rate * (1 + _MOST_DEBT / _SLACK) >= verified_share:
            return False
        return draw(self._seed, EXPLORE, number) >= self._explore * even_rate

    def spend(self) -> None:
        self.debt[0] = max(self.debt[0] - 1, -_SLACK)

    def pass_over(self, last_number: int) -> None:
        """Samples up to this one came while nothing could be bought."""
        self.closed += last_number - int(self.counters[_LAST_NUMBER])
        self.counters[_LAST_NUMBER] = last_number


@kernel
def _decide(
    numbers: Indices,
    uniform: Mask,
    uniform_share: float,
    scores: Floats,
    verified: Mask,
    verified_share: float,
    remaining: Floats,
    start: int,
    stop: int,
    left: int,
    planned_rate: float,
    explore: float,
    seed: int,
    counters: Indices,
    debt: Floats,
    recent_scores: Floats,
    recent_clocks: Indices,
    found: Floats,
) -> tuple[int, int]:
    capacity = len(recent_scores)
    for row in range(start, stop):
        number = numbers[row]
        even_rate = min(1.0, left / remaining[row]) if remaining[row] > 0 else planned_rate
        # Steering leaves exploration alone, so no sample's chance falls to nothing.
        explore_chance = min(explore * even_rate, uniform_share)
        steering = max(0.0, 1 + debt[0] / _SLACK)
        rate = 1.0
        if even_rate < 1:
            rate = min(1.0, (1 - explore) * even_rate * steering / (1 - explore_chance))
        explored = uniform[row] and draw(seed, EXPLORE, number) * uniform_share < explore_chance
        urgent = rate > verified_share
        ranked = verified[row] or urgent
        score = scores[row]
        if (ranked or explored) and score != score:
            return row, _NEED_SCORE

        gap = number - counters[_LAST_NUMBER]
        counters[_LAST_NUMBER] = number
        counters[_CLOCK] += gap
        debt[0] = min(debt[0] + even_rate * gap, _MOST_DEBT)
        if not (ranked or explored):
            continue

        # Samples that were never scored count as the worst.
        clock, written = counters[_CLOCK], counters[_WRITTEN]
        span = min(clock - 1, int(_MEMORY_PURCHASES / planned_rate))
        if written >= capacity:
            span = min(span, clock - recent_clocks[written % capacity])
        allowed = rate * (span + 1)
        tie_break = draw(seed, TIE, number)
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
            found[0], found[1], found[2], found[3] = explored, urgent, explore_chance, rate
            found[4] = better / (span + 1)
            found[5] = min(1.0, max(0.0, (allowed - better) / equal))
            return row, _BUY
    return stop, _DONE
