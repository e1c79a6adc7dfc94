"""Byte tables, on the table engine."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region, unwrapped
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
        source, target = places.sources[0], places.target
        words = len(tile.blocks) * self.result.columns
        for rows in unwrapped(tile.rows, source, target):
            fields: dict[str, object] = {
                "table": places.constants,
                "words": words,
                "rows": len(rows),
            }
            for name, operand in (("source", source), ("target", target)):
                address = operand.address(rows.start, tile.blocks.start)
                fields[name] = {"address": address, "step": operand.row_stride - (words - 1)}
            yield Command(TABLE, fields)
