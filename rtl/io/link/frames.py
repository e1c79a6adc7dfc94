"""Holding frames back until they are checked, and giving them a CRC."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.ports import SYMBOLS, Sender
from rtl.io.link.protocol import BUFFER_BYTES, CRC, CRC_BYTES, SYMBOL
from rtl.lib.pipeline import delay
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram


class FrameBuffer(wiring.Component):
    """Gives out each frame that fitted and was ``wanted`` at its end, and drops the others whole.

    Symbols must be 4 or more cycles apart, and leave at one in 3 cycles.
    """

    i: In(stream.Signature(SYMBOL, always_ready=True))
    wanted: In(1)
    trim: In(1)
    """Whether to leave out the frame's CRC. It must be steady for 2 cycles before the end."""
    o: Out(SYMBOLS)
    dropped: Out(1)
    """Whether the last frame was."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(SYMBOL.size, BUFFER_BYTES)
        head, checked, tail = (Signal(range(BUFFER_BYTES)) for _ in range(3))
        bits, end = len(tail), self.i.payload.end

        full, overflowed = delay(m, delay(m, (tail + 1)[:bits]) == head), Signal()
        begun = delay(m, tail != checked)
        mark = delay(m, (tail - Mux(self.trim, CRC_BYTES, 0))[:bits])
        after_mark = delay(m, (mark + 1)[:bits])
        kept = self.wanted & ~overflowed & ~full
        m.d.sync += ram.store(
            Mux(end, mark, tail), self.i.payload, when=self.i.valid & (~end | kept)
        )
        with m.If(self.i.valid & end):
            with m.If(kept):
                m.d.sync += [tail.eq(after_mark), checked.eq(after_mark), self.dropped.eq(0)]
            with m.Elif(begun):
                m.d.sync += [tail.eq(checked), self.dropped.eq(1)]
            m.d.sync += overflowed.eq(0)
        with m.Elif(self.i.valid & full):
            m.d.sync += overflowed.eq(1)
        with m.Elif(self.i.valid):
            m.d.sync += tail.eq(tail + 1)

        fetched = Signal()
        fetch = delay(m, head != checked, reset=True) & ~fetched & ~self.o.valid
        m.d.comb += ram.read_address.eq(head)
        m.d.sync += fetched.eq(fetch)
        with m.If(fetch):
            m.d.sync += head.eq(head + 1)
        with m.If(fetched):
            m.d.sync += [self.o.payload.eq(ram.read_data), self.o.valid.eq(1)]
        with m.Elif(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        return m


class Sealer(wiring.Component):
    """Puts each frame's CRC-32 before its end."""

    i: In(SYMBOLS)
    o: Out(SYMBOLS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC.create()
        send, index, closing = Sender(m, self.o), Signal(range(CRC_BYTES + 1)), Signal()
        m.d.sync += [
            crc.data.eq(self.i.payload.byte),
            crc.valid.eq(transfer(self.i) & ~self.i.payload.end),
            crc.start.eq(0),
        ]
        m.d.comb += self.i.ready.eq(send.room & ~closing)
        with m.If(transfer(self.i)):
            m.d.sync += closing.eq(self.i.payload.end)
            with m.If(~self.i.payload.end):
                send(self.i.payload.byte)
        with m.If(closing & send.room):
            send(crc.crc.word_select(index[:-1], 8), end=index[-1])
            m.d.sync += index.eq(index + 1)
            with m.If(index[-1]):
                m.d.sync += [Cat(index, closing).eq(0), crc.start.eq(1)]
        return m
