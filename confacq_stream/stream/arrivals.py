"""Cuts a batch into the blocks that the engine decides on, so that no upkeep falls inside one."""

from collections.abc import Iterator

from confacq_stream._errors import InputError
from confacq_stream.books.books import Books
from confacq_stream.records.block import Block, Samples
from confacq_stream.stream.upkeep import Upkeep


def blocks(samples: Samples, books: Books, upkeep: Upkeep) -> Iterator[Block]:
    """Decide on each block before taking the next."""
    if samples.times is None and books.settings.per is not None:
        raise InputError("a budget with `per` needs the `time` of each sample")
    for places, numbers, times, jump in upkeep.clock.spans(samples):
        if jump is not None:
            upkeep.follow(jump)
        start = 0
        while start < len(numbers):
            upkeep.before(int(numbers[start]), None if times is None else float(times[start]))
            stop = start + 1
            if stop < len(numbers):
                stop = upkeep.block_end(start, numbers, times)
            own_times = None if times is None else times[start:stop]
            block = Block.of(
                samples, places[start:stop], numbers[start:stop], own_times, books.metric.points
            )
            block.remaining = upkeep.pace.arrive(block.numbers, block.times)
            yield block
            upkeep.after(block)
            start = stop
