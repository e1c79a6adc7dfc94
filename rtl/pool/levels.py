"""Choosing the boxes that belong to one level of a feature pyramid."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, signed
from amaranth.lib.wiring import In, Out

from rtl.isa.pool import AREA_BITS
from rtl.pool.payloads import CORNERS, Part

SIDE_BITS = 16


class LevelFilter(Part):
    """Says whether a box's area is in the command's range, multiplying a bit a cycle."""

    def __init__(self) -> None:
        super().__init__(
            {"start": In(1), "corners": In(CORNERS), "idle": Out(1), "wanted": Out(1)},
            general_layers=True,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        x1, y1, x2, y2 = self.corners
        width = Signal(signed(SIDE_BITS + 1), reset_less=True)
        height = Signal(signed(SIDE_BITS + 1), reset_less=True)
        area = Signal(AREA_BITS, reset_less=True)
        step = Signal(range(SIDE_BITS))
        enough = Signal()
        too_much = Signal()

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.start):
                m.d.sync += [width.eq(x2 - x1), height.eq(y2 - y1), area.eq(0)]
                m.next = "multiply"
            with m.State("multiply"):
                # The product's low bits fall off the end, which leaves the area's own units.
                m.d.sync += [area.eq(area >> 1), height.eq(height >> 1), step.eq(step + 1)]
                with m.If(height[0] & ~height[-1] & ~width[-1]):
                    upper = area[-SIDE_BITS:] + width[:SIDE_BITS]
                    m.d.sync += area.eq(Cat(area[1:-SIDE_BITS], upper))
                with m.If(step.all()):
                    m.next = "compare"
            with m.State("compare"):
                m.d.sync += [
                    enough.eq(area >= self.command.least_area),
                    too_much.eq(area > self.command.greatest_area),
                ]
                m.next = "idle"

        m.d.comb += [self.idle.eq(fsm.ongoing("idle")), self.wanted.eq(enough & ~too_much)]
        return m
