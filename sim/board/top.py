"""The design that the emulator simulates."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.io.link.uart import RATE_BITS, Receiver, Transmitter
from rtl.io.sdram.chip import SDRAM_PINS, Command
from rtl.system import LEDS, System
from sim.board.sdram import SdramModel


def io_registers(m: Module, inside: Any, pads: Any) -> None:
    """Join two sets of ``SDRAM_PINS`` as the FPGA's I/O cells do."""
    for name, member in SDRAM_PINS.members.items():
        near, far = getattr(inside, name), getattr(pads, name)
        m.d.sync += far.eq(near) if member.flow == Out else near.eq(far)


class _WithIoCells(wiring.Component):
    def __init__(self, system: System) -> None:
        self._system = system
        super().__init__(system.signature)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.system = system = self._system
        io_registers(m, system.sdram, self.sdram)
        m.d.comb += [system.bit_rate.eq(self.bit_rate), system.rx.eq(self.rx)]
        m.d.comb += [self.tx.eq(system.tx), self.leds.eq(system.leds)]
        return m


class Fpga(NamedTuple):
    build: Callable[[], wiring.Component]
    """Gives the ports of a ``System``, as they are at the pads."""
    key: str
    """Tells this design from others in the simulator's cache."""
    clock_hz: float

    @classmethod
    def around(cls, core: Callable[..., Any], target: Target, *, clock_hz: float) -> "Fpga":
        """The system's RTL, with a ``core`` that is made as ``rtl.core.Core`` is."""

        def build() -> wiring.Component:
            made = core(target.core, target.memory.size_bytes)
            return _WithIoCells(System(made, target, clock_hz=clock_hz))

        return cls(build, repr((inspect.getsource(core), target)), clock_hz)


class EmulatedBoard(wiring.Component):
    """The FPGA, its SDRAM chip, and the UART of the board's USB bridge."""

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

    def __init__(self, fpga: Fpga) -> None:
        self._fpga: Any = fpga.build()
        self._chip = SdramModel(clock_hz=fpga.clock_hz)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fpga = fpga = self._fpga
        m.submodules.chip = chip = self._chip
        m.submodules.transmitter = transmitter = Transmitter()
        m.submodules.receiver = receiver = Receiver()
        wiring.connect(m, fpga.sdram, chip.pins)
        # Inputs go straight to registers, which spares the simulator a pass over the whole design.
        m.d.sync += [
            rate.eq(self.bit_rate) for rate in (fpga.bit_rate, transmitter.rate, receiver.rate)
        ]
        m.d.comb += [
            transmitter.i.payload.eq(self.send_byte),
            transmitter.i.valid.eq(self.send_valid),
            self.send_ready.eq(transmitter.i.ready),
            fpga.rx.eq(transmitter.line),
            receiver.line.eq(fpga.tx),
            self.received_byte.eq(receiver.o.payload),
            self.received_valid.eq(receiver.o.valid),
            self.cell.eq(chip.cell),
            chip.cell_read.eq(self.cell_read),
            self.cell_write.eq(chip.cell_write),
            self.store.eq(chip.store),
            self.accessing.eq(chip.pins.command.matches(Command.READ, Command.WRITE)),
            self.breach.eq(chip.breach),
            self.leds.eq(fpga.leds),
        ]
        return m
