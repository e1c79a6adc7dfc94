"""Winograd's F(2,3): two neighbouring outputs of a three-column kernel from four products, not six.

With pixels ``d0`` to ``d3`` under the pair, weights ``g0`` to ``g2``, and ``s = g0 + g2``::

    q = (d2 - d1) * (s - g1)        even = (d0 - d2) * g0 + (r + q) / 2
    r = (d1 + d2) * (s + g1)        odd  = (d3 - d1) * g2 + (r - q) / 2

So a row goes through the array twice, still at a pixel a cycle: once for the outer terms, and once
for ``q`` and ``r``. Even and odd pixels meet different weights. ``r + q`` is even, so it is exact.
"""

from typing import Any

from amaranth.hdl import Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.adder import chosen_sum
from rtl.lib.pipeline import Pipeline, Skid, assign, delay, forward
from rtl.lib.ports import word_layout

PLACE = data.StructLayout({"outer": 1, "inner": 1, "starts_row": 1, "ends_row": 1, "zero": 8})
"""Which pass a pixel is on, if either; and where it is in its row, beyond which lies ``zero``."""
PAIR = data.StructLayout({"odd": 1, "opens": 1, "closes": 1})
"""``q`` opens a pair and ``r`` closes it. They must enter the array on consecutive cycles."""
OPERAND_BITS = 9
BUTTERFLY_LATENCY = 2


class PixelMixer(wiring.Component):
    """Turns each pixel into its operand. A difference has 255 added, so that none is negative."""

    def __init__(self, lanes: int, role: ShapeLike) -> None:
        pixel = data.StructLayout({"word": word_layout(lanes), "role": role, "place": PLACE})
        operands = data.ArrayLayout(OPERAND_BITS, lanes)
        mixed = data.StructLayout({"word": operands, "role": role, "pair": PAIR})
        super().__init__({"i": In(stream.Signature(pixel)), "o": Out(stream.Signature(mixed))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.output = output = Skid(self.o.payload.shape())
        forward(m, output.o, self.o)
        m.d.comb += self.i.ready.eq(output.i.ready)
        entry = Pipeline(m, self.i.valid, output.i.ready)
        [after] = entry.stage(self.i.payload)

        here, before = (Signal.like(x, reset_less=True) for x in (after, after.word))
        pair, waits, present = Signal(PAIR, reset_less=True), Signal(reset_less=True), Signal()
        place = after.place
        odd = (place.outer | place.inner) & ~place.starts_row & ~pair.odd
        with m.If(entry.enable):
            m.d.sync += present.eq(entry.valid | present & waits)
            with m.If(entry.valid):
                padding = place.zero.replicate(len(before))
                m.d.sync += [
                    here.eq(after),
                    before.eq(Mux(place.starts_row, padding, here.word)),
                    waits.eq(place.outer & ~place.ends_row | place.inner & ~odd),
                    *assign(pair, odd=odd, opens=place.inner & ~odd, closes=place.inner & odd),
                ]

        outer, terms = here.place.outer, []
        for last, this, coming in zip(before, here.word, after.word, strict=True):
            right = Mux(waits, coming, Mux(outer, here.place.zero, this))
            left = Mux(outer, ~last, Mux(pair.opens, ~this, Mux(pair.closes, last, 0)))
            flip = (outer & ~pair.odd).replicate(8)
            terms += [right ^ flip, left ^ flip]
        pipe = Pipeline(m, present & (entry.valid | ~waits), entry.enable)
        role, kind, *terms = pipe.stage(here.role, pair, *terms)
        sums = (a + b for a, b in zip(terms[::2], terms[1::2], strict=True))
        m.d.comb += [lane.eq(x) for lane, x in zip(output.i.payload.word, sums, strict=True)]
        m.d.comb += [output.i.valid.eq(pipe.valid), *assign(output.i.payload, role=role, pair=kind)]
        return m


def mix_weights(taps: list[Value], inner: Value) -> tuple[Value, Value]:
    """One lane's weights for even and for odd pixels, from its ``g0``, ``g2`` and ``g1``."""
    g0, g2, g1 = taps
    # Every lane shares ``inner``, which so comes late: it must not go through an adder.
    outer = g0 + g2
    return Mux(inner, outer - g1, g0), Mux(inner, outer + g1, g2)


def butterfly(m: Module, platform: Any, product: Value, closes: Value, opened: Value) -> Value:
    """Each product's term, ``BUTTERFLY_LATENCY`` cycles later. ``opened`` is ``opens`` delayed.

    ``q`` becomes ``(r + q) >> 1`` and ``r`` becomes ``(r - q - 1) >> 1``. All else stays as it is.
    """
    own = delay(m, product)
    other = delay(m, Mux(closes, ~own, product))
    total = chosen_sum(m, platform, own, opened, product, other, bits=len(product) + 1)
    return delay(m, total.shift_right(1))
