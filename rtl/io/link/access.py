"""External memory as streams of bytes."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import HEADER
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import delay
from rtl.lib.ports import MEMORY_PORT, transfer

BEATS = HEADER["beats"].width


class ByteAccess(wiring.Component):
    """After ``seek``, gives out ``beats`` beats, or stores each whole beat that it is given.

    Requests are single beats, which is enough for a byte a cycle.
    """

    def __init__(self, *, address_bits: int) -> None:
        super().__init__(
            {
                "seek": In(1),
                "address": In(address_bits),
                "beats": In(BEATS),
                "i": In(stream.Signature(8)),
                "o": Out(stream.Signature(8)),
                "idle": Out(1),
                "memory": Out(MEMORY_PORT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        request, read, write = self.memory.request, self.memory.read, self.memory.write
        address, unasked, unread = Signal.like(self.address), Signal(BEATS), Signal(BEATS)
        beat, index = Signal(BEAT_BYTES * 8, reset_less=True), Signal(range(BEAT_BYTES))
        storing, last_byte = Signal(), Signal()

        # The counters follow a cycle behind each request, and the next one waits for them.
        asked = delay(m, transfer(request), reset=True)
        counted, more = delay(m, asked, reset=True), delay(m, unasked != 0, reset=True)
        with m.If(asked):
            m.d.sync += address.eq(address + 1)
        with m.If(asked & ~storing):
            m.d.sync += unasked.eq(unasked - 1)
        with m.If(transfer(request)):
            m.d.sync += request.valid.eq(0)
        with m.Elif(more & ~asked & ~counted):
            m.d.sync += request.valid.eq(1)
        m.d.comb += [request.payload.address.eq(address), request.payload.write.eq(storing)]

        m.d.comb += [self.i.ready.eq(~storing), write.payload.eq(beat)]
        with m.If(write.ready):
            m.d.sync += write.valid.eq(0)
        with m.If(self.memory.written):
            m.d.sync += storing.eq(0)
        with m.If(transfer(self.i)):
            m.d.sync += beat.eq(Cat(beat[8:], self.i.payload))
            with m.If(last_byte):
                m.d.sync += [storing.eq(1), request.valid.eq(1), write.valid.eq(1)]

        take = read.valid & ~self.o.valid | read.valid & self.o.ready
        m.d.comb += read.ready.eq(take & last_byte)
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [
                self.o.valid.eq(read.valid),
                self.o.payload.eq(read.payload.word_select(index, 8)),
            ]
        with m.If(take | transfer(self.i)):
            m.d.sync += [index.eq(index + 1), last_byte.eq(index == BEAT_BYTES - 2)]
        with m.If(delay(m, read.ready, reset=True)):
            m.d.sync += unread.eq(unread - 1)

        with m.If(self.seek):
            m.d.sync += [address.eq(self.address), index.eq(0), last_byte.eq(0)]
            m.d.sync += [unasked.eq(self.beats), unread.eq(self.beats)]
        finished = delay(m, (unread == 0) & ~self.seek, reset=True)
        m.d.comb += self.idle.eq(finished & ~self.o.valid & ~storing)
        return m
