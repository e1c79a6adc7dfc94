"""Frames on a stream of bytes: flags, escapes and the CRC."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import BUFFER_BYTES, CRC, CRC_BYTES, ESCAPE, ESCAPE_MASK, FLAG
from rtl.lib.pipeline import delay
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram

SYMBOL = data.StructLayout({"byte": 8, "end": 1})
"""A byte of a frame, or the mark that follows its last."""


class Deframer(wiring.Component):
    """Holds each frame back until its CRC has passed, then gives it out, CRC and all.

    A frame that is damaged or does not fit is dropped whole. Bytes must be 4 or more cycles apart.
    """

    i: In(stream.Signature(8, always_ready=True))
    o: Out(stream.Signature(SYMBOL))
    dropped: Out(1)
    """Whether the last frame was."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC.create()
        m.submodules.ram = ram = Ram(SYMBOL.size, BUFFER_BYTES)
        head, checked, tail = (Signal(range(BUFFER_BYTES)) for _ in range(3))

        escaped, byte = Signal(), self.i.payload
        with m.If(self.i.valid):
            m.d.sync += escaped.eq(byte == ESCAPE)
        m.d.sync += [
            crc.data.eq(byte ^ Mux(escaped, ESCAPE_MASK, 0)),
            crc.valid.eq(self.i.valid & (byte != FLAG) & (byte != ESCAPE)),
            crc.start.eq(self.i.valid & (byte == FLAG)),
        ]

        full, overflowed = delay(m, delay(m, (tail + 1)[: len(tail)]) == head), Signal()
        intact, begun = delay(m, crc.match_detected & ~overflowed), delay(m, tail != checked)
        m.d.comb += ram.store(tail, Cat(crc.data, crc.start), when=crc.valid | crc.start)
        with m.If(crc.start):
            with m.If(intact & ~full):
                m.d.sync += [tail.eq(tail + 1), checked.eq(tail + 1), self.dropped.eq(0)]
            with m.Elif(begun):
                m.d.sync += [tail.eq(checked), self.dropped.eq(1)]
            m.d.sync += overflowed.eq(0)
        with m.Elif(crc.valid & full):
            m.d.sync += overflowed.eq(1)
        with m.Elif(crc.valid):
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


class Framer(wiring.Component):
    """Adds the CRC, the escapes and a flag at each end."""

    i: In(stream.Signature(SYMBOL))
    o: Out(stream.Signature(8))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC.create()
        byte, index, closing = Signal(8), Signal(range(CRC_BYTES + 1)), Signal()
        special = Signal()
        m.d.comb += crc.data.eq(byte)
        m.d.sync += [crc.valid.eq(transfer(self.i) & ~self.i.payload.end), crc.start.eq(0)]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)

        def send(value: Any, then: str) -> None:
            with m.If(~self.o.valid):
                m.d.sync += [self.o.payload.eq(value), self.o.valid.eq(1)]
                m.next = then

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [crc.start.eq(1), index.eq(0), closing.eq(0)]
                with m.If(self.i.valid):
                    send(FLAG, then="next")
            with m.State("next"):
                m.d.comb += self.i.ready.eq(~closing)
                with m.If(index == CRC_BYTES):
                    send(FLAG, then="idle")
                with m.Elif(closing):
                    m.d.sync += [byte.eq(crc.crc.word_select(index[:2], 8)), index.eq(index + 1)]
                    m.next = "classify"
                with m.Elif(self.i.valid):
                    m.d.sync += [byte.eq(self.i.payload.byte), closing.eq(self.i.payload.end)]
                    with m.If(~self.i.payload.end):
                        m.next = "classify"
            with m.State("classify"):
                m.d.sync += special.eq(byte.matches(FLAG, ESCAPE))
                m.next = "byte"
            with m.State("byte"):
                with m.If(special):
                    send(ESCAPE, then="escaped")
                with m.Else():
                    send(byte, then="next")
            with m.State("escaped"):
                send(byte ^ ESCAPE_MASK, then="next")
        return m
