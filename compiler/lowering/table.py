"""Byte tables, on the table engine."""

from collections.abc import Iterator, Sequence

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region
from compiler.lowering.step import Command, Places, Step
from compiler.ops.table import Table
from rtl.config import CoreConfig
from rtl.isa.header import Engine
from rtl.isa.table import TABLE, TABLE_BYTES, TABLE_BYTES_PER_CYCLE

COMMAND_CYCLES = 40 + TABLE_BYTES // TABLE_BYTES_PER_CYCLE


class TableStep(Step):
    engine = Engine.TABLE
    splits_rows = True
    any_order = True

    def __init__(
        self, op: Table, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.result = sources[0]
        self.block_step = 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [tile]

    def constants(self) -> bytes:
        return self.op.table.numpy().tobytes()

    def cycles(self, tile: Region) -> int:
        words = len(tile.rows) * len(tile.blocks) * self.result.columns
        return COMMAND_CYCLES + words * self.core.lanes // TABLE_BYTES_PER_CYCLE

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        """One command for each stretch of rows that is unbroken in both source and target."""
        row_words = len(tile.blocks) * self.result.columns
        stretches: list[list[int]] = []
        ends = None
        for row in tile.rows:
            source = places.sources[0].address(row, tile.blocks.start)
            target = places.target.address(row, tile.blocks.start)
            if (source, target) != ends:
                stretches.append([source, target, 0])
            stretches[-1][-1] += row_words
            ends = (source + row_words, target + row_words)
        for source, target, words in stretches:
            fields = {"table": places.constants, "source": source, "target": target, "words": words}
            yield Command(TABLE, fields)


STEPS = {Table: TableStep}
