"""Dense convolutions and linear layers, on the array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from compiler.graph import Shape
from compiler.lowering.finish import Finish
from compiler.lowering.layout import NOTHING, Layout, Region, Runs, ceil_div, cut, cut_evenly
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import Window
from compiler.ops.convolution import Kernel
from rtl.config import CoreConfig
from rtl.isa.convolution import POINTWISE, POINTWISE_CHANNEL
from rtl.isa.header import Engine

COMMAND_GAP = 4
CHANNEL_WORDS = POINTWISE_CHANNEL.size // 8


def channel_words(bias: torch.Tensor, shift: torch.Tensor, odd_bias: Any = 0) -> torch.Tensor:
    """The bytes of each target block's channel words."""
    channels = bias % (1 << POINTWISE_CHANNEL["bias"].width)
    channels |= odd_bias << POINTWISE_CHANNEL["odd_bias"].offset
    return (channels | shift << POINTWISE_CHANNEL["shift"].offset).view(torch.int8)


class ConvStep(Step):
    """Its source and its residual may be only some of their values' blocks.

    The constants are a curve's knots, and then each target block's header and tiles.
    """

    engine = Engine.POINTWISE
    splits_rows = True
    any_order = True
    allows_gaps = True
    splits_sums = True
    """Whether its source blocks and kernel may be shared out among several commands."""
    tiles_together = 1
    """How many of a source block's tiles lie next to each other."""

    def __init__(
        self,
        op: Kernel,
        sources: Sequence[Layout],
        shape: Shape,
        core: CoreConfig,
        window: Window | None = None,
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.block_step = 1
        if len(sources) > 1:
            self.result = replace(sources[1].trimmed(), rows=shape.rows, columns=shape.columns)
            self.overwrites = None if self.op.upsample else -1
        self.window = window or Window.of(op, sources[0])
        self.window.check(self.name)
        self.columns = range(shape.columns)
        self.source_blocks = sources[0].used

    @cached_property
    def finish(self) -> Finish:
        op = self.op
        residual_zero = op.residual_zero << op.residual_shift if len(self.sources) > 1 else 0
        return Finish(op, self.result, op.output_zero - residual_zero, self.core)

    @property
    def tiles(self) -> int:
        """Weight tiles for each target block."""
        return self.window.taps * len(self.source_blocks)

    @property
    def knot_words(self) -> int:
        return self.finish.knot_words * self.closes

    @property
    def header_words(self) -> int:
        return CHANNEL_WORDS * (self.opens or self.closes) + self.finish.shift_words * self.closes

    @cached_property
    def block_words(self) -> int:
        return self.header_words + self.tiles * self.core.lanes

    @cached_property
    def constant_words(self) -> int:
        return self.knot_words + self.result.blocks * self.block_words

    def needs(self, tile: Region) -> Sequence[Region]:
        source = Region(self.window.source_rows(tile.rows), self._reads(tile.blocks))
        if len(self.sources) == 1:
            return [source]
        if not self.closes:
            return [source, NOTHING]
        rows, (first, last) = tile.rows, (tile.blocks.start, tile.blocks.stop)
        if self.op.upsample:
            rows = range(rows.start // 2, ceil_div(rows.stop, 2))
        return [source, Region(rows, self.sources[1].used[first:last])]

    def _reads(self, blocks: range) -> range:
        """The source blocks behind these blocks of the result."""
        return self.source_blocks

    def weights(self) -> torch.Tensor:
        """As [target block][kernel row][kernel column][source block][target lane][source lane]."""
        by_source = self.sources[0].trimmed().spread(self.op.weight.transpose(0, 1))
        return self.result.spread(by_source.permute(2, 3, 4, 0, 1)).permute(0, 2, 3, 4, 1, 5)

    def surplus(self, weights: torch.Tensor) -> torch.Tensor:
        """What the array adds to each [block][lane] beyond the true sum."""
        blocks = []
        for tiles in weights:
            wide = tiles.short()
            pairs = wide[..., ::2] * wide[..., 1::2]
            blocks.append(pairs.sum((0, 1, 2, 4)) + self.op.input_zero * wide.sum((0, 1, 2, 4)))
        return torch.stack(blocks)

    def channels(self, surplus: torch.Tensor) -> torch.Tensor:
        bias, shift = self.finish.channels()
        return channel_words(bias - surplus, shift)

    def blocks(self, weights: torch.Tensor, surplus: torch.Tensor) -> torch.Tensor:
        """The bytes of each target block's header and tiles."""
        header = [self.finish.shifts()] * self.closes
        header += [self.channels(surplus)] * (self.opens or self.closes)
        return torch.cat([*header, weights.flatten(1)], 1)

    def constants(self) -> bytes:
        weights = self.weights()
        blocks = self.blocks(weights, self.surplus(weights))
        return self.finish.knots().numpy().tobytes() + blocks.numpy().tobytes()

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        knots, words = self.knot_words, len(blocks) * self.block_words
        if not blocks.start:
            return (Runs(0, knots + words),)
        rest = Runs(knots + blocks.start * self.block_words, words)
        return (Runs(0, knots), rest) if knots else (rest,)

    def piece(self, blocks: int) -> tuple[int, int]:
        """The most rows and columns in a command of this many target blocks."""
        # A sum that is handed on keeps the pixels of all its blocks in the accumulators.
        most = self.core.accumulator_pixels // (1 if self.opens and self.closes else blocks)
        columns = len(self.columns)
        if columns > most:
            # An upsampled residual has no half columns, so pieces start at even ones.
            columns = 2 * ceil_div(columns, 2 * ceil_div(columns, most - most % 2))
        return most // columns, columns

    def cycles(self, tile: Region) -> int:
        rows, columns = len(tile.rows), len(self.columns)
        height, width = self.piece(len(tile.blocks))
        count = ceil_div(rows, height) * ceil_div(columns, width)
        pixels = rows * columns / count
        return round(count * (len(tile.blocks) * self._block_cycles(pixels) + COMMAND_GAP))

    def _block_cycles(self, pixels: float) -> float:
        lanes, header = self.core.lanes, self.header_words
        if self.core.scratchpad_banks == 1:
            # Pixels, weights and residual take turns.
            residual = pixels * self.closes * (len(self.sources) - 1)
            return self.tiles * max(pixels + lanes, 2 * lanes) + header + residual
        return (self.tiles - 1) * max(pixels, lanes + 1) + max(pixels, lanes + 1 + header)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        height, width = self.piece(len(tile.blocks))
        for columns in cut(self.columns, width):
            for rows in cut_evenly(tile.rows, height):
                piece = Region(rows, tile.blocks)
                yield Command(POINTWISE, self._fields(piece, columns, places))

    def _fields(self, tile: Region, columns: range, places: Places) -> dict[str, object]:
        op, row, needs = self.op, tile.rows.start, self.needs(tile)
        fields = {
            **self.window.fields(places.sources[0], tile.rows, needs[0].blocks.start, columns),
            **(self.finish.fields() if self.closes else {}),
            "target": places.target.view(row, tile.blocks.start, columns.start),
            "weights": places.constants,
            "source_blocks": len(needs[0].blocks),
            "target_blocks": len(tile.blocks),
            "first": self.opens,
            "last": self.closes,
            "zero": op.input_zero,
        }
        if len(self.sources) == 1 or not self.closes:
            return fields
        return fields | {
            "residual": places.sources[1].view(
                row >> op.upsample, needs[1].blocks.start, columns.start >> op.upsample
            ),
            "add_residual": 1,
            "residual_shift": op.residual_shift,
            "upsample": op.upsample,
            "odd_row": op.upsample and row % 2,
        }
