"""The exported AXI master between the simulated core and its memory."""

from typing import Any

from amaranth.hdl import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.axi.bus import PAGE_BITS
from rtl.io.axi.master import BEAT_BITS, AxiMaster
from rtl.lib.pipeline import Queue, assign, handshake
from rtl.lib.ports import MEMORY_PORT


class AxiRoute(wiring.Component):
    """With ``through_axi``, traffic crosses ``AxiMaster``, whose slave is ``memory`` as it is.

    Otherwise it goes straight through, so that one simulator serves every board with this core.
    """

    def __init__(self, window_bytes: int) -> None:
        self._pages = window_bytes >> PAGE_BITS
        super().__init__(
            {"core": In(MEMORY_PORT), "memory": Out(MEMORY_PORT), "through_axi": In(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.master = master = AxiMaster()
        m.submodules.answers = answers = Queue(1, 16)
        m.d.comb += master.pages.eq(self._pages)
        core, memory, bus = wiring.flipped(self.core), self.memory, master.bus
        with m.If(~self.through_axi):
            wiring.connect(m, core, wiring.flipped(memory))
        with m.Else():
            wiring.connect(m, core, master.memory)
            write = bus.aw.valid
            burst = bus.aw.payload.shape()(Mux(write, bus.aw.payload, bus.ar.payload))
            handshake(m, memory.read, bus.r)
            handshake(m, bus.w, memory.write)
            handshake(m, answers.o, bus.b)
            m.d.comb += [
                *assign(memory.request.payload, address=burst.addr[BEAT_BITS:], length=burst.len),
                memory.request.payload.write.eq(write),
                memory.request.valid.eq(write | bus.ar.valid),
                bus.aw.ready.eq(memory.request.ready),
                bus.ar.ready.eq(memory.request.ready & ~write),
                bus.r.payload.data.eq(memory.read.payload),
                memory.write.payload.eq(bus.w.payload.data),
                answers.i.valid.eq(memory.written),
            ]
        return m
