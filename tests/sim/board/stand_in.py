"""A tiny core with the real one's ports, so that a board compiles for simulation in seconds."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import SEARCHING
from rtl.config import TARGETS
from rtl.isa.header import Status
from rtl.lib.ports import BURST_BEATS, CONTROL_PORT, MEMORY_PORT, transfer
from rtl.system import Fitted
from sim.board.emulator import Emulator
from sim.board.top import Fpga

TARGET = TARGETS["ulx3s-25f"]
BYTES = BURST_BEATS * 8
FAULTS_AT = 0x7F00
HANGS_AT = 0x7E00
DAWDLES_AT = 0x7D00
CRAWLS_AT = 0x7C00


def result(content):
    """What one run makes of the ``BYTES`` at its entry; a second run would change them again."""
    beats = (content[n : n + 8] for n in range(0, len(content), 8))
    return b"".join(beat[1:] + bytes([beat[0] ^ 0xFF]) for beat in beats)


class StandIn(wiring.Component):
    memory: Out(MEMORY_PORT)
    control: In(CONTROL_PORT)

    def __init__(self, config=None, memory_bytes=None):
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        control, memory, request = self.control, self.memory, self.memory.request
        cycles, beat, started = Signal(32), Signal(range(BURST_BEATS)), Signal.like(control.entry)
        m.d.sync += control.counter.eq(Mux(control.counter_index, control.counter_index, cycles))
        m.d.sync += cycles.eq(cycles + control.busy)
        m.d.comb += [control.busy.eq(1), request.payload.address.eq(Cat(beat, started[5:]))]
        with m.If(memory.write.ready):
            m.d.sync += memory.write.valid.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += control.busy.eq(0)
                with m.If(control.start):
                    m.d.sync += [started.eq(control.entry), cycles.eq(0), control.status.eq(0)]
                    m.next = "begin"
            with m.State("begin"), m.Switch(started):
                with m.Case(FAULTS_AT // 8):
                    m.d.sync += control.status.eq(Status.DEADLOCK)
                    m.next = "idle"
                with m.Case(HANGS_AT // 8):
                    m.d.sync += cycles.eq(77)
                with m.Case(DAWDLES_AT // 8), m.If(cycles[19]):
                    m.next = "idle"
                with m.Case(CRAWLS_AT // 8), m.If(cycles[23]):
                    m.next = "idle"
                with m.Default():
                    m.next = "ask"
            with m.State("ask"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.next = "read"
            with m.State("read"):
                m.d.comb += memory.read.ready.eq(1)
                with m.If(transfer(memory.read)):
                    changed = (memory.read.payload ^ 0xFF).rotate_right(8)
                    m.d.sync += [memory.write.payload.eq(changed), memory.write.valid.eq(1)]
                    m.next = "write"
            with m.State("write"):
                m.d.comb += [request.valid.eq(1), request.payload.write.eq(1)]
                with m.If(request.ready):
                    m.next = "wait"
            with m.State("wait"), m.If(memory.written):
                m.d.sync += beat.eq(beat + 1)
                m.next = "ask"
                with m.If(beat.all()):
                    m.next = "idle"
        return m


def board(**options):
    everything = Fitted(ethernet=True, camera=True, flash=True)
    return Emulator(Fpga.around(StandIn, TARGET, everything, SEARCHING), **options)


def emulated(**options):
    return board(**options).running()
