"""Copies that rearrange a map, on the depthwise engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, ceil_div
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.sweeps import Sweep, uniform_constants
from compiler.lowering.window import Axis, Window
from compiler.ops.moves import Interleave, Upsample
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS


class WeaveStep(Step):
    """Writes each source pixel ``factors`` apart, once for each place between them."""

    engine = Engine.DEPTHWISE
    splits_rows = True
    allows_gaps = True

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

    def constants(self) -> bytes:
        return uniform_constants(self.result.blocks, self.core.lanes, 1, 0, 0)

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
                fields |= {
                    "target": target,
                    "target_step": along,
                    "weights": places.constants,
                    "channels": places.constants + self.result.blocks,
                    "blocks": len(tile.blocks),
                    "clamp": {"low": 0, "high": 255},
                }
                yield Command(DEPTHWISE, fields)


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
