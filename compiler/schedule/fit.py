"""Finding a partition whose buffers really fit, since estimates take no account of fragments."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from compiler.schedule.allocate import beside, fill_gaps, pack, place_constants
from compiler.schedule.partition import Partitioner
from compiler.schedule.route import Choice
from compiler.schedule.tasks import Buffer
from compiler.schedule.unroll import DoesNotFitError, Unroller


def fit(partitioner: Partitioner) -> Unroller:
    context = partitioner.context
    while True:
        choices = partitioner.best
        try:
            unrolled = Unroller(context, choices)
            _place(unrolled, choices, context.capacity)
        except DoesNotFitError as error:
            partitioner.reject(error.choice)
        else:
            return unrolled


def _place(unrolled: Unroller, choices: Sequence[Choice], capacity: int) -> None:
    """Values come first. Parked rows take what gaps the constants can spare."""
    buffers, traffic, starts = unrolled.tasks.buffers, unrolled.traffic, unrolled.group_starts
    on_chip = [buffer for buffer in buffers if not buffer.external]
    pages = [buffer for buffer in on_chip if buffer in traffic.parked]
    values = [b for b in on_chip if not (b.constant or b in traffic.parked)]
    lives = pairwise([*starts, len(unrolled.tasks)])
    reserves = [
        Buffer(choice.option.constant_words, first=first, last=stop - 1)
        for choice, (first, stop) in zip(choices, lives, strict=True)
        if choice.parked
    ]
    pack(values, last=reserves)
    homeless = fill_gaps([*values, *reserves], pages, capacity)
    while True:
        for page in homeless:
            traffic.unpark(page)
            on_chip.remove(page)
        if not (misfit := place_constants(on_chip, capacity)):
            return
        near = beside(misfit, traffic.parked)
        if not (near and misfit.constant):
            first, last = (bisect_right(starts, task) for task in (misfit.first, misfit.last))
            raise DoesNotFitError(max(choices[first - 1 : last], key=lambda choice: choice.words))
        lowest = min(page.address for page in near)
        homeless = [page for page in near if page.address <= lowest + misfit.size // 2]
