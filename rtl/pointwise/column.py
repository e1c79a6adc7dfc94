"""One column of the array: a dot product, and the accumulators of one output channel.

Each multiplier does two multiply-adds, by Winograd's inner product::

    a0*w0 + a1*w1 = (a0 + w1) * (a1 + w0) - a0*a1 - w0*w1

The ``a0*a1`` terms are the same for every column, so one more column, with no weights, computes
them. The ``w0*w1`` terms are constant, so the compiler takes them out of the bias.
"""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.convolution import POINTWISE_CHANNEL
from rtl.isa.operands import SHIFT_BITS
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import delay
from rtl.lib.ram import Ram
from rtl.lib.scaling import SCALE_LATENCY, scale, scaled_layout

SUM = signed(POINTWISE_CHANNEL["bias"].width)
CHANNEL = data.StructLayout({"bias": SUM, "shift": SHIFT_BITS})
PARTIAL = signed(21)
"""Holds a corrected dot product of 16 lanes. Terms on the way to it may wrap."""


def dot_latency(lanes: int) -> int:
    return MULTIPLIER_LATENCY + (lanes // 2 - 1).bit_length()


def paired_products(m: Module, factors: Sequence[Value], *, dsps: int) -> Value:
    """The sum of the products of neighbouring ``factors``, ``dot_latency`` cycles later."""
    terms: list[Value] = []
    for n, (a, b) in enumerate(zip(factors[::2], factors[1::2], strict=True)):
        multiplier = Multiplier(a.shape(), b.shape(), dsp=n < dsps)
        m.submodules[f"multiplier_{n}"] = multiplier
        m.d.comb += [multiplier.a.eq(a), multiplier.b.eq(b)]
        terms.append(multiplier.product)
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=True)
        terms = [delay(m, a + b) for a, b in pairs]
    return terms[0]


class DotProduct(wiring.Component):
    """Holds one weight for each lane. ``load`` takes new ones for the next cycle's activations."""

    def __init__(self, *, lanes: int, dsps: int) -> None:
        self._dsps = dsps
        super().__init__(
            {
                "activations": In(data.ArrayLayout(8, lanes)),
                "weights": In(data.ArrayLayout(signed(8), lanes)),
                "load": In(1),
                "total": Out(PARTIAL),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal.like(self.weights, reset_less=True)
        with m.If(self.load):
            m.d.sync += held.eq(self.weights)
        factors = [a + held[n ^ 1] for n, a in enumerate(self.activations)]
        m.d.comb += self.total.eq(paired_products(m, factors, dsps=self._dsps))
        return m


class Accumulator(wiring.Component):
    """A running sum for each pixel. Ports are timed from the cycle in which ``partial`` is valid.

    ``pixel`` comes ``READ_LEAD`` cycles before, and ``load`` with ``channel`` one cycle before.
    ``scaled`` follows ``LATENCY`` cycles after.
    """

    READ_LEAD = 2
    WRITE_LAG = 2
    LATENCY = WRITE_LAG + SCALE_LATENCY

    def __init__(self, *, pixels: int, bits: int) -> None:
        self._pixels, self._bits = pixels, bits
        super().__init__(
            {
                "pixel": In(range(pixels)),
                "load": In(1),
                "channel": In(CHANNEL),
                "partial": In(PARTIAL),
                "correction": In(PARTIAL),
                "first": In(1),
                "rotate": In(1),
                "write": In(1),
                "write_pixel": In(range(pixels)),
                "scaled": Out(scaled_layout(bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sums = sums = Ram(SUM.width, self._pixels)
        channel = Signal(CHANNEL, reset_less=True)
        with m.If(self.load):
            m.d.sync += channel.eq(self.channel)

        base, corrected, total = (Signal(s, reset_less=True) for s in (SUM, PARTIAL, SUM))
        held = delay(m, sums.read_data)
        m.d.sync += [
            base.eq(Mux(self.first, channel.bias, Mux(self.rotate, held.rotate_left(8), held))),
            corrected.eq(self.partial - self.correction),
            total.eq(base + corrected),
        ]
        m.d.comb += [
            sums.read_address.eq(self.pixel),
            *sums.store(self.write_pixel, total, when=self.write),
            self.scaled.eq(scale(m, total, delay(m, channel.shift, self.WRITE_LAG), self._bits)),
        ]
        return m
