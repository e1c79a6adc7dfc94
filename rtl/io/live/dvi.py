"""DVI at 640x480 and 60 Hz. Symbols are made on the core's clock, at the serialiser's pace."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out

from rtl.io.live.camera import RGB
from rtl.lib.pipeline import delay

TMDS_HZ = 125e6
"""Two bits a cycle, so a pixel clock of 25 MHz."""
SYMBOL_BITS = 10
DVI_PINS = wiring.Signature({"clock": Out(2), "blue": Out(2), "green": Out(2), "red": Out(2)})
"""In the ``tmds`` domain; bit 0 leaves first."""

DOT = data.StructLayout({"colour": RGB, "visible": 1, "hsync": 1, "vsync": 1})
CONTROL_SYMBOLS = 0b1101010100, 0b0010101011, 0b0101010100, 0b1010101011
CLOCK_SYMBOL = 0b0000011111
FIFO_DEPTH = 16
ENCODER_CYCLES = 6


def _ones(value: Value) -> Value:
    return sum(value[1:], value[0])


def _encode(m: Module, valid: Value, byte: Value, visible: Value, control: Value) -> Value:
    """The symbol, ``ENCODER_CYCLES`` later. Inputs must be 2 cycles apart."""
    ones = delay(m, delay(m, _ones(byte[1:4])) + delay(m, _ones(byte[4:])))
    byte = delay(m, byte, 2)
    # The standard's test, with the lowest bit taken out of the count.
    xnor = delay(m, ones >= 4)
    chained = delay(m, Cat(byte[: n + 1].xor() for n in range(8)))
    word = Cat(chained ^ Mux(xnor, 0xAA, 0), ~xnor)
    halves = delay(m, _ones(word[:4])), delay(m, _ones(word[4:8]))
    excess, word = Signal(signed(4)), delay(m, word, 2)
    m.d.sync += excess.eq(halves[0] + halves[1] - 4)

    # Both count half of the ones less the zeros.
    balance, symbol = Signal(signed(5)), Signal(SYMBOL_BITS)
    valid, visible, control = (delay(m, value, 5) for value in (valid, visible, control))
    invert = Mux((balance == 0) | (excess == 0), ~word[8], balance[-1] == excess[-1])
    with m.If(visible):
        m.d.sync += symbol.eq(Cat(word[:8] ^ invert.replicate(8), word[8], invert))
    with m.Else():
        m.d.sync += symbol.eq(Array(CONTROL_SYMBOLS)[control])
    if_inverted, if_plain = Signal(signed(5)), Signal(signed(5))
    m.d.sync += [if_inverted.eq(word[8] - excess), if_plain.eq(excess - ~word[8])]
    was_visible = delay(m, visible)
    with m.If(delay(m, valid)):
        moved = balance + Mux(symbol[-1], if_inverted, if_plain)
        m.d.sync += balance.eq(Mux(was_visible, moved, 0))
    return symbol


class Dvi(wiring.Component):
    """While ``room`` is high, dots may be begun 2 cycles apart, and take up to 5 to arrive."""

    i: In(stream.Signature(DOT, always_ready=True))
    room: Out(1)
    pins: Out(DVI_PINS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fifo = AsyncFIFO(width=3 * SYMBOL_BITS, depth=FIFO_DEPTH, w_domain="sync", r_domain="tmds")
        m.submodules.fifo = fifo
        dot, valid, names = self.i.payload, self.i.valid, ("blue", "green", "red")
        controls = Cat(dot.hsync, dot.vsync), Const(0, 2), Const(0, 2)
        symbols = [
            _encode(m, valid, dot.colour[name], dot.visible, control)
            for name, control in zip(names, controls, strict=True)
        ]
        m.d.comb += [fifo.w_data.eq(Cat(symbols)), fifo.w_en.eq(delay(m, valid, ENCODER_CYCLES))]
        m.d.sync += self.room.eq(fifo.w_level < FIFO_DEPTH // 2)

        phase, load = Signal(range(SYMBOL_BITS // 2)), Signal()
        m.d.tmds += [phase.eq(Mux(phase[-1], 0, phase + 1)), load.eq(phase[-1])]
        m.d.comb += fifo.r_en.eq(load)
        lanes = {name: fifo.r_data.word_select(n, SYMBOL_BITS) for n, name in enumerate(names)}
        for name, symbol in (lanes | {"clock": CLOCK_SYMBOL}).items():
            bits = Signal(SYMBOL_BITS, name=name)
            m.d.tmds += bits.eq(Mux(load, symbol, bits >> 2))
            m.d.tmds += getattr(self.pins, name).eq(bits)
        return m
