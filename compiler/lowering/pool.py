"""Sliding windows and RoIs, on the pooling engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from compiler.errors import UserError
from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, cut, unwrapped
from compiler.lowering.step import Command, Places, Step
from compiler.ops.pool import MaxPool, RoiAlign, RoiOp
from rtl.config import CoreConfig
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.pool import (
    AREA_BITS,
    BOXES_PER_ROW,
    FRACTION_BITS,
    MAX_MAP_ROWS,
    MAX_WINDOWS,
    POOL,
    PoolMode,
)

COMMAND_CYCLES = 70
BOX_CYCLES = 90
"""To fetch and scale one box, which overlaps the pooling of the box before."""
ALIGN_BIN_CYCLES = 38
"""On average, for 16 taps."""


def _steps(**steps: int) -> dict[str, int]:
    return {name: step % (1 << ADDRESS_BITS) for name, step in steps.items()}


class MaxPoolStep(Step):
    engine = Engine.POOL
    splits_rows = True
    any_order = True

    def __init__(
        self, op: MaxPool, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        if not core.general_layers:
            raise UserError(f"{self.name}: this board's core has no max pooling")
        self.result = replace(sources[0], rows=shape.rows, columns=shape.columns)
        self.block_step = 1

    def _cells(self, axis: int, windows: range) -> range:
        """The real cells under these windows."""
        stride, kernel = self.op.stride[axis], self.op.kernel[axis]
        size = (self.sources[0].rows, self.sources[0].columns)[axis]
        first = windows.start * stride - self.op.padding[axis]
        return range(max(first, 0), min(first + (len(windows) - 1) * stride + kernel, size))

    def _axis(self, axis: int, windows: range) -> dict[str, int]:
        stride = self.op.stride[axis]
        return {
            "cells": len(self._cells(axis, windows)),
            "bins": len(windows),
            "kernel": self.op.kernel[axis],
            "stride": stride,
            "padding": max(self.op.padding[axis] - windows.start * stride, 0),
        }

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(self._cells(0, tile.rows), tile.blocks)]

    def cycles(self, tile: Region) -> int:
        rows, columns, blocks = len(tile.rows), self.result.columns, len(tile.blocks)
        cutting = rows * (self.op.stride[0] + 1) + columns * (self.op.stride[1] + 1)
        return COMMAND_CYCLES + cutting + rows * columns * blocks * math.prod(self.op.kernel)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        source, target, blocks = places.sources[0], places.target, tile.blocks
        most_rows = min((MAX_MAP_ROWS - self.op.kernel[0]) // self.op.stride[0] + 1, MAX_WINDOWS)
        bands = [band for lap in unwrapped(tile.rows, target) for band in cut(lap, most_rows)]
        for rows, columns in product(bands, cut(range(self.result.columns), MAX_WINDOWS)):
            next_row = target.row_stride - (len(columns) - 1)
            next_block = target.columns - len(rows) * target.row_stride + next_row
            corner = self._cells(0, rows).start, blocks.start, self._cells(1, columns).start
            fields = {
                "mode": PoolMode.WINDOW_MAX,
                "source": source.view(*corner),
                "rows": self._axis(0, rows),
                "columns": self._axis(1, columns),
                "blocks": len(blocks),
                "target": target.address(rows.start, blocks.start, columns.start),
                "steps": _steps(column=1, row=next_row, block=next_block),
            }
            yield Command(POOL, fields)


class RoiStep(Step):
    """The result is [row of boxes][source block][bin][box]. Each level is a command of its own."""

    engine = Engine.POOL
    splits_rows = True

    def __init__(
        self, op: RoiOp, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.align = isinstance(op, RoiAlign)
        self.areas = [0, *op.area_thresholds, 1 << AREA_BITS]
        self.levels = len(self.areas) - 1
        if not core.general_layers and (self.align or self.levels > 1):
            raise UserError(f"{self.name}: this board's core has only single-level RoI max pooling")
        self.bins = self.block_step = math.prod(op.size)
        channel = torch.arange(shape.channels) // self.bins
        block = channel // core.lanes * self.bins + torch.arange(shape.channels) % self.bins
        slots = block * core.lanes + channel % core.lanes
        self.result = replace(self.result, blocks=sources[1].blocks * self.bins, slots=slots)

    def _source_blocks(self, tile: Region) -> range:
        return range(tile.blocks.start // self.bins, tile.blocks.stop // self.bins)

    def needs(self, tile: Region) -> Sequence[Region]:
        boxes, *maps = self.sources
        return [boxes.whole, *(Region(range(m.rows), self._source_blocks(tile)) for m in maps)]

    def cycles(self, tile: Region) -> int:
        """Real times depend on the boxes. This takes each to be half the coarsest map a side."""
        source, (rows, columns) = self.sources[self.levels], self.op.size
        if self.align:
            block = self.bins * ALIGN_BIN_CYCLES
        else:
            block = (source.rows // 2 + rows) * (source.columns // 2 + columns)
        box = max(block * len(self._source_blocks(tile)), BOX_CYCLES * self.levels)
        return (COMMAND_CYCLES + BOX_CYCLES) * self.levels + len(tile.rows) * BOXES_PER_ROW * box

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        for rows, level in product(unwrapped(tile.rows, places.target), range(self.levels)):
            part = Region(rows, tile.blocks)
            fields = self._box_fields(part, places) | self._level_fields(part, places, level)
            yield Command(POOL, fields)

    def _box_fields(self, tile: Region, places: Places) -> dict[str, Any]:
        first = tile.rows.start * BOXES_PER_ROW
        step, box_row = BOXES_PER_ROW, places.target.row_stride - (BOXES_PER_ROW - 1)
        return {
            "mode": PoolMode.ROI_ALIGN if self.align else PoolMode.ROI_MAX,
            "two_samples": self.align and self.op.sampling_ratio == 2,
            "zero": self.op.zero,
            "boxes": places.sources[0].address(column=first),
            "box_count": min(tile.rows.stop * BOXES_PER_ROW, self.sources[0].columns) - first,
            "target": places.target.address(tile.rows.start, tile.blocks.start),
            "steps": _steps(column=step, row=step, block=step, box_row=box_row),
        }

    def _level_fields(self, tile: Region, places: Places, level: int) -> dict[str, Any]:
        source, blocks = self.sources[1 + level], self._source_blocks(tile)
        return {
            "source": places.sources[1 + level].view(block=blocks.start),
            "blocks": len(blocks),
            "rows": {"cells": source.rows, "bins": self.op.size[0]},
            "columns": {"cells": source.columns, "bins": self.op.size[1]},
            "shift": int(math.log2(self.op.strides[level])) + (0 if self.align else FRACTION_BITS),
            "least_area": self.areas[level],
            "greatest_area": self.areas[level + 1] - 1,
        }
