"""The core's memory port as an AXI4 master."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from rtl.io.axi.bus import ADDRESS_BITS, AXI, BUFFERABLE_MODIFIABLE, INCREMENTING, PAGE_BITS
from rtl.io.axi.registers import REGISTER_BITS
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import Queue, Skid, Stage, forward
from rtl.lib.ports import MEMORY_PORT, MEMORY_REQUEST, transfer

BEAT_BITS = exact_log2(BEAT_BYTES)
PAGE_BEAT_BITS = PAGE_BITS - BEAT_BITS
AXI3_BEATS = 16
"""The longest burst that AXI3, and so a Zynq-7000, takes. A request is at most two."""
UNANSWERED = 16
WRITES_AHEAD = 4
"""Write bursts whose address may go out before their data."""

CHECKED = data.StructLayout({"request": MEMORY_REQUEST, "inside": 1})
BURST = data.StructLayout({"beat": ADDRESS_BITS - BEAT_BITS, "length": range(AXI3_BEATS)})
WRITE_BURST = data.StructLayout({"length": range(AXI3_BEATS), "inside": 1})


class AxiMaster(wiring.Component):
    """Bursts inside the window of ``pages`` 4 KB pages that begins at page ``base_page``.

    A request lies inside an aligned 256 bytes, and the window moves by whole pages, so no burst
    crosses 4 KB. There is one ID, so responses come in order. No output follows an input within a
    cycle.

    A request outside the window is an error. It must still run its length, so it goes to the
    window's first page with no write strobes: a wrong program cannot touch the host's memory.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "memory": In(MEMORY_PORT),
                "bus": Out(AXI),
                "base_page": In(ADDRESS_BITS - PAGE_BITS),
                "pages": In(REGISTER_BITS - PAGE_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        memory, bus = self.memory, self.bus
        m.submodules.checked = checked = Skid(CHECKED)
        m.submodules.reads = reads = Stage(BURST)
        m.submodules.writes = writes = Stage(BURST)
        m.submodules.unsent = unsent = Queue(WRITE_BURST, WRITES_AHEAD)
        m.submodules.unanswered = unanswered = Queue(1, UNANSWERED)
        m.submodules.read_data = read_data = Skid(8 * BEAT_BYTES)

        inside = memory.request.payload.address[PAGE_BEAT_BITS:] < self.pages
        m.d.comb += [
            checked.i.payload.request.eq(memory.request.payload),
            checked.i.payload.inside.eq(inside),
            checked.i.valid.eq(memory.request.valid),
            memory.request.ready.eq(checked.i.ready),
        ]
        self._deal(m, checked.o, reads.i, writes.i, unsent.i, unanswered.i)
        _send_address(m, reads.o, bus.ar)
        _send_address(m, writes.o, bus.aw)
        self._send_data(m, unsent.o)

        forward(m, read_data.o, memory.read)
        m.d.comb += [
            read_data.i.payload.eq(bus.r.payload.data),
            read_data.i.valid.eq(bus.r.valid),
            bus.r.ready.eq(read_data.i.ready),
            bus.b.ready.eq(unanswered.o.valid),
            unanswered.o.ready.eq(bus.b.valid),
        ]
        outside = transfer(checked.o) & ~checked.o.payload.inside
        m.d.sync += [
            memory.written.eq(transfer(bus.b) & unanswered.o.payload),
            memory.error.eq(outside | _fails(bus.r) | _fails(bus.b)),
        ]
        return m

    def _deal(
        self,
        m: Module,
        checked: stream.Interface,
        reads: stream.Interface,
        writes: stream.Interface,
        unsent: stream.Interface,
        unanswered: stream.Interface,
    ) -> None:
        request, inside = checked.payload.request, checked.payload.inside
        page = self.base_page + Mux(inside, request.address[PAGE_BEAT_BITS:], 0)
        # A long request starts in the lower half of its aligned stretch, so its rest is one bit on.
        second = Signal()
        dealt = transfer(reads) | transfer(writes)
        final = second | (request.length < AXI3_BEATS)
        length = Mux(final, request.length, AXI3_BEATS - 1)
        beat = request.address[:PAGE_BEAT_BITS] | Mux(second, AXI3_BEATS, 0)
        with m.If(dealt):
            m.d.sync += second.eq(~final)
        for burst in (reads.payload, writes.payload):
            m.d.comb += [burst.beat.eq(Cat(beat, page)), burst.length.eq(length)]
        # A slave may wait for data before it takes the address, so data never waits for AWREADY.
        m.d.comb += [
            checked.ready.eq(dealt & final),
            reads.valid.eq(checked.valid & ~request.write),
            writes.valid.eq(checked.valid & request.write & unsent.ready & unanswered.ready),
            unsent.valid.eq(transfer(writes)),
            unanswered.valid.eq(transfer(writes)),
            unanswered.payload.eq(final),
            unsent.payload.length.eq(length),
            unsent.payload.inside.eq(inside),
        ]

    def _send_data(self, m: Module, unsent: stream.Interface) -> None:
        m.submodules.write_data = beats = Skid(self.bus.w.payload.shape())
        forward(m, beats.o, self.bus.w)
        sent = Signal(range(AXI3_BEATS))
        last = sent == unsent.payload.length
        m.d.comb += [
            beats.i.payload.data.eq(self.memory.write.payload),
            beats.i.payload.strb.eq(unsent.payload.inside.replicate(BEAT_BYTES)),
            beats.i.payload.last.eq(last),
            beats.i.valid.eq(self.memory.write.valid & unsent.valid),
            self.memory.write.ready.eq(beats.i.ready & unsent.valid),
            unsent.ready.eq(transfer(beats.i) & last),
        ]
        with m.If(transfer(beats.i)):
            m.d.sync += sent.eq(Mux(last, 0, sent + 1))


def _send_address(m: Module, bursts: stream.Interface, channel: stream.Interface) -> None:
    m.d.comb += [
        channel.payload.addr.eq(Cat(Const(0, BEAT_BITS), bursts.payload.beat)),
        channel.payload.len.eq(bursts.payload.length),
        channel.payload.size.eq(BEAT_BITS),
        channel.payload.burst.eq(INCREMENTING),
        channel.payload.cache.eq(BUFFERABLE_MODIFIABLE),
        channel.valid.eq(bursts.valid),
        bursts.ready.eq(channel.ready),
    ]


def _fails(response: stream.Interface) -> Value:
    """SLVERR and DECERR both have the high bit set."""
    return transfer(response) & response.payload.resp[1]
