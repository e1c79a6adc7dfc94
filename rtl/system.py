"""Everything on a board's FPGA but the PLL and the I/O cells: core, SDRAM controller and link."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.io.link.commands import Commands
from rtl.io.link.framing import Deframer, Framer
from rtl.io.link.uart import RATE_BITS, Receiver, Transmitter
from rtl.io.sdram import SdramController
from rtl.io.sdram.chip import SDRAM_PINS
from rtl.isa.header import Status
from rtl.lib.pipeline import Skid, delay, forward
from rtl.lib.ports import MEMORY_PORT

LEDS = data.StructLayout(
    {"busy": 1, "error": 1, "memory_ready": 1, "frame_dropped": 1, "status": Status}
)


class MemorySwitch(wiring.Component):
    """Gives memory to the core while it is busy, and to the host otherwise.

    It also puts a register on each of the core's streams.
    """

    core_busy: In(1)
    core: In(MEMORY_PORT)
    host: In(MEMORY_PORT)
    memory: Out(MEMORY_PORT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        core, host, memory, busy = self.core, self.host, self.memory, self.core_busy
        self._merge(m, core.request, host.request, memory.request)
        self._merge(m, core.write, host.write, memory.write)

        m.submodules.read = read = Skid(len(memory.read.payload))
        forward(m, read.o, core.read)
        m.d.comb += [
            read.i.payload.eq(memory.read.payload),
            read.i.valid.eq(memory.read.valid & busy),
            host.read.payload.eq(memory.read.payload),
            host.read.valid.eq(memory.read.valid & ~busy),
            memory.read.ready.eq(Mux(busy, read.i.ready, host.read.ready)),
        ]
        m.d.sync += [
            core.written.eq(memory.written & busy),
            host.written.eq(memory.written & ~busy),
        ]
        return m

    def _merge(
        self, m: Module, core: stream.Interface, host: stream.Interface, o: stream.Interface
    ) -> None:
        # One payload in two cycles is twice what the memory can take.
        busy = self.core_busy
        m.d.comb += [core.ready.eq(~o.valid & busy), host.ready.eq(~o.valid & ~busy)]
        with m.If(~o.valid):
            m.d.sync += [
                Value.cast(o.payload).eq(Mux(busy, core.payload, host.payload)),
                o.valid.eq(Mux(busy, core.valid, host.valid)),
            ]
        with m.Elif(o.ready):
            m.d.sync += o.valid.eq(0)


class System(wiring.Component):
    """``core``, which has the ports of ``rtl.core.Core``, between SDRAM and a serial port."""

    bit_rate: In(RATE_BITS)
    rx: In(1, init=1)
    tx: Out(1, init=1)
    sdram: Out(SDRAM_PINS)
    leds: Out(LEDS)

    def __init__(self, core: wiring.Component, target: Target, *, clock_hz: float) -> None:
        self._core, self._target, self._clock_hz = core, target, clock_hz
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        core: Any = self._core
        m.submodules.core = core
        m.submodules.receiver = receiver = Receiver()
        m.submodules.deframer = deframer = Deframer()
        m.submodules.commands = commands = Commands(self._target, clock_hz=self._clock_hz)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter()
        m.submodules.switch = switch = MemorySwitch()
        m.submodules.sdram = sdram = SdramController(clock_hz=self._clock_hz)

        wiring.connect(m, receiver.o, deframer.i)
        wiring.connect(m, deframer.o, commands.request)
        wiring.connect(m, commands.reply, framer.i)
        wiring.connect(m, framer.o, transmitter.i)
        wiring.connect(m, commands.memory, switch.host)
        wiring.connect(m, core.memory, switch.core)
        wiring.connect(m, switch.memory, sdram.memory)
        wiring.connect(m, sdram.pins, wiring.flipped(self.sdram))
        m.d.comb += [
            receiver.rate.eq(self.bit_rate),
            transmitter.rate.eq(self.bit_rate),
            receiver.line.eq(self.rx),
            self.tx.eq(transmitter.line),
        ]

        control = commands.control
        for name, member in control.signature.members.items():
            near, far = getattr(control, name), getattr(core.control, name)
            m.d.sync += far.eq(near) if member.flow == Out else near.eq(far)
        m.d.sync += switch.core_busy.eq(core.control.busy)

        leds = Signal(LEDS)
        m.d.comb += [
            leds.busy.eq(control.busy),
            leds.error.eq(control.status != Status.OK),
            leds.memory_ready.eq(sdram.ready),
            leds.frame_dropped.eq(deframer.dropped),
            leds.status.eq(control.status),
            self.leds.eq(delay(m, leds)),
        ]
        return m
