"""The anchor generator: a cell's centre, plus and minus a row of a table of half-extents."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.boxes import (
    ANCHOR_BITS,
    GRID,
    GRID_BITS,
    HALF_EXTENTS,
    INDEX_BITS,
    MAX_SHAPES,
    box_layout,
)
from rtl.lib.counting import Divider, Tally
from rtl.lib.pipeline import delay
from rtl.lib.ram import Ram

ANCHOR = box_layout(ANCHOR_BITS)
ANCHOR_RANGE = data.StructLayout({"first": INDEX_BITS, "count": INDEX_BITS})
TABLE_ROW = data.StructLayout({"index": range(MAX_SHAPES), "halves": HALF_EXTENTS})
_PLACE = data.StructLayout(
    {"x": ANCHOR_BITS - 2, "y": ANCHOR_BITS - 2, "shape_index": range(MAX_SHAPES)}
)


class AnchorGenerator(wiring.Component):
    """Answers each ``request`` with ``count`` anchors from index ``first`` on, one a cycle.

    Anchors are numbered by row, then column, then shape; a count of one is a look-up. The first
    takes 33 cycles to find. ``grid`` and the table must hold still while ``busy``. All lengths
    share one unit, so the binary point is wherever the user puts it.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "grid": In(GRID),
                "table": In(stream.Signature(TABLE_ROW)),
                "request": In(stream.Signature(ANCHOR_RANGE)),
                "anchors": Out(stream.Signature(ANCHOR)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.cells = cells = _Cells()
        m.submodules.table = table = Ram(HALF_EXTENTS.size, MAX_SHAPES)
        wiring.connect(m, wiring.flipped(self.request), cells.request)
        place, grid, row = cells.places.payload, self.grid, self.table.payload
        m.d.comb += [
            cells.grid.eq(grid),
            self.table.ready.eq(1),
            *table.store(row.index, row.halves, when=self.table.valid),
            table.read_address.eq(place.shape_index),
        ]

        halves = HALF_EXTENTS(table.read_data)
        advance = self.anchors.ready | ~self.anchors.valid
        valid = Signal(4)
        with m.If(advance):
            m.d.sync += valid.eq(Cat(cells.places.valid, valid))

        def staged(value: Value) -> Value:
            with m.If(advance):
                return delay(m, value)

        for axis, bound in (("x", grid.width), ("y", grid.height)):
            centre, half = staged(place[axis] + grid.origin), staged(halves[axis])
            for name, edge in ((f"{axis}1", centre - half), (f"{axis}2", centre + half)):
                corner = staged(edge[:ANCHOR_BITS].as_signed())
                # Yosys would add a slow test for equality to a comparison.
                below, above = staged(grid.clamp & corner[-1]), staged((bound - corner)[-1])
                clamped = Mux(below, 0, Mux(grid.clamp & above, bound, staged(corner)))
                m.d.comb += self.anchors.payload[name].eq(staged(clamped))
        m.d.comb += [
            cells.places.ready.eq(advance),
            self.anchors.valid.eq(valid[-1]),
            self.busy.eq(~self.request.ready | valid.any()),
        ]
        return m


class _Cells(wiring.Component):
    """Each requested anchor's shape, and its cell's distance from the first cell."""

    def __init__(self) -> None:
        super().__init__(
            {
                "grid": In(GRID),
                "request": In(stream.Signature(ANCHOR_RANGE)),
                "places": Out(stream.Signature(_PLACE)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        grid = self.grid
        m.submodules.row = row = Divider(divisor_bits=len(grid.row_length), quotient_bits=GRID_BITS)
        m.submodules.column = column = Divider(
            divisor_bits=len(grid.shapes), quotient_bits=GRID_BITS
        )
        in_row, in_cell = Tally(m, grid.row_length), Tally(m, grid.shapes)
        place = Signal(_PLACE, reset_less=True)
        left = Signal(signed(INDEX_BITS + 1), reset_less=True)
        idle, running, settling = Signal(init=1), Signal(), Signal(2)
        m.d.comb += [
            self.request.ready.eq(idle),
            self.places.valid.eq(running & ~left[-1]),
            self.places.payload.eq(place),
            row.start.eq(idle & self.request.valid),
            row.dividend.eq(self.request.payload.first),
            row.divisor.eq(grid.row_length),
            column.start.eq(row.done),
            column.dividend.eq(row.remainder),
            column.divisor.eq(grid.shapes),
        ]
        step = running & self.places.ready

        def follow(at: Value, stride: Value, divider: Divider, move: Value, clear: Value) -> None:
            # While the index is divided, each bit of the quotient is multiplied by the stride.
            start = Mux(running, at, at << 1)
            with m.If(clear):
                m.d.sync += at.eq(0)
            with m.Elif(divider.stepped | move):
                m.d.sync += at.eq(start + Mux(running | divider.quotient[0], stride, 0))

        follow(place.x, grid.stride_x, column, step & in_cell.last, idle | step & in_row.last)
        follow(place.y, grid.stride_y, row, step & in_row.last, idle)

        m.d.sync += settling.eq(Cat(column.done, settling))
        with m.If(column.done):
            in_row.seek(row.remainder)
            in_cell.seek(column.remainder)
            m.d.sync += place.shape_index.eq(column.remainder)
        with m.Elif(step | settling.any()):
            in_row.step()
            in_cell.step()
        with m.If(step):
            m.d.sync += place.shape_index.eq(Mux(in_cell.last, 0, place.shape_index + 1))

        with m.If(idle):
            m.d.sync += [left.eq(self.request.payload.count), idle.eq(~self.request.valid)]
        with m.Elif(step | settling[0]):
            m.d.sync += left.eq(left - 1)
        with m.If(settling[1]):
            m.d.sync += running.eq(1)
        with m.If(running & left[-1]):
            m.d.sync += [running.eq(0), idle.eq(1)]
        return m
