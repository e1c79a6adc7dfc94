"""Dense convolutions and linear layers, on the array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from compiler.graph import Shape
from compiler.lowering.layout import NOTHING, Layout, Region, Runs, ceil_div, cut, cut_evenly
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import Window
from compiler.ops.convolution import Kernel
from rtl.config import CoreConfig
from rtl.isa.convolution import POINTWISE, POINTWISE_CHANNEL
from rtl.isa.header import Engine

COMMAND_GAP = 4
CHANNEL_WORDS = POINTWISE_CHANNEL.size // 8


def fold_output(bias: torch.Tensor, shift: torch.Tensor, offset: int) -> torch.Tensor:
    """The bias that makes a flooring shift round half up, and adds ``offset`` to the result."""
    return bias + offset * (1 << shift) + ((1 << shift) >> 1)


def pack_blocks(bias: torch.Tensor, shift: torch.Tensor, weights: torch.Tensor) -> bytes:
    """Each target block's channel words, and then its tiles."""
    channels = bias % (1 << POINTWISE_CHANNEL["bias"].width)
    channels |= shift << POINTWISE_CHANNEL["shift"].offset
    return torch.cat([channels.view(torch.int8), weights.flatten(1)], 1).numpy().tobytes()


class ConvStep(Step):
    engine = Engine.POINTWISE
    splits_rows = True
    any_order = True
    allows_gaps = True

    def __init__(
        self, op: Kernel, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.block_step = 1
        if len(sources) > 1:
            self.result = replace(sources[1], rows=shape.rows, columns=shape.columns)
        self.window = Window.of(op, sources[0])
        # A kernel of any size can be split into partial sums.
        replace(self.window, kernel_rows=1, kernel_columns=1).check(self.name)
        self.columns = range(shape.columns)
        self.source_blocks = range(sources[0].blocks)

    @property
    def tiles(self) -> int:
        """Weight tiles for each target block."""
        return self.window.kernel_rows * self.window.kernel_columns * len(self.source_blocks)

    @cached_property
    def block_words(self) -> int:
        return CHANNEL_WORDS + self.tiles * self.core.lanes

    @cached_property
    def constant_words(self) -> int:
        return self.result.blocks * self.block_words

    def needs(self, tile: Region) -> Sequence[Region]:
        source = Region(self.window.source_rows(tile.rows), self.source_blocks)
        if len(self.sources) == 1:
            return [source]
        if not self.closes:
            return [source, NOTHING]
        if self.op.upsample:
            tile = Region(range(tile.rows.start // 2, ceil_div(tile.rows.stop, 2)), tile.blocks)
        return [source, tile]

    def weights(self) -> torch.Tensor:
        """As [target block][kernel row][kernel column][source block][target lane][source lane]."""
        by_source = self.sources[0].spread(self.op.weight.transpose(0, 1))
        return self.result.spread(by_source.permute(2, 3, 4, 0, 1)).permute(0, 2, 3, 4, 1, 5)

    def constants(self) -> bytes:
        op, weights = self.op, self.weights()
        shift = self.result.spread(op.shift.long())
        offset = op.output_zero
        if len(self.sources) > 1:
            offset -= op.residual_zero << op.residual_shift
        bias = fold_output(self.result.spread(op.bias.long()), shift, offset)
        for block, tiles in enumerate(weights):
            wide = tiles.short()
            surplus = wide[..., ::2] * wide[..., 1::2]
            bias[block] -= surplus.sum((0, 1, 2, 4)) + op.input_zero * wide.sum((0, 1, 2, 4))
        return pack_blocks(bias, shift, weights)

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        return (Runs(blocks.start * self.block_words, len(blocks) * self.block_words),)

    def cycles(self, tile: Region) -> int:
        most, lanes = self.core.accumulator_pixels, self.core.lanes
        rows, columns = len(tile.rows), len(self.columns)
        count = ceil_div(rows, max(most // columns, 1)) * ceil_div(columns, most)
        pixels = rows * columns / count
        channels = CHANNEL_WORDS * self.opens
        if self.core.scratchpad_banks == 1:
            # Pixels, weights and residual take turns.
            residual = pixels * self.closes * (len(self.sources) - 1)
            block = self.tiles * max(pixels + lanes, 2 * lanes) + channels + residual
        else:
            block = (self.tiles - 1) * max(pixels, lanes + 1) + max(pixels, lanes + 1 + channels)
        return round(count * (len(tile.blocks) * block + COMMAND_GAP))

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        most = self.core.accumulator_pixels
        # An upsampled residual has no half columns, so pieces start at even ones.
        for columns in cut(self.columns, most):
            for rows in cut_evenly(tile.rows, most // len(columns)):
                piece = Region(rows, tile.blocks)
                yield Command(POINTWISE, self._fields(piece, columns, places))

    def _fields(self, tile: Region, columns: range, places: Places) -> dict[str, object]:
        op, row, block = self.op, tile.rows.start, tile.blocks.start
        source_blocks = self.needs(tile)[0].blocks
        fields = {
            **self.window.fields(places.sources[0], tile.rows, source_blocks.start, columns),
            "target": places.target.view(row, block, columns.start),
            "weights": places.constants,
            "source_blocks": len(source_blocks),
            "target_blocks": len(tile.blocks),
            "first": self.opens,
            "last": self.closes,
            "zero": op.input_zero,
            "clamp": {"low": op.low, "high": op.high},
        }
        if len(self.sources) == 1 or not self.closes:
            return fields
        return fields | {
            "residual": places.sources[1].view(
                row >> op.upsample, block, columns.start >> op.upsample
            ),
            "add_residual": 1,
            "residual_shift": op.residual_shift,
            "upsample": op.upsample,
            "odd_row": op.upsample and row % 2,
        }
