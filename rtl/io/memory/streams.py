"""External memory as narrow streams, moved in bursts."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import SYMBOL
from rtl.io.memory import ADDRESS_BITS, EXTENT
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.gearbox import Gearbox
from rtl.lib.pipeline import Queue, Skid, Stage, count, delay, forward
from rtl.lib.ports import BURST_BEATS, MEMORY_PORT, transfer

BEAT_BITS = 8 * BEAT_BYTES


class Reader(wiring.Component):
    """Gives the words of each extent. ``idle`` is low from the cycle after one is taken.

    With a ``buffer`` of so many beats, the words may be left waiting for any time. Without one they
    hold up the memory, so all but a single beat's must be taken at once.
    """

    def __init__(self, *, word_bits: int, buffer: int = 0) -> None:
        self._buffer = buffer
        super().__init__(
            {
                "i": In(stream.Signature(EXTENT)),
                "o": Out(stream.Signature(word_bits)),
                "idle": Out(1, init=1),
                "memory": Out(MEMORY_PORT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word_bits, request = len(self.o.payload), self.memory.request
        beats = Queue(BEAT_BITS, self._buffer) if self._buffer else Stage(BEAT_BITS)
        gearbox, words = Gearbox(BEAT_BITS, word_bits), Skid(word_bits)
        m.submodules.beats, m.submodules.gearbox, m.submodules.words = beats, gearbox, words
        for source, sink in (self.memory.read, beats.i), (beats.o, gearbox.i), (gearbox.o, words.i):
            forward(m, source, sink)
        forward(m, words.o, self.o)

        address, left = Signal(ADDRESS_BITS), Signal.like(self.i.payload.beats)
        burst_bits = ((self._buffer or BURST_BEATS) - 1).bit_length()
        to_boundary, due = ~address[:burst_bits], Signal(burst_bits)
        arrived = delay(m, transfer(self.memory.read), reset=True)
        drained = delay(m, beats.level == 0 if self._buffer else ~beats.o.valid)
        none_left, crosses = delay(m, left == 0), delay(m, left > to_boundary)
        m.d.comb += [request.payload.address.eq(address), request.payload.length.eq(due)]
        m.d.comb += self.i.ready.eq(self.idle)
        with m.FSM():
            with m.State("idle"), m.If(self.i.valid):
                m.d.sync += [address.eq(self.i.payload.address), left.eq(self.i.payload.beats)]
                m.d.sync += self.idle.eq(0)
                m.next = "compare"
            with m.State("compare"):
                m.next = "choose"
            with m.State("choose"), m.If(drained):
                m.d.sync += due.eq(Mux(crosses, to_boundary, left[:burst_bits] - 1))
                with m.If(~none_left):
                    m.d.sync += request.valid.eq(1)
                    m.next = "read"
                with m.Elif(~words.o.valid):
                    m.d.sync += self.idle.eq(1)
                    m.next = "idle"
            with m.State("read"):
                with m.If(request.ready):
                    m.d.sync += request.valid.eq(0)
                with m.If(arrived):
                    m.d.sync += [address.eq(address + 1), left.eq(left - 1), due.eq(due - 1)]
                    with m.If(due == 0):
                        m.next = "compare"
        return m


class Writer(wiring.Component):
    """Stores runs of bytes, each at the ``address`` that was given on the cycle before its first.

    The end of a run fills its last beat with rubbish, and is taken once memory holds it all.
    """

    address: In(ADDRESS_BITS)
    i: In(stream.Signature(SYMBOL))
    memory: Out(MEMORY_PORT)

    def __init__(self, *, burst: int) -> None:
        self._burst_bits = (burst - 1).bit_length()
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.beats = beats = Queue(BEAT_BITS, BURST_BEATS)
        forward(m, beats.o, self.memory.write)
        request, end = self.memory.request, self.i.valid & self.i.payload.end
        beat, index = Signal(BEAT_BITS, reset_less=True), Signal(range(BEAT_BYTES))
        address, begun = Signal(ADDRESS_BITS), Signal()
        first, length = Signal(ADDRESS_BITS), Signal(self._burst_bits)
        gathered, unwritten = Signal(), Signal(range(BURST_BEATS + 1))
        count(m, unwritten, up=delay(m, transfer(request), reset=True), down=self.memory.written)
        quiet = delay(m, (unwritten == 0) & ~request.valid & ~delay(m, request.valid))
        m.d.comb += beats.i.payload.eq(beat)
        with m.If(request.ready):
            m.d.sync += request.valid.eq(0)
        with m.If(~begun):
            m.d.sync += address.eq(self.address)

        with m.FSM():
            with m.State("fill"):
                m.d.comb += self.i.ready.eq(~self.i.payload.end)
                with m.If(end & (index == 0)):
                    m.next = "close"
                with m.Elif(self.i.valid):
                    m.d.sync += [beat.eq(Cat(beat[8:], self.i.payload.byte)), begun.eq(1)]
                    m.d.sync += index.eq(index + 1)
                    with m.If(index.all()):
                        m.next = "push"
            with m.State("push"):
                m.d.comb += beats.i.valid.eq(1)
                with m.If(beats.i.ready):
                    m.next = "count"
            with m.State("count"):
                m.d.sync += [address.eq(address + 1), length.eq(length + 1), gathered.eq(1)]
                with m.If(~gathered):
                    m.d.sync += [first.eq(address), length.eq(0)]
                m.next = "fill"
                with m.If(address[: self._burst_bits].all()):
                    m.next = "ask"
            with m.State("ask"), m.If(~request.valid):
                m.d.sync += [request.payload.address.eq(first), request.payload.length.eq(length)]
                m.d.sync += [request.payload.write.eq(1), request.valid.eq(1), gathered.eq(0)]
                m.next = "fill"
            with m.State("close"):
                with m.If(gathered):
                    m.next = "ask"
                with m.Elif(quiet):
                    m.next = "closed"
            with m.State("closed"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += begun.eq(0)
                m.next = "fill"
        return m


def share(m: Module, reader: Reader, writer: Writer, port: Any) -> None:
    """Put both on one port. They must not be at work at the same time."""
    reads, writes = reader.memory.request, writer.memory.request
    forward(m, port.read, reader.memory.read)
    forward(m, writer.memory.write, port.write)
    m.d.comb += [
        writer.memory.written.eq(port.written),
        port.request.valid.eq(reads.valid | writes.valid),
        port.request.payload.eq(Mux(reads.valid, reads.payload, writes.payload)),
        reads.ready.eq(port.request.ready),
        writes.ready.eq(port.request.ready),
    ]
