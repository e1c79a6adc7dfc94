"""From a list of boxes in pixels to each box's sides in cells."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.pool import BOXES_PER_ROW, FRACTION_BITS, MAX_BOX_CELLS, POOL
from rtl.pool.levels import LevelFilter
from rtl.pool.payloads import CORNERS, Part, axis_layout

CELL_BITS = exact_log2(MAX_BOX_CELLS)


class Scaler(wiring.Component):
    """Divides by ``2**shift`` a bit a cycle, rounding half away from zero.

    ``done`` pulses with the ``result``, ``shift + 3`` cycles after ``start``.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "value": In(CORNERS.elem_shape),
                "shift": In(POOL["shift"].shape),
                "done": Out(1),
                "result": Out(CORNERS.elem_shape),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        value = Signal.like(self.value, reset_less=True)
        left = Signal(signed(len(self.shift) + 1))
        half = Signal()
        beyond_half = Signal()
        up = Signal()
        m.d.sync += self.done.eq(0)
        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += [value.eq(self.value), left.eq(self.shift - 1)]
                m.d.sync += [half.eq(0), beyond_half.eq(0)]
                m.next = "shift"
            with m.State("shift"):
                with m.If(left[-1]):
                    m.d.sync += up.eq(half & (beyond_half | ~value[-1]))
                    m.next = "round"
                with m.Else():
                    m.d.sync += [value.eq(value >> 1), left.eq(left - 1)]
                    m.d.sync += [half.eq(value[0]), beyond_half.eq(beyond_half | half)]
            with m.State("round"):
                m.d.sync += [self.result.eq(value + up), self.done.eq(1)]
                m.next = "idle"
        return m


class BoxReader(Part):
    """Offers each wanted box's columns and then its rows, a box ahead of the rest of the engine.

    ``fetch`` asks for a box, and its address holds until the word has come back on ``fetched``.
    For sliding windows it offers one pair of axes, of which only the target means anything.
    """

    def __init__(self, *, general_layers: bool) -> None:
        super().__init__(
            {
                "start": In(1),
                "idle": Out(1),
                "fetch": Out(stream.Signature(ADDRESS_BITS)),
                "fetched": In(stream.Signature(CORNERS, always_ready=True)),
                "axis": Out(stream.Signature(axis_layout(general_layers))),
            },
            general_layers=general_layers,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, axis = self.command, self.axis.payload
        corners = Signal(CORNERS, reset_less=True)
        left = Signal(signed(len(command.box_count) + 1))
        column = Signal(range(BOXES_PER_ROW))
        row_full = Signal()
        rows = Signal()
        second_corner = Signal()
        arrived = Signal()
        length = Signal(signed(len(axis.first) + 1), reset_less=True)

        m.submodules.scaler = scaler = Scaler()
        m.d.comb += [
            scaler.shift.eq(command.shift),
            scaler.value.eq(
                corners.as_value().word_select(Cat(rows, second_corner), len(scaler.value))
            ),
        ]
        decided, wanted = self._level(m, corners, arrived)
        m.d.sync += [arrived.eq(0), row_full.eq(column.all())]

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.start):
                m.d.sync += self.fetch.payload.eq(command.boxes)
                m.d.sync += [axis.box.target.eq(command.target), axis.box.blank.eq(0)]
                with m.If(self.window):
                    m.next = "offer"
                with m.Else():
                    m.next = "fetch"
            with m.State("fetch"):
                m.d.comb += self.fetch.valid.eq(~left[-1])
                with m.If(left[-1]):
                    m.d.sync += [corners.eq(0), arrived.eq(1)]
                    m.next = "select"
                with m.Elif(self.fetch.ready):
                    m.next = "receive"
            with m.State("receive"):
                m.d.sync += corners.eq(self.fetched.payload)
                with m.If(self.fetched.valid):
                    m.d.sync += arrived.eq(1)
                    m.next = "select"
            with m.State("select"):
                m.d.comb += scaler.start.eq(1)
                m.d.sync += axis.box.blank.eq(self.align & (corners.as_value() == 0))
                m.next = "scale"
            with m.State("scale"), m.If(scaler.done):
                m.d.sync += second_corner.eq(~second_corner)
                with m.If(second_corner):
                    m.d.sync += length.eq(scaler.result - axis.first)
                    m.next = "limit"
                with m.Else():
                    m.d.sync += axis.first.eq(scaler.result)
                    m.next = "select"
            with m.State("limit"):
                self._limit(m, length)
                with m.If(decided & wanted):
                    m.next = "offer"
                with m.Elif(decided):
                    m.next = "next"
            with m.State("offer"):
                m.d.comb += self.axis.valid.eq(1)
                with m.If(self.axis.ready):
                    m.d.sync += rows.eq(~rows)
                    with m.If(self.window & rows):
                        m.next = "idle"
                    with m.Elif(rows):
                        m.next = "next"
                    with m.Elif(~self.window):
                        m.next = "select"
            with m.State("next"):
                m.d.sync += [
                    self.fetch.payload.eq(self.fetch.payload + 1),
                    axis.box.target.eq(axis.box.target + Mux(row_full, command.steps.box_row, 1)),
                    column.eq(column + 1),
                ]
                m.next = "check"
            with m.State("check"):
                with m.If(left[-1] & (column == 0)):
                    m.next = "idle"
                with m.Else():
                    m.next = "fetch"

        m.d.comb += self.idle.eq(fsm.ongoing("idle"))
        with m.If(self.start | fsm.ongoing("next")):
            m.d.sync += left.eq(Mux(self.start, command.box_count, left) - 1)
        return m

    def _level(self, m: Module, corners: Any, arrived: Value) -> tuple[Value, Value]:
        """Whether the box's level is known yet, and whether it is this command's."""
        if not self.general_layers:
            return Value.cast(1), Value.cast(1)
        m.submodules.level = level = LevelFilter()
        m.d.comb += [
            level.command.eq(self.command),
            level.corners.eq(corners),
            level.start.eq(arrived),
        ]
        return level.idle, level.wanted

    def _limit(self, m: Module, length: Value) -> None:
        """A side is at least one cell and at most ``MAX_BOX_CELLS``."""
        axis = self.axis.payload
        shortest = Mux(self.align, 1 << FRACTION_BITS, 0)
        longest = Mux(self.align, MAX_BOX_CELLS << FRACTION_BITS, MAX_BOX_CELLS - 1)
        cells = Mux(self.align, length >> FRACTION_BITS, length)
        with m.If(axis.box.blank):
            # A point far outside the map takes one tap and no read.
            m.d.sync += [axis.length.eq(0), axis.first[-1].eq(1)]
        with m.Elif(length[-1] | self.align & (cells == 0)):
            m.d.sync += axis.length.eq(shortest)
        with m.Elif(cells[CELL_BITS:].any()):
            m.d.sync += axis.length.eq(longest)
        with m.Else():
            m.d.sync += axis.length.eq(length)
