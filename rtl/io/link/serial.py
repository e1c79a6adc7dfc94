"""The serial link: frames on a stream of bytes, between flags and with escapes."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.io.link.frames import FrameBuffer
from rtl.io.link.ports import SYMBOLS, LinkPort
from rtl.io.link.protocol import BAUD, CRC, ESCAPE, ESCAPE_MASK, FLAG
from rtl.io.link.uart import FASTEST_RATE, Receiver, Transmitter, bit_rate
from rtl.lib.pipeline import assign, delay, forward

SERIAL_PINS = wiring.Signature({"hurried": In(1), "rx": In(1, init=1), "tx": Out(1, init=1)})
"""Only a simulation is ``hurried``."""


class Deframer(wiring.Component):
    """Gives the content of each frame whose CRC is right. Bytes must be 4 or more cycles apart."""

    i: In(stream.Signature(8, always_ready=True))
    o: Out(SYMBOLS)
    dropped: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC.create()
        m.submodules.buffer = buffer = FrameBuffer()
        escaped, byte = Signal(), self.i.payload
        with m.If(self.i.valid):
            m.d.sync += escaped.eq(byte == ESCAPE)
        m.d.sync += [
            crc.data.eq(byte ^ Mux(escaped, ESCAPE_MASK, 0)),
            crc.valid.eq(self.i.valid & (byte != FLAG) & (byte != ESCAPE)),
            crc.start.eq(self.i.valid & (byte == FLAG)),
        ]
        m.d.comb += [
            *assign(buffer.i.payload, byte=crc.data, end=crc.start),
            buffer.i.valid.eq(crc.valid | crc.start),
            buffer.wanted.eq(delay(m, crc.match_detected)),
            buffer.trim.eq(1),
            self.dropped.eq(buffer.dropped),
        ]
        forward(m, buffer.o, self.o)
        return m


class Framer(wiring.Component):
    """Adds the escapes, and a flag at each end."""

    i: In(SYMBOLS)
    o: Out(stream.Signature(8))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        symbol = Signal.like(self.i.payload)
        special = delay(m, symbol.byte.matches(FLAG, ESCAPE))
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)

        def send(value: Any, then: str) -> None:
            with m.If(~self.o.valid):
                m.d.sync += [self.o.payload.eq(value), self.o.valid.eq(1)]
                m.next = then

        with m.FSM():
            with m.State("idle"), m.If(self.i.valid):
                send(FLAG, then="next")
            with m.State("next"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += symbol.eq(self.i.payload)
                with m.If(self.i.valid):
                    m.next = "classify"
            with m.State("classify"):
                m.next = "byte"
            with m.State("byte"):
                with m.If(symbol.end):
                    send(FLAG, then="idle")
                with m.Elif(special):
                    send(ESCAPE, then="escaped")
                with m.Else():
                    send(symbol.byte, then="next")
            with m.State("escaped"):
                send(symbol.byte ^ ESCAPE_MASK, then="next")
        return m


class SerialLink(LinkPort):
    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        super().__init__(SERIAL_PINS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver()
        m.submodules.deframer = deframer = Deframer()
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter()
        wiring.connect(m, receiver.o, deframer.i)
        forward(m, deframer.o, self.request)
        forward(m, self.reply, framer.i)
        wiring.connect(m, framer.o, transmitter.i)
        rate = self._clocks.follow(m, self.slow, lambda hz: bit_rate(BAUD, hz))
        rate = Mux(self.pins.hurried, FASTEST_RATE, rate)
        m.d.comb += [
            receiver.rate.eq(rate),
            transmitter.rate.eq(rate),
            receiver.line.eq(self.pins.rx),
            self.pins.tx.eq(transmitter.line),
            self.report.frame_dropped.eq(deframer.dropped),
        ]
        return m
