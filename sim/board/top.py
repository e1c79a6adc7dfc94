"""The design that the emulator simulates."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from amaranth.hdl import Cat, ClockDomain, ClockSignal, DomainRenamer, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.config import Target
from rtl.io.link.protocol import Bus
from rtl.io.link.uart import FASTEST_RATE, RATE_BITS, Receiver, Transmitter
from rtl.io.sdram.chip import SDRAM_PINS, Command
from rtl.system import LEDS, Fitted, System
from sim.board.flash import FlashModel
from sim.board.sdram import FAULTS, SdramModel


def io_registers(m: Module, inside: Any, pads: Any) -> None:
    """Join two sets of ``SDRAM_PINS`` as the FPGA's I/O cells do."""
    for name, member in SDRAM_PINS.members.items():
        near, far = getattr(inside, name), getattr(pads, name)
        m.d.sync += far.eq(near) if member.flow == Out else near.eq(far)


class _WithIoCells(wiring.Component):
    def __init__(self, system: System) -> None:
        self._system: Any = system
        super().__init__(system.signature)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.system = system = self._system
        io_registers(m, system.memory, self.memory)
        m.d.comb += self.leds.eq(system.leds)
        for name in self.signature.members:
            if name not in ("memory", "leds"):
                wiring.connect(m, getattr(system, name), wiring.flipped(getattr(self, name)))
        return m


class Fpga(NamedTuple):
    build: Callable[[], wiring.Component]
    """Gives the ports of a ``System``, as they are at the pads."""
    key: str
    """Tells this design from others in the simulator's cache."""
    clocks: Clocks

    @classmethod
    def around(
        cls, core: Callable[..., Any], target: Target, fitted: Fitted, clocks: Clocks
    ) -> "Fpga":
        """The system's RTL, with a ``core`` that is made as ``rtl.core.Core`` is."""

        def build() -> wiring.Component:
            made = core(target.core, target.memory.size_bytes)
            return _WithIoCells(System(made, target, fitted, clocks))

        return cls(build, repr((inspect.getsource(core), target, fitted)), clocks)


class EmulatedBoard(wiring.Component):
    """The FPGA, its SDRAM and flash, and the UART of the board's USB bridge.

    The other parts' pins come out, packed into words, for models in Python.
    """

    bit_rate: In(RATE_BITS)
    slow: In(1)
    pll: Out(3)
    faults: In(FAULTS.size)
    send_byte: In(8)
    send_valid: In(1)
    send_ready: Out(1)
    received_byte: Out(8)
    received_valid: Out(1)
    cell: Out(24)
    cell_read: In(16)
    cell_write: Out(16)
    store: Out(1)
    flash_cell: Out(24)
    flash_read: In(8)
    accessing: Out(1)
    breach: Out(8)
    leds: Out(LEDS.size)
    buses: Out(3 * len(Bus))
    bus_levels: In(len(Bus))
    rmii_clock: In(1)
    rmii_in: In(3)
    rmii_out: Out(3)
    tmds_clock: In(1)
    tmds: Out(8)
    xclk: Out(1)
    camera: In(11)

    def __init__(self, fpga: Fpga) -> None:
        self._fpga: Any = fpga.build()
        self._chip = SdramModel(fpga.clocks)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Like the bitstream, it has no reset but the one that it starts with.
        m.domains.core = ClockDomain(reset_less=True)
        m.d.comb += ClockSignal("core").eq(ClockSignal())
        fpga = self._fpga
        m.submodules.fpga = DomainRenamer("core")(fpga)
        m.submodules.chip = chip = self._chip
        m.submodules.transmitter = transmitter = Transmitter()
        m.submodules.receiver = receiver = Receiver()
        wiring.connect(m, fpga.memory, chip.pins)
        # Inputs go straight to registers, which spares the simulator a pass over the whole design.
        m.d.sync += [
            transmitter.rate.eq(self.bit_rate),
            receiver.rate.eq(self.bit_rate),
            fpga.serial.hurried.eq(self.bit_rate == FASTEST_RATE),
            chip.faults.eq(self.faults),
        ]
        m.d.comb += [
            transmitter.i.payload.eq(self.send_byte),
            transmitter.i.valid.eq(self.send_valid),
            self.send_ready.eq(transmitter.i.ready),
            fpga.serial.rx.eq(transmitter.line),
            receiver.line.eq(fpga.serial.tx),
            self.received_byte.eq(receiver.o.payload),
            self.received_valid.eq(receiver.o.valid),
            self.cell.eq(chip.cell),
            chip.cell_read.eq(self.cell_read),
            chip.slow.eq(self.slow),
            self.cell_write.eq(chip.cell_write),
            self.store.eq(chip.store),
            self.accessing.eq(chip.pins.command.matches(Command.READ, Command.WRITE)),
            self.breach.eq(chip.breach),
            self.leds.eq(fpga.leds),
        ]
        self._connect_parts(m, fpga)
        return m

    def _connect_parts(self, m: Module, fpga: Any) -> None:
        fitted = fpga.signature.members
        for name in "rmii", "tmds":
            m.domains += ClockDomain(name, reset_less=True)
            m.d.comb += ClockSignal(name).eq(getattr(self, f"{name}_clock"))
        if "pll" in fitted:
            m.d.sync += self.pll.eq(Cat(fpga.pll.step, fpga.pll.earlier, fpga.pll.give_up))
            m.d.comb += [
                fpga.pll.slow.eq(self._chip.slow),
                self._chip.stopping.eq(fpga.pll.give_up),
            ]
        if "buses" in fitted:
            m.d.comb += self.buses.eq(Cat(fpga.buses.clock, fpga.buses.data_out, fpga.buses.drive))
            m.d.comb += fpga.buses.data_in.eq(self.bus_levels)
        if "ethernet" in fitted:
            pins = fpga.ethernet
            m.d.rmii += Cat(pins.rxd, pins.crs_dv).eq(self.rmii_in)
            m.d.rmii += self.rmii_out.eq(Cat(pins.txd, pins.tx_en))
        if "live" in fitted:
            pins, dvi = fpga.live.camera, fpga.live.dvi
            m.d.sync += Cat(pins.data, pins.pclk, pins.href, pins.vsync).eq(self.camera)
            m.d.sync += self.xclk.eq(pins.xclk[0])
            m.d.tmds += self.tmds.eq(Cat(dvi.blue, dvi.green, dvi.red, dvi.clock))
        if "flash" in fitted:
            m.submodules.flash = flash = FlashModel()
            wiring.connect(m, fpga.flash, flash.pins)
            m.d.comb += [self.flash_cell.eq(flash.cell), flash.cell_read.eq(self.flash_read)]
            with m.If(fpga.flash.select):
                m.d.comb += self.accessing.eq(1)
