"""The design that the emulator simulates."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.link.uart import RATE_BITS, Receiver, Transmitter
from rtl.sdram import Command
from rtl.system import LEDS, System
from sim.board.sdram import SdramModel, wire_up


class EmulatedBoard(wiring.Component):
    """The system, its SDRAM chip, and the UART of the board's USB bridge."""

    bit_rate: In(RATE_BITS)
    send_byte: In(8)
    send_valid: In(1)
    send_ready: Out(1)
    received_byte: Out(8)
    received_valid: Out(1)
    cell: Out(24)
    cell_read: In(16)
    cell_write: Out(16)
    store: Out(1)
    accessing: Out(1)
    breach: Out(8)
    leds: Out(LEDS.size)

    def __init__(self, core: wiring.Component, target: Target, *, clock_hz: float) -> None:
        self._system = System(core, target, clock_hz=clock_hz)
        self._chip = SdramModel(clock_hz=clock_hz)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.system = system = self._system
        m.submodules.chip = chip = self._chip
        m.submodules.transmitter = transmitter = Transmitter()
        m.submodules.receiver = receiver = Receiver()
        wire_up(m, system.sdram, chip)
        # Inputs go straight to registers, which spares the simulator a pass over the whole design.
        m.d.sync += [
            rate.eq(self.bit_rate) for rate in (system.bit_rate, transmitter.rate, receiver.rate)
        ]
        m.d.comb += [
            transmitter.i.payload.eq(self.send_byte),
            transmitter.i.valid.eq(self.send_valid),
            self.send_ready.eq(transmitter.i.ready),
            system.rx.eq(transmitter.line),
            receiver.line.eq(system.tx),
            self.received_byte.eq(receiver.o.payload),
            self.received_valid.eq(receiver.o.valid),
            self.cell.eq(chip.cell),
            chip.cell_read.eq(self.cell_read),
            self.cell_write.eq(chip.cell_write),
            self.store.eq(chip.store),
            self.accessing.eq(chip.pins.command.as_value().matches(Command.READ, Command.WRITE)),
            self.breach.eq(chip.breach),
            self.leds.eq(system.leds),
        ]
        return m
