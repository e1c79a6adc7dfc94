"""Copies that rearrange a map, on the depthwise engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, product

import torch

from compiler.graph import Op, Shape
from compiler.lowering.layout import Layout, Region, ceil_div
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.sweeps import Sweep, uniform_constants
from compiler.lowering.window import Axis, Window
from compiler.ops.moves import Interleave, Upsample
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE
from rtl.isa.encoding import Fields
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS


class _Copy(Step):
    engine = Engine.DEPTHWISE
    splits_rows = True
    allows_gaps = True

    def constants(self) -> bytes:
        return uniform_constants(self.result.blocks, self.core.lanes, 1, 0, 0)

    def _common(self, places: Places, blocks: int) -> Fields:
        return {
            "weights": places.constants,
            "channels": places.constants + self.result.blocks,
            "blocks": blocks,
            "clamp": {"low": 0, "high": 255},
        }


class ConcatStep(_Copy):
    """Copies whole blocks, so each piece's unused lanes stay as gaps among the channels.

    ``channels`` says, for each source, which channels of the result it holds.
    """

    any_order = True

    def __init__(
        self,
        op: Op,
        sources: Sequence[Layout],
        shape: Shape,
        core: CoreConfig,
        channels: Sequence[Sequence[int]],
    ) -> None:
        super().__init__(op, sources, shape, core)
        *self._starts, blocks = accumulate((len(source.used) for source in sources), initial=0)
        slots = torch.empty(shape.channels, dtype=torch.long)
        for source, held, start in zip(sources, channels, self._starts, strict=True):
            slots[held] = source.trimmed().slots + start * core.lanes
        self.result = replace(self.result, blocks=blocks, slots=slots)
        self._sweep = Sweep(Window.single(self.result), core)

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(tile.rows, source.used) for source in self.sources]

    def cycles(self, tile: Region) -> int:
        return self._sweep.cycles(len(tile.rows), self.result.columns, self.result.blocks)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        columns = range(self.result.columns)
        for source, operand, start in zip(self.sources, places.sources, self._starts, strict=True):
            for part, fields in self._sweep.commands(
                operand, tile.rows, source.used.start, columns
            ):
                fields["target"] = places.target.view(tile.rows.start, start, part.start)
                yield Command(DEPTHWISE, {**fields, **self._common(places, len(source.used))})


class WeaveStep(_Copy):
    """Writes each source pixel ``factors`` apart, once for each place between them."""

    def __init__(
        self, op: Interleave | Upsample, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.result = replace(sources[0], rows=shape.rows, columns=shape.columns)
        self.block_step = 1
        self._factors: Sequence[int] = op.factors
        self._sweep = Sweep(Window.single(sources[0]), core)

    def needs(self, tile: Region) -> Sequence[Region]:
        factor = self.op.factors[0]
        rows = range(tile.rows.start // factor, ceil_div(tile.rows.stop, factor))
        return [Region(rows, tile.blocks)] * len(self.sources)

    def cycles(self, tile: Region) -> int:
        (down, along), rows = self._factors, len(tile.rows)
        count, columns = min(rows, down), self.result.columns // along
        return count * along * self._sweep.cycles(rows / count, columns, len(tile.blocks))

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        (down, along), block = self._factors, tile.blocks.start
        columns = range(self.result.columns // along)
        for row, column in product(tile.rows[:down], range(along)):
            source = places.sources[(row % down * along + column) % len(self.sources)]
            rows = range(row // down, ceil_div(tile.rows.stop - row % down, down))
            for part, fields in self._sweep.commands(source, rows, block, columns):
                target = places.target.view(row, block, part.start * along + column)
                target["row_stride"] = target["row_stride"] * down % (1 << ADDRESS_BITS)
                fields |= {"target": target, "target_step": along}
                yield Command(DEPTHWISE, {**fields, **self._common(places, len(tile.blocks))})


class UpsampleStep(WeaveStep):
    """Along an axis of one pixel, such as a global average's, the window stands still instead."""

    any_order = True

    def __init__(
        self, op: Upsample, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        cells = sources[0].shape[1:]
        self._sweep = Sweep(Window(*(Axis(n, stride=int(n > 1)) for n in cells)), core)
        self._factors = [
            factor if n > 1 else 1 for factor, n in zip(op.factors, cells, strict=True)
        ]
