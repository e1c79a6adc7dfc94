"""The arithmetic of decoding: move and grow a box, clip it, and test its size."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import TABLE_WRITE, look_up
from rtl.isa.boxes import (
    BOX,
    CORNER_BITS,
    GROWTH_FRACTION_BITS,
    IMAGE_SIZE,
    MOVE_FRACTION_BITS,
    STRIDE_BITS,
    TABLE_ENTRY,
    box_layout,
)
from rtl.lib.ecp5 import DSP_BITS
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import delay

REFERENCE = box_layout(DSP_BITS)
FACTORS = data.StructLayout({name: TABLE_ENTRY[name].shape for name in ("move", "growth")})
GUARD_BITS = 2
_WIDE = signed(2 * DSP_BITS - GROWTH_FRACTION_BITS + GUARD_BITS)

# When each step takes place, in cycles after its delta. A high corner follows its low one by one.
_LOOKED_UP = 2
_MULTIPLIED = _LOOKED_UP + 1 + MULTIPLIER_LATENCY
_ADDING = _MULTIPLIED + 1
_CLIPPING = _ADDING + 2
_MEASURED = _CLIPPING + 4


class Transform(wiring.Component):
    """Takes the bytes dx, dw, dy, dh, at least two cycles apart, and then pulses ``done``.

    With ``identity`` the bytes mean nothing: the box is the reference, and is never too small.
    With ``given`` they mean nothing either, and ``factors`` takes the table's place. The centre
    starts half a ``stride`` past the reference's, and with ``moves_by_stride`` it moves in strides.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "table": In(TABLE_WRITE),
                "identity": In(1),
                "given": In(1),
                "factors": In(FACTORS),
                "stride": In(STRIDE_BITS).array(2),
                "moves_by_stride": In(1),
                "image_size": In(IMAGE_SIZE),
                "min_size": In(CORNER_BITS - 1),
                "reference": In(REFERENCE),
                "delta": In(8),
                "delta_valid": In(1),
                "box": Out(BOX),
                "too_small": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        step = Signal(2)
        with m.If(self.delta_valid):
            m.d.sync += step.eq(step + 1)
        # Each list says, for every later cycle, whether a delta of its kind arrived that long ago.
        moves, grows = [self.delta_valid & ~step[0]], [self.delta_valid & step[0]]
        vertical = [step[1]]
        for history in (moves, grows, vertical):
            for _ in range(_MEASURED):
                history.append(delay(m, history[-1], reset=True))

        entry, reference = self.table.entry, self.reference
        listed = look_up(m, self.table, Cat(entry.move, entry.growth), self.delta, Const(1))
        factors = FACTORS(Mux(self.given, self.factors, listed))
        stride = Signal(STRIDE_BITS, reset_less=True)
        low, high, size, factor = (Signal(signed(DSP_BITS), reset_less=True) for _ in range(4))
        ends, centre, half, corner = (Signal(_WIDE, reset_less=True) for _ in range(4))
        with m.If(moves[_LOOKED_UP - 1]):
            m.d.sync += low.eq(Mux(vertical[_LOOKED_UP - 1], reference.y1, reference.x1))
            m.d.sync += high.eq(Mux(vertical[_LOOKED_UP - 1], reference.y2, reference.x2))
            m.d.sync += stride.eq(Mux(vertical[_LOOKED_UP - 1], self.stride[1], self.stride[0]))
        m.d.sync += size.eq(Mux(moves[_LOOKED_UP] & self.moves_by_stride, stride, high - low))
        with m.If(moves[_LOOKED_UP]):
            # The extra one is the half that rounds each corner to the nearest.
            m.d.sync += ends.eq(high + low + 1)
            m.d.sync += factor.eq(Mux(self.identity, 0, factors.move))
        with m.Else():
            m.d.sync += factor.eq(Mux(self.identity, 1 << GROWTH_FRACTION_BITS, factors.growth))
        middle = delay(m, ends + stride) << (GUARD_BITS - 1)

        m.submodules.multiplier = multiplier = Multiplier(size.shape(), factor.shape())
        m.d.comb += [multiplier.a.eq(size), multiplier.b.eq(factor)]
        product = multiplier.product
        with m.If(moves[_MULTIPLIED]):
            m.d.sync += centre.eq(middle + (product >> (MOVE_FRACTION_BITS - GUARD_BITS)))
        with m.If(grows[_MULTIPLIED]):
            m.d.sync += half.eq(~(product >> (GROWTH_FRACTION_BITS + 1 - GUARD_BITS)))
        with m.Else():
            m.d.sync += half.eq(~half)
        # ``half`` is inverted for the low corner, which a carry turns into a subtraction.
        carry = grows[_ADDING]
        m.d.sync += corner.eq((Cat(carry, centre) + Cat(carry, half))[1:])

        bound = Signal(CORNER_BITS, reset_less=True)
        with m.If(grows[_ADDING]):
            m.d.sync += bound.eq(
                Mux(vertical[_ADDING], self.image_size.height, self.image_size.width)
            )
        rounded = corner[GUARD_BITS:]
        below = delay(m, rounded[-1] & ~self.identity)
        above = delay(m, rounded[CORNER_BITS:].any() | (rounded[:CORNER_BITS] > bound))
        unclipped = delay(m, rounded[:CORNER_BITS])
        clipped = Mux(below, 0, Mux(above & ~self.identity, delay(m, bound), unclipped))
        box = Signal(BOX, reset_less=True)
        m.d.comb += self.box.eq(box)
        with m.If(grows[_CLIPPING] | grows[_CLIPPING + 1]):
            m.d.sync += Cat(box.x1, box.x2, box.y1, box.y2).eq(Cat(box.x2, box.y1, box.y2, clipped))

        short = delay(m, delay(m, (box.y2 - box.y1)[:CORNER_BITS]) < self.min_size)
        m.d.sync += self.done.eq(grows[_MEASURED] & vertical[_MEASURED])
        with m.If(grows[_MEASURED]):
            earlier = vertical[_MEASURED] & self.too_small
            m.d.sync += self.too_small.eq(~self.identity & (short | earlier))
        return m
