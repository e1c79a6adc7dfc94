"""Byte tables, and the copies that join maps, on the table engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import torch
import torch.nn.functional as F

from compiler.graph import Op, Shape
from compiler.lowering.layout import Layout, Operand, Region, unwrapped
from compiler.lowering.step import Command, Places, Step
from compiler.ops.table import Table
from rtl.config import CoreConfig
from rtl.isa.header import Engine
from rtl.isa.table import TABLE, TABLE_CYCLES_PER_WORD, TABLE_ROW_BYTES, TABLE_WORDS

COMMAND_CYCLES = 40 + TABLE_WORDS * TABLE_CYCLES_PER_WORD
SAME_BYTES = torch.arange(256, dtype=torch.uint8)
"""The table that makes a copy."""


def table_words(table: torch.Tensor, lanes: int) -> bytes:
    spare = lanes // TABLE_CYCLES_PER_WORD - TABLE_ROW_BYTES
    return F.pad(table.view(-1, TABLE_ROW_BYTES), (0, spare)).numpy().tobytes()


def table_cycles(words: int) -> int:
    return COMMAND_CYCLES + words * TABLE_CYCLES_PER_WORD


class TableStep(Step):
    engine = Engine.TABLE
    splits_rows = True
    any_order = True
    allows_gaps = True
    overwrites = 0

    def __init__(
        self, op: Table, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.result = sources[0]
        self.block_step = 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [tile]

    def constants(self) -> bytes:
        return table_words(self.op.table, self.core.lanes)

    def cycles(self, tile: Region) -> int:
        return table_cycles(len(tile.rows) * len(tile.blocks) * self.result.columns)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        return _look_up(places, places.sources[0], tile, tile.blocks.start)


class ConcatStep(Step):
    """Copies whole blocks, so each piece's unused lanes stay as gaps among the channels.

    ``channels`` says, for each source, which channels of the result it holds.
    """

    engine = Engine.TABLE
    splits_rows = True
    any_order = True
    allows_gaps = True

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

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(tile.rows, source.used) for source in self.sources]

    def constants(self) -> bytes:
        return table_words(SAME_BYTES, self.core.lanes)

    def cycles(self, tile: Region) -> int:
        words = len(tile.rows) * self.result.columns
        return sum(table_cycles(words * len(source.used)) for source in self.sources)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        for source, need, start in zip(places.sources, self.needs(tile), self._starts, strict=True):
            yield from _look_up(places, source, need, start)


def _look_up(places: Places, source: Operand, region: Region, start: int) -> Iterator[Command]:
    """Send a region of the source through the table, to the target's blocks from ``start`` on."""
    words, target = len(region.blocks) * source.columns, places.target
    for rows in unwrapped(region.rows, source, target):
        fields: dict[str, object] = {"table": places.constants, "words": words, "rows": len(rows)}
        for name, operand, block in (
            ("source", source, region.blocks.start),
            ("target", target, start),
        ):
            address = operand.address(rows.start, block)
            fields[name] = {"address": address, "step": operand.row_stride - (words - 1)}
        yield Command(TABLE, fields)
