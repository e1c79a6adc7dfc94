"""Ops on the array whose outputs each read only a few channels, and so only a few blocks.

They are grouped convolutions, copies, and whatever the depthwise engine cannot take.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch

from compiler.errors import UserError
from compiler.graph import Shape
from compiler.lowering.finish import fold_output
from compiler.lowering.layout import Layout, Region, cut, cut_evenly
from compiler.lowering.pointwise import CHANNEL_WORDS, ConvStep, channel_words
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import MAX_KERNEL, Window
from compiler.ops.convolution import Conv, Depthwise, GlobalAverage, Kernel
from rtl.config import CoreConfig
from rtl.isa.convolution import POINTWISE
from rtl.isa.header import Engine

SUMMED_COLUMNS = 32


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


class DiagonalAverageStep(Step):
    """Each command adds part of a row to one pixel's sum, taking its columns as source blocks."""

    engine = Engine.POINTWISE
    any_order = True
    allows_gaps = True

    def __init__(
        self, op: GlobalAverage, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.result = replace(sources[0], rows=1, columns=1)
        self.block_step = 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(range(self.sources[0].rows), tile.blocks)]

    def constants(self) -> bytes:
        op, source, lanes = self.op, self.sources[0], self.core.lanes
        weight, shift = op.multiplier(source.shape)
        shifts = torch.full((1, lanes), shift)
        bias = torch.full_like(shifts, -op.input_zero * weight * source.rows * source.columns)
        tile = torch.eye(lanes, dtype=torch.int8) * weight
        tiles = tile.repeat(1, min(source.columns, SUMMED_COLUMNS), 1)
        channels = channel_words(fold_output(bias, shifts, op.output_zero), shifts)
        return channels.numpy().tobytes() + tiles.numpy().tobytes()

    def cycles(self, tile: Region) -> int:
        source = self.sources[0]
        return len(tile.blocks) * source.rows * source.columns * 2 * self.core.lanes

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        op, source, pixel = self.op, self.sources[0], range(1)
        pieces = list(
            product(range(source.rows), cut_evenly(range(source.columns), SUMMED_COLUMNS))
        )
        window = Window.single(self.result).fields(places.target, pixel, 0, pixel)["window"]
        for block, piece in product(tile.blocks, pieces):
            row, columns = piece
            first, last = piece == pieces[0], piece == pieces[-1]
            fields = {
                "source": places.sources[0].view(row, block, columns.start) | {"block_stride": 1},
                "target": places.target.view(0, block),
                "window": window,
                "weights": places.constants + (0 if first or last else CHANNEL_WORDS),
                "source_blocks": len(columns),
                "target_blocks": 1,
                "first": first,
                "last": last,
                "clamp": {"low": op.low, "high": op.high},
            }
            yield Command(POINTWISE, fields)
