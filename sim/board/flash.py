"""An SPI NOR flash that knows one instruction, Read Data, as any maker's datasheet gives it."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.flash import FLASH_PINS
from rtl.lib.pipeline import delay

READ_DATA, ADDRESS_BITS = 0x03, 24
CHIP_BYTES = 1 << ADDRESS_BITS
ERASED = 0xFF


class FlashModel(wiring.Component):
    """Takes bits on rising edges and gives them after falling ones, top bit first.

    The harness answers ``cell`` with ``cell_read``. An output that is not driven reads as one.
    """

    pins: In(FLASH_PINS)
    cell: Out(ADDRESS_BITS)
    cell_read: In(8)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins, instruction, bit = self.pins, Signal(8), Signal(3)
        taken, before = Signal(range(8 + ADDRESS_BITS + 1)), delay(m, pins.clock)
        addressed = taken == 8 + ADDRESS_BITS
        with m.If(~pins.select):
            m.d.sync += [taken.eq(0), bit.eq(0), pins.cipo.eq(1)]
        with m.Elif(pins.clock & ~before & ~addressed):
            opening = Cat(self.cell, instruction)
            m.d.sync += [opening.eq(Cat(pins.copi, opening)), taken.eq(taken + 1)]
        with m.Elif(before & ~pins.clock & addressed):
            level = self.cell_read.bit_select(~bit, 1)
            m.d.sync += pins.cipo.eq(Mux(instruction == READ_DATA, level, 1))
            m.d.sync += Cat(bit, self.cell).eq(Cat(bit, self.cell) + 1)
        return m
