"""The IoU test, exactly and with no division."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.boxes import BOX, CORNER_BITS, THRESHOLD
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import delay

_AREA = 2 + MULTIPLIER_LATENCY
"""Cycles from choosing four edges to their area."""
_VERDICT = _AREA + MULTIPLIER_LATENCY + 4


class Overlap(wiring.Component):
    """Says, for each ``other``, whether it suppresses ``box``. ``other`` must stay for two cycles.

    An IoU is above p/q if ``(p + q) * shared > p * (area + other area)``. The two sides take turns
    in the same multipliers. ``measure`` finds the area of a new ``box``, before any ``other``.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "threshold": In(THRESHOLD),
                "box": In(BOX),
                "measure": In(1),
                "other": In(BOX),
                "other_valid": In(1),
                "decided": Out(1),
                "suppresses": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()

        def multiply(a: Value, b: Value) -> Value:
            multiplier = Multiplier(a.shape(), b.shape())
            m.submodules += multiplier
            m.d.comb += [multiplier.a.eq(a), multiplier.b.eq(b)]
            return multiplier.product

        measuring, comparing = delay(m, self.measure), delay(m, self.other_valid)

        def edge(outer: Value, inner: Value, own: Value, other: Value) -> Value:
            take_own = measuring | comparing & delay(m, (outer - inner)[-1])
            return delay(m, Mux(take_own, own, other))

        def extent(axis: str) -> Value:
            (low, other_low), (high, other_high) = (
                (self.box[axis + end], self.other[axis + end]) for end in "12"
            )
            start = edge(other_low, low, low, other_low)
            return delay(m, edge(high, other_high, high, other_high) - start)

        width, height = extent("x"), extent("y")
        area = multiply(width[:CORNER_BITS], height[:CORNER_BITS])
        touching = delay(m, width.any() & ~width[-1] & height.any() & ~height[-1])

        own_area = Signal(len(area), reset_less=True)
        with m.If(delay(m, self.measure, 1 + _AREA, reset=True)):
            m.d.sync += own_area.eq(area)
        other_area_next = delay(m, self.other_valid, _AREA - 1, reset=True)
        other_area = delay(m, other_area_next, reset=True)
        term = delay(m, area + delay(m, Mux(other_area_next, own_area, 0)))
        weight = delay(m, Mux(other_area, self.threshold.numerator, self.threshold.sum))

        low, high = multiply(term[:CORNER_BITS], weight), multiply(term[CORNER_BITS:], weight)
        # A borrow into the lowest bit makes equality count as suppression.
        borrowed = Cat(0, delay(m, low)) - Cat(self.threshold.inclusive, low)
        margin = delay(m, delay(m, high) - high) + delay(m, borrowed >> (1 + CORNER_BITS))
        m.d.comb += [
            self.decided.eq(delay(m, other_area, _VERDICT - _AREA, reset=True)),
            self.suppresses.eq(delay(m, margin[-1]) & delay(m, touching, _VERDICT - 4)),
        ]
        return m
