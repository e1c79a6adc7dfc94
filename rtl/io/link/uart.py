"""A UART: eight data bits, no parity, one stop bit.

The bit clock is a phase accumulator, so the baud rate need not divide the clock. Its step is the
port ``rate``: it follows the clock in use, and is ``FASTEST_RATE`` in a hurried simulation.
"""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

RATE_BITS = 16
FRAME_BITS = 10
FASTEST_RATE = 2 ** (RATE_BITS - 1)
"""A bit in two cycles."""


def bit_rate(baud: float, clock_hz: float) -> int:
    """The value for a ``rate`` port."""
    return round(baud / clock_hz * 2**RATE_BITS)


def _ticks(m: Module, rate: Value, *, running: Value, phase: int) -> Signal:
    accumulator, tick = Signal(RATE_BITS, init=phase), Signal()
    with m.If(running):
        m.d.sync += Cat(accumulator, tick).eq(accumulator + rate)
    with m.Else():
        m.d.sync += [accumulator.eq(phase), tick.eq(0)]
    return tick


class Receiver(wiring.Component):
    """Samples each bit in its middle. A byte without a stop bit is dropped."""

    rate: In(RATE_BITS)
    line: In(1, init=1)
    o: Out(stream.Signature(8, always_ready=True))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line, active, left = Signal(init=1), Signal(), Signal(range(FRAME_BITS))
        m.submodules.synchroniser = FFSynchronizer(self.line, line, init=1)
        ending = Signal()
        tick = _ticks(m, self.rate, running=~ending & (active | ~line), phase=2 ** (RATE_BITS - 1))

        m.d.sync += self.o.valid.eq(0)
        with m.If(~active):
            m.d.sync += [active.eq(~line), left.eq(FRAME_BITS - 1)]
        with m.Elif(tick):
            glitch = (left == FRAME_BITS - 1) & line
            m.d.comb += ending.eq(left == 0)
            m.d.sync += [left.eq(left - 1), active.eq(~ending & ~glitch)]
            with m.If(ending):
                m.d.sync += self.o.valid.eq(line)
            with m.Else():
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], line))
        return m


class Transmitter(wiring.Component):
    rate: In(RATE_BITS)
    i: In(stream.Signature(8))
    line: Out(1, init=1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        tick = _ticks(m, self.rate, running=Const(1), phase=0)
        bits, idle = Signal(FRAME_BITS), Signal(init=1)
        m.d.comb += self.i.ready.eq(idle)
        with m.If(idle):
            m.d.sync += [bits.eq(Cat(Const(0, 1), self.i.payload, 1)), idle.eq(~self.i.valid)]
        with m.Elif(tick):
            m.d.sync += [self.line.eq(bits[0]), bits.eq(bits >> 1), idle.eq(bits[1:] == 0)]
        return m
