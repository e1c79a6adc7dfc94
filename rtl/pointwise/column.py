"""One column of the array: a dot product, and the accumulators of one output channel.

Each multiplier does two multiply-adds, by Winograd's inner product::

    a0*w0 + a1*w1 = (a0 + w1) * (a1 + w0) - a0*a1 - w0*w1

The ``a0*a1`` terms are the same for every column, so one more column, with no weights, computes
them. The ``w0*w1`` terms are constant, so the compiler takes them out of the bias.
"""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Module, Mux, Shape, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.convolution import POINTWISE_CHANNEL
from rtl.lib.adder import chosen_sum
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import delay
from rtl.lib.ram import Ram
from rtl.lib.scaling import SCALE_LATENCY, scale, scaled_layout

SUM = signed(POINTWISE_CHANNEL["bias"].width)


def channel_layout(*, winograd: bool) -> data.StructLayout:
    names = ("bias", "shift", "odd_bias")[: 2 + winograd]
    return data.StructLayout({name: POINTWISE_CHANNEL[name].shape for name in names})


def partial_shape(*, winograd: bool) -> Shape:
    """Holds a corrected dot product of 16 lanes. Terms on the way to it may wrap."""
    return signed(24 if winograd else 21)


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
    """Holds weights for each lane. ``load`` takes new ones for the next cycle's activations.

    If there are two sets, ``odd`` chooses the second.
    """

    def __init__(self, activations: data.ArrayLayout, weights: data.ArrayLayout, dsps: int) -> None:
        self._dsps = dsps
        super().__init__(
            {
                "activations": In(activations),
                "weights": In(weights),
                "load": In(1),
                "odd": In(1),
                "total": Out(partial_shape(winograd=weights.length > 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal.like(self.weights, reset_less=True)
        with m.If(self.load):
            m.d.sync += held.eq(self.weights)

        def factor(activation: Value, first: Value, second: Value | None = None) -> Value:
            if second is None:
                return activation + first
            bits = len(first) + 1
            return chosen_sum(m, platform, activation, self.odd, second, first, bits=bits)

        factors = [
            factor(a, *(weights[n ^ 1] for weights in held)) for n, a in enumerate(self.activations)
        ]
        m.d.comb += self.total.eq(paired_products(m, factors, dsps=self._dsps))
        return m


class Accumulator(wiring.Component):
    """A running sum for each pixel. Ports are timed from the cycle before ``term`` is valid.

    ``pixel`` comes ``READ_LEAD`` cycles before, and ``load`` with ``channel`` one cycle before.
    ``scaled`` follows ``LATENCY`` cycles after.
    """

    READ_LEAD = 2
    WRITE_LAG = 2
    LATENCY = WRITE_LAG + SCALE_LATENCY

    def __init__(self, *, pixels: int, bits: int, winograd: bool) -> None:
        self._pixels, self._bits, self._winograd = pixels, bits, winograd
        super().__init__(
            {
                "pixel": In(range(pixels)),
                "load": In(1),
                "channel": In(channel_layout(winograd=winograd)),
                "term": In(partial_shape(winograd=winograd)),
                "odd": In(1),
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
        channel = Signal.like(self.channel, reset_less=True)
        with m.If(self.load):
            m.d.sync += channel.eq(self.channel)

        base, total = (Signal(SUM, reset_less=True) for _ in range(2))
        bias = Mux(self.odd, channel.odd_bias, channel.bias) if self._winograd else channel.bias
        held = delay(m, sums.read_data)
        m.d.sync += [
            base.eq(Mux(self.first, bias, Mux(self.rotate, held.rotate_left(8), held))),
            total.eq(base + self.term),
        ]
        m.d.comb += [
            sums.read_address.eq(self.pixel),
            *sums.store(self.write_pixel, total, when=self.write),
            self.scaled.eq(scale(m, total, delay(m, channel.shift, self.WRITE_LAG), self._bits)),
        ]
        return m
