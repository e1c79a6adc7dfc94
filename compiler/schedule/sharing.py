"""Giving some blocks of depthwise layers to an array that would otherwise wait for them."""

from collections import Counter
from dataclasses import replace

from compiler.schedule.cost import Cost
from compiler.schedule.group import Group
from rtl.isa.header import Engine

LEAST_GAIN = 0.03
IN_FLIGHT = 3
"""With one band, the blocks whose weights are on chip at once."""


def shared(group: Group, cost: Cost) -> Cost | None:
    """The cost with the two engines balanced, if that is worth anything."""
    context, banded = group.context, group.band_count > 1
    array, depthwise = (float(cost.busy[e]) for e in (Engine.POINTWISE, Engine.DEPTHWISE))
    # The array is slow over a block, and meanwhile the other engine needs slices to go on with.
    starved = group.tiling.lean or (group.threaded and (banded or group.tiling.tight))
    if array >= depthwise or starved:
        return None
    offers = []
    for step in group.steps:
        if (twin := context.twin(step)) and not (banded and step.constant_words > context.chunk):
            rows = max(step.result.rows * group.tiling.height // group.rows, 1)
            added, saved = (context.cycles(s, rows, 1) / rows * s.result.rows for s in (twin, step))
            offers += [(added, saved, twin)] * step.result.blocks

    shares, loaded, held = Counter[str](), 0, 0
    for added, saved, twin in sorted(offers, key=lambda offer: offer[0] / offer[1]):
        if array + added < depthwise - saved / 2:
            array, depthwise = array + added, depthwise - saved
            shares[twin.name] += 1
            loaded += twin.block_words
            held += twin.block_words * (banded or shares[twin.name] <= IN_FLIGHT)
    gain = cost.busy[Engine.DEPTHWISE] - max(array, depthwise)
    if gain <= LEAST_GAIN * cost.compute:
        return None
    # The array takes a whole tile for each of the kernel's taps.
    loading = loaded * context.port.word_cycles
    return replace(
        cost,
        shares=shares,
        compute=cost.compute - gain,
        weights=cost.weights + loading,
        reloaded=cost.reloaded + loading,
        resident_words=cost.resident_words + held,
        streamed_words=cost.streamed_words + held,
    )
