"""How a group's steps share out a band's channels."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from compiler.lowering.partial import can_carry
from compiler.lowering.step import Step
from compiler.lowering.window import MAX_SIDE
from compiler.schedule.group import Band, Group
from compiler.schedule.tiling import Style
from rtl.isa.header import Engine

SLICE_BYTES = 200
"""Instructions for one slice of a chain."""


class Chain(NamedTuple):
    """Steps that work through a band's channels together, ``width`` blocks at a time."""

    steps: Sequence[Step]
    parts: Sequence[Sequence[Step]]
    """For each step, the partial sums that make one of its tiles."""
    width: int
    batch: int
    """The blocks in the accumulators at once. It is less than ``width`` if sums are carried."""
    folded: bool = False
    """Whether its one step's parts run among the slices of the chain before, with carried sums."""


def chains_of(group: Group, bands: Sequence[Band]) -> list[Chain] | None:
    """None if the hardware cannot make tiles of this size."""
    heights = {s.name: max(1, *(len(band.made[s.name]) for band in bands)) for s in group.steps}
    context, tiling = group.context, group.tiling
    splitter = context.splitter
    streamed, carried = tiling.style.streams, tiling.style is Style.CARRIED
    chains, steps, parts = [], [], []
    for index, step in zip(group.span, group.steps, strict=True):
        rows = heights[step.name]
        if context.folds[index] and step.inputs[0] in heights and group.threaded:
            terms = splitter.folded(step, context.chunk // (4 if tiling.tight else 1))
            chains.append(Chain([step], [terms], step.result.blocks, step.result.blocks, True))
            continue
        steps.append(step)
        parts.append(splitter.parts(step, rows, streamed=streamed, carried=carried))
        if not parts[-1] or (step.splits_rows and rows > MAX_SIDE):
            return None
        if step.name in group.threaded:
            continue
        if all(part[0] is s for s, part in zip(steps, parts, strict=True)):
            width = batch = _width(group, steps, heights)
        else:
            width = batch = splitter.width(parts[0], rows) if streamed and not tiling.lean else 1
        if carried:
            room = context.capacity // (3 if tiling.tight else 2)
            width = splitter.carried_width(parts[0], rows, room)
            if width <= batch or not can_carry(step):
                return None
        chains.append(Chain(steps, parts, width, batch))
        steps, parts = [], []
    return chains


def _width(group: Group, steps: Sequence[Step], heights: Mapping[str, int]) -> int:
    blocks, unit = steps[-1].result.blocks, steps[-1].block_step
    if not unit or group.tiling.lean:
        return unit or blocks
    context, sliced = group.context, group.tiling.style is not Style.RINGS
    weights = max(step.constant_words for step in steps) * (1 + group.tiling.tight)
    count = blocks / max(blocks * context.chunk // (weights or 1), 1)
    if sliced:
        words = max(heights[step.name] * step.result.row_words for step in steps)
        count = max(count, words / (context.chunk * (1 / 4 if group.tiling.tight else 2)))
    if sliced or group.band_count == 1:
        # The array idles while the last slice passes the other engines, but each slice costs
        # instructions. The sum of the two is least at the square root of their ratio.
        others = sum(
            context.cycles(step, heights[step.name], blocks)
            for step in steps
            if step.engine is not Engine.POINTWISE
        )
        count = max(count, math.sqrt(others / (SLICE_BYTES * context.port.byte_cycles)))
    units = math.ceil(blocks / unit / max(count, 1))
    return min(units, min(step.most_blocks for step in steps) // unit) * unit
