"""Channel-by-channel ops on the array, with weights on its diagonal alone.

They serve a core with no depthwise engine, and kernels too large for that engine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, cut, cut_evenly
from compiler.lowering.pointwise import CHANNEL_WORDS, ConvStep, fold_output, pack_blocks
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import Window
from compiler.ops.convolution import GlobalAverage, Kernel
from rtl.config import CoreConfig
from rtl.isa.convolution import POINTWISE
from rtl.isa.header import Engine

SUMMED_COLUMNS = 32


class DiagonalStep(ConvStep):
    """A depthwise convolution, as one tile for each kernel position."""

    def __init__(
        self, op: Kernel, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.window.check(self.name)
        self.result = replace(sources[0], rows=shape.rows, columns=shape.columns)
        self.source_blocks = range(1)

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(self.window.source_rows(tile.rows), tile.blocks)]

    def weights(self) -> torch.Tensor:
        return self.result.spread(self.op.weight).permute(0, 3, 4, 2, 1).diag_embed()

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
        return pack_blocks(fold_output(bias, shifts, op.output_zero), shifts, tiles)

    def cycles(self, tile: Region) -> int:
        source = self.sources[0]
        return len(tile.blocks) * source.rows * source.columns * 2 * self.core.lanes

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        op, source, pixel = self.op, self.sources[0], range(1)
        pieces = list(
            product(range(source.rows), cut_evenly(range(source.columns), SUMMED_COLUMNS))
        )
        window = Window(source=self.result).fields(places.target, pixel, 0, pixel)["window"]
        for block, piece in product(tile.blocks, pieces):
            row, columns = piece
            first = piece == pieces[0]
            fields = {
                "source": places.sources[0].view(row, block, columns.start) | {"block_stride": 1},
                "target": places.target.view(0, block),
                "window": window,
                "weights": places.constants + (0 if first else CHANNEL_WORDS),
                "source_blocks": len(columns),
                "target_blocks": 1,
                "first": first,
                "last": piece == pieces[-1],
                "clamp": {"low": op.low, "high": op.high},
            }
            yield Command(POINTWISE, fields)
