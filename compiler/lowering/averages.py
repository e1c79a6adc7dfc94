"""The mean of a whole map, or of each of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch

from compiler.graph import Shape
from compiler.lowering.depthwise import ChannelStep
from compiler.lowering.finish import fold_output
from compiler.lowering.layout import Layout, Region, cut, cut_evenly
from compiler.lowering.pointwise import CHANNEL_WORDS, channel_words
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import Window
from compiler.ops.convolution import GlobalAverage
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE, POINTWISE
from rtl.isa.header import Engine

SUMMED_COLUMNS = 32


def average_step(
    op: GlobalAverage, sources: Sequence[Layout], shape: Shape, core: CoreConfig
) -> Step:
    step = AverageStep if Engine.DEPTHWISE in core.engines else DiagonalAverageStep
    return step(op, sources, shape, core)


def _rows_under(step: Step, rows: range) -> range:
    """The source's rows that these means are taken from."""
    return rows if step.op.by_row else range(step.sources[0].rows)


class AverageStep(ChannelStep):
    """A command for each mean."""

    uniform = True

    def __init__(
        self, op: GlobalAverage, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.splits_rows = op.by_row

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(_rows_under(self, tile.rows), tile.blocks)]

    def constants(self) -> bytes:
        return self._uniform(*self.op.multiplier(self.sources[0].shape))

    def cycles(self, tile: Region) -> int:
        rows, columns = len(_rows_under(self, range(1))), self.sources[0].columns
        return len(tile.rows) * self.sweep.cycles(rows, columns, len(tile.blocks))

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        block, columns = tile.blocks.start, range(self.sources[0].columns)
        for row in cut(tile.rows, 1):
            fields = {
                **self.window.fields(places.sources[0], _rows_under(self, row), block, columns),
                **self._fields(tile, places),
                "target": places.target.view(row.start, block),
                "reduce": 1,
            }
            yield Command(DEPTHWISE, fields)


class DiagonalAverageStep(Step):
    """Each command adds part of a row to each mean's sum, taking its columns as source blocks."""

    engine = Engine.POINTWISE
    any_order = True
    allows_gaps = True

    def __init__(
        self, op: GlobalAverage, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.result = replace(sources[0], rows=shape.rows, columns=1)
        self.splits_rows, self.block_step = op.by_row, 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(_rows_under(self, tile.rows), tile.blocks)]

    def constants(self) -> bytes:
        op, source, lanes = self.op, self.sources[0], self.core.lanes
        weight, shift = op.multiplier(source.shape)
        shifts = torch.full((1, lanes), shift)
        bias = torch.full_like(shifts, -op.input_zero * weight * op.pixels(source.shape))
        tile = torch.eye(lanes, dtype=torch.int8) * weight
        tiles = tile.repeat(1, min(source.columns, SUMMED_COLUMNS), 1)
        channels = channel_words(fold_output(bias, shifts, op.output_zero), shifts)
        return channels.numpy().tobytes() + tiles.numpy().tobytes()

    def cycles(self, tile: Region) -> int:
        tiles = len(tile.blocks) * self.op.pixels(self.sources[0].shape)
        return tiles * max(len(tile.rows), 2 * self.core.lanes)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        op, source, window = self.op, places.sources[0], Window.single(self.result)
        runs = cut_evenly(range(self.sources[0].columns), SUMMED_COLUMNS)
        pieces = list(product(_rows_under(self, range(1)), runs))
        batches = cut(tile.rows, self.core.accumulator_pixels)
        for block, rows, piece in product(tile.blocks, batches, pieces):
            row, columns = piece
            first, last = piece == pieces[0], piece == pieces[-1]
            fields = {
                "source": source.view(rows.start + row, block, columns.start) | {"block_stride": 1},
                "target": places.target.view(rows.start, block),
                "window": window.fields(source, rows, block, range(1))["window"],
                "weights": places.constants + (0 if first or last else CHANNEL_WORDS),
                "source_blocks": len(columns),
                "target_blocks": 1,
                "first": first,
                "last": last,
                "clamp": {"low": op.low, "high": op.high},
            }
            yield Command(POINTWISE, fields)
