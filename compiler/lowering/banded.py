"""Ops on the array whose outputs each read only a few channels, and so only a few blocks.

They are grouped convolutions, copies, and whatever the depthwise engine cannot take.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from compiler.errors import UserError
from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, cut
from compiler.lowering.pointwise import ConvStep
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import MAX_KERNEL, Window
from compiler.ops.convolution import Conv, Depthwise, Kernel
from rtl.config import CoreConfig


def ungrouped(op: Conv) -> Conv:
    """The same layer, with zeros for the weights between groups."""
    outputs, inputs, *kernel = op.weight.shape
    weight = op.weight.new_zeros((outputs, inputs * op.groups, *kernel))
    weight[torch.arange(outputs)[:, None], _group_channels(op)] = op.weight
    return replace(op, weight=weight, groups=1)


def grouped_step(op: Conv, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> Step:
    if not Window.of(op, sources[0]).is_oversize:
        step = BandedStep(op, sources, shape, core, _group_channels(op))
        if step.block_words <= core.scratchpad_words // 4:
            return step
    return ConvStep(ungrouped(op), sources, shape, core)


def diagonal_step(op: Depthwise, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> Step:
    if Window.of(op, sources[0]).is_oversize:
        raise UserError(f"{op.name}: a depthwise kernel may be at most {MAX_KERNEL} wide")
    return BandedStep(op, sources, shape, core, None)


def _group_channels(op: Conv) -> torch.Tensor:
    outputs, inputs = op.weight.shape[:2]
    return (torch.arange(outputs) // (outputs // op.groups) * inputs)[:, None] + torch.arange(
        inputs
    )


class BandedStep(ConvStep):
    """Each target block is a command of its own, with its own run of source blocks and knots.

    ``reads`` gives the source channel under each of the weight's [output][input]. With None, each
    output reads its own, and keeps its slot.
    """

    knot_words = 0
    splits_sums = False

    def __init__(
        self,
        op: Kernel,
        sources: Sequence[Layout],
        shape: Shape,
        core: CoreConfig,
        reads: torch.Tensor | None,
    ) -> None:
        super().__init__(op, sources, shape, core)
        source = sources[0]
        if reads is None:
            self.result = replace(source, rows=shape.rows, columns=shape.columns)
        self._slots = source.slots[:, None] if reads is None else source.slots[reads]
        blocks, targets = self._slots // core.lanes, self.result.slots // core.lanes
        own = torch.arange(self.result.blocks)
        first = own.scatter_reduce(0, targets, blocks.amin(1), "amin", include_self=False)
        last = own.scatter_reduce(0, targets, blocks.amax(1), "amax", include_self=False)
        self.source_blocks = range(int((last - first).max()) + 1)
        self._starts: list[int] = first.clamp(max=source.blocks - len(self.source_blocks)).tolist()

    @property
    def header_words(self) -> int:
        return self.finish.knot_words + super().header_words

    def _reads(self, blocks: range) -> range:
        starts = self._starts[blocks.start : blocks.stop]
        return range(min(starts), max(starts) + len(self.source_blocks))

    def weights(self) -> torch.Tensor:
        lanes, weight, slots = self.core.lanes, self.op.weight, self.result.slots[:, None]
        tiles = weight.new_zeros(
            (self.result.blocks, len(self.source_blocks), lanes, lanes, *weight.shape[2:])
        )
        blocks = self._slots // lanes - torch.tensor(self._starts)[slots // lanes]
        tiles[slots // lanes, blocks, slots % lanes, self._slots % lanes] = weight
        return tiles.permute(0, 4, 5, 1, 2, 3)

    def constants(self) -> bytes:
        weights = self.weights()
        knots = self.finish.knots().expand(len(weights), -1)
        return torch.cat([knots, self.blocks(weights, self.surplus(weights))], 1).numpy().tobytes()

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        for index, block in enumerate(cut(tile.blocks, 1)):
            constants = places.constants + index * self.block_words
            yield from super().commands(
                Region(tile.rows, block), places._replace(constants=constants)
            )
