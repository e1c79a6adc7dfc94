"""The engine's loops: over a box's blocks and bins, and over each bin's cells."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.pool import BOXES_PER_ROW
from rtl.lib.counting import count_down
from rtl.lib.ram import Ram
from rtl.pool.payloads import (
    BIN,
    BIN_INDEX,
    BOX,
    MORE,
    PATCH,
    SPAN,
    SPAN_ADDRESS,
    SPAN_WRITE,
    TAP,
    Part,
)


class BinWalker(Part):
    """Holds the tables of spans, and pairs them into a patch for each bin of each block.

    A bin of RoIAlign is four patches, one for each sample; with a single sample they are the same.
    The whole pipeline moves when ``patch.ready`` is set. ``closed`` pulses for each bin.
    """

    def __init__(self, *, general_layers: bool) -> None:
        super().__init__(
            {
                "write": In(SPAN_WRITE),
                "box": In(stream.Signature(BOX)),
                "bank": In(1),
                "patch": Out(stream.Signature(PATCH)),
                "closed": Out(1),
            },
            general_layers=general_layers,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, steps, advance = self.command, self.command.steps, self.patch.ready
        active = Signal()
        bank = Signal()
        sampled = Signal()
        sample = Signal(2)
        column = Signal(BIN_INDEX, reset_less=True)
        row = Signal(BIN_INDEX, reset_less=True)
        block = Signal(signed(len(command.blocks) + 1), reset_less=True)
        current = Signal(BIN, reset_less=True)

        m.d.comb += self.box.ready.eq(~active)
        m.d.sync += self.closed.eq(active & advance & current.last)

        # Between boxes every loop is held at its start.
        stepping = advance & current.last
        with m.If(~active | stepping):
            m.d.sync += count_down(column, command.columns.bins, restart=~active | column[-1])
        with m.If(~active | stepping & column[-1]):
            m.d.sync += count_down(row, command.rows.bins, restart=~active | row[-1])
        with m.If(~active | stepping & column[-1] & row[-1]):
            m.d.sync += count_down(block, command.blocks, restart=~active)
            next_block = current.block + command.source.block_stride
            m.d.sync += current.block.eq(Mux(active, next_block, command.source.address))
            m.d.sync += active.eq(Mux(active, ~block[-1], self.box.valid))

        with m.If(~active):
            blended = self.align & ~self.box.payload.blank
            m.d.sync += [bank.eq(self.bank), current.target.eq(self.box.payload.target)]
            m.d.sync += [sampled.eq(blended), current.last.eq(~blended)]
        with m.Elif(advance):
            with m.If(sampled):
                m.d.sync += [sample.eq(sample + 1), current.last.eq(sample == 2)]
            with m.If(current.last):
                step = Mux(column[-1], Mux(row[-1], steps.block, steps.row), steps.column)
                m.d.sync += current.target.eq(
                    current.target + (step if self.general_layers else BOXES_PER_ROW)
                )

        looked_up = Signal(PATCH)
        for name, index, half in (("columns", column, sample[0]), ("rows", row, sample[1])):
            m.submodules[name] = table = Ram(SPAN.size, 1 << SPAN_ADDRESS.size)
            address = Cat(half & command.two_samples, index[: SPAN_ADDRESS["index"].width], bank)
            m.d.comb += table.store(self.write.address, self.write.span, when=self.write[name])
            m.d.comb += [table.read.eq(advance), table.read_address.eq(address)]
            m.d.comb += looked_up[name].eq(table.read_data)

        looking = Signal()
        waiting = Signal(BIN, reset_less=True)
        patch = Signal(PATCH, reset_less=True)
        m.d.comb += [looked_up.bin.eq(waiting), self.patch.payload.eq(patch)]
        with m.If(advance):
            m.d.sync += [looking.eq(active), waiting.eq(current)]
            m.d.sync += [self.patch.valid.eq(looking), patch.eq(looked_up)]
        return m


class CellWalker(wiring.Component):
    """Visits a cell a cycle, row by row, with no gap from one patch to the next."""

    def __init__(self) -> None:
        super().__init__({"patch": In(stream.Signature(PATCH)), "tap": Out(stream.Signature(TAP))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        patch = self.patch.payload
        tap = Signal(TAP, reset_less=True)
        columns = Signal(SPAN, reset_less=True)
        across = Signal(MORE, init=-1)
        down = Signal(MORE, init=-1)
        finished = across[-1] & down[-1]
        m.d.comb += [
            self.patch.ready.eq(self.tap.ready & finished),
            self.tap.payload.eq(tap),
            self.tap.payload.bin.last.eq(tap.bin.last & finished),
        ]
        with m.If(self.tap.ready):
            with m.If(~across[-1]):
                m.d.sync += [tap.column.cell.eq(tap.column.cell + 1), tap.column.far.eq(1)]
                m.d.sync += across.eq(across - 1)
            with m.Elif(~down[-1]):
                m.d.sync += [tap.column.cell.eq(columns.first), tap.column.far.eq(0)]
                m.d.sync += [tap.row.cell.eq(tap.row.cell + 1), tap.row.far.eq(1)]
                m.d.sync += [across.eq(columns.more), down.eq(down - 1)]
            with m.Else():
                for axis, span, left in (
                    (tap.row, patch.rows, down),
                    (tap.column, patch.columns, across),
                ):
                    m.d.sync += [axis.cell.eq(span.first), axis.fraction.eq(span.fraction)]
                    m.d.sync += [axis.far.eq(0), left.eq(span.more)]
                    m.d.sync += left[-1].eq(span.more[-1] | ~self.patch.valid)
                m.d.sync += [columns.eq(patch.columns), tap.bin.eq(patch.bin)]
                m.d.sync += self.tap.valid.eq(self.patch.valid)
        return m
