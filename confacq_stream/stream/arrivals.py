"""From a batch to the blocks that the engine decides on, with the upkeep between them."""

from collections.abc import Iterator

from confacq_stream._arrays import Floats, Indices, Values
from confacq_stream._errors import InputError
from confacq_stream.records.block import Block
from confacq_stream.records.purchase import Samples
from confacq_stream.stream.clock import Jump, Span
from confacq_stream.stream.event_time import BEGAN_AGAIN, CAME_BACK
from confacq_stream.stream.pace import Horizon
from confacq_stream.stream.parts import Parts
from confacq_stream.stream.pricing import MOST_PAIRS

_BLOCK_ROWS = 4096
_WINDOW_FOLLOWS = "the stream has drifted; the window now favours recent samples"
_E_IS_FIXED = "the stream has drifted, and the evaluation set is fixed; `grow_eval` would follow"


def blocks(parts: Parts, samples: Samples) -> Iterator[Block]:
    """Cut the batch where upkeep or a period is due, and see to those."""
    if samples.times is None and parts.settings.per is not None:
        raise InputError("a budget with `per` needs the `time` of each sample")
    for span in parts.clock.spans(samples):
        if span.jump is not None:
            _follow_jump(parts, span.jump)
        yield from _blocks_of(parts, samples, span)


def _follow_jump(parts: Parts, jump: Jump) -> None:
    if jump.kind in (CAME_BACK, BEGAN_AGAIN):
        numbers, times = (jump.last_true_number, jump.number), (jump.last_true_time, jump.time)
        parts.purchases.retime(numbers, times, all_wrong=jump.kind == BEGAN_AGAIN)
    if parts.pace.follow(jump):
        _open_period(parts, jump.number)


def _blocks_of(parts: Parts, samples: Samples, span: Span) -> Iterator[Block]:
    places, numbers, times, _ = span
    start = 0
    while start < len(numbers):
        number, time = int(numbers[start]), None if times is None else float(times[start])
        parts.clock.reach(time)
        if time is not None and parts.pace.renew(time):
            _open_period(parts, number)
        if number >= parts.thinning.due:
            _upkeep(parts, number)
        stop = start + 1
        if stop < len(numbers):
            stop = _block_end(parts, start, numbers, times)
        stamps = numbers[start:stop], None if times is None else times[start:stop]
        block = Block.of(samples, places[start:stop], *stamps, parts.classifier.space)
        block.remaining = parts.pace.arrive(block.numbers, block.times)
        yield block
        parts.thinning.keep(block)
        parts.clock.reach(block.time(-1))
        start = stop


def _open_period(parts: Parts, number: int) -> None:
    end, length = parts.pace.period_end, parts.settings.per
    assert end is not None
    assert length is not None
    parts.events.reach(number)
    parts.assessment.on_period(end - length)
    parts.purchases.renew(end)
    parts.budget.renew()
    parts.thinning.bring_forward(number)


def _block_end(parts: Parts, start: int, numbers: Indices, times: Floats | None) -> int:
    rows = min(_BLOCK_ROWS, MOST_PAIRS // (len(parts.window.evaluation) + 1) + 1)
    stop = min(start + rows, int(numbers.searchsorted(parts.thinning.due)))
    if times is not None and parts.pace.period_end is not None:
        stop = min(stop, int(times.searchsorted(parts.pace.period_end)))
    return stop


def _upkeep(parts: Parts, number: int) -> None:
    """The work between purchases, on a fair draw from the samples since the last time."""
    parts.events.reach(number)
    window, moving, rate = parts.window, parts.thinning.moving, parts.pace.rate()
    parts.history.offer_moment(lambda: parts.moment(number))
    fair = parts.thinning.take()
    points = parts.classifier.space.points(fair.values)
    parts.skew.observe(points)
    if len(points):
        if window.take_reference(points):
            parts.drift.start()
        if not fair.idle:
            parts.history.add_samples(fair, window.pricing, parts.screening.regressor)
        if drifted := parts.drift.observe(points):
            parts.events.tell("drift", _WINDOW_FOLLOWS if moving else _E_IS_FIXED)
        parts.assessment.on_step(number, *fair[:3], drifted, not fair.idle)
        if moving:
            window.move(fair.values, drifted)
            parts.screening.on_move(drifted)
    spent = not parts.purchases.left and parts.settings.per is None
    idle = spent or parts.skew.stops_buying
    parts.thinning.schedule(number, rate, idle, len(window.evaluation))
    if window.policy.only_falls:
        parts.budget.forget_if_behind()
    parts.budget.set_rate(rate)
    parts.screening.set_rate(rate)


def may_defer(parts: Parts, values: Values, ahead: int) -> bool:
    """Whether one sample with no time, after `ahead` more like it, will not even be scored.

    Nothing changes, and the samples must still be offered: they only cost less in a batch.
    """
    number = parts.clock.seen + ahead
    if not isinstance(parts.pace, Horizon) or parts.screening.regressor is None:
        return False
    if parts.labelling.delayed or number >= parts.thinning.due:  # F may be about to move
        return False
    block = Block.of_one(values, number, parts.classifier.space)
    shortlist, remaining = parts.screening.shortlist(block), parts.pace.remaining(number)
    return not parts.budget.may_want(block, shortlist, remaining, parts.purchases.left)
