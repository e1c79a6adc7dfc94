"""Cutting each side of a box into bins."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from rtl.isa.pool import FRACTION_BITS, MAX_ROI_BINS, POOL_AXIS
from rtl.lib.counting import count_down
from rtl.pool.float_edges import FloatEdges
from rtl.pool.payloads import (
    BIN_INDEX,
    BOX,
    MORE,
    SPAN_ADDRESS,
    SPAN_WRITE,
    Part,
    axis_layout,
)


class Cutter(Part):
    """Writes a box's spans into one bank of the tables, then offers the box and takes the other.

    Edge k of P lies ``k * length / P`` along the side. The cutter needs no divider, since it walks
    there as Bresenham's line does: an axis takes a cycle for each position and for each edge.
    """

    def __init__(self, *, general_layers: bool) -> None:
        super().__init__(
            {
                "idle": Out(1),
                "axis": In(stream.Signature(axis_layout(general_layers))),
                "write": Out(SPAN_WRITE),
                "box": Out(stream.Signature(BOX)),
                "bank": Out(1),
            },
            general_layers=general_layers,
        )
        axis = self.axis.payload
        self._side = Signal(POOL_AXIS, reset_less=True, name="side")
        self._position = Signal.like(axis.first, reset_less=True, name="position")
        self._edge = Signal(name="edge")

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, axis = self.command, self.axis.payload
        side, position = self._side, self._position
        two_samples = self.align & command.two_samples
        both_corners = ~self.align & ~self.window
        length = Signal.like(axis.length, reset_less=True)
        parts = Signal(range(2 * MAX_ROI_BINS + 1), reset_less=True)
        error = Signal(signed(len(length) + 1), reset_less=True)
        index = Signal(BIN_INDEX, reset_less=True)
        rows = Signal()
        sample = Signal()
        opening = Signal()
        whole = Signal()
        next_bin = Signal()

        m.submodules.slips = slips = FloatEdges()
        m.d.comb += [slips.extent.eq(length), slips.bins.eq(side.bins), slips.index.eq(index)]

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += self.axis.ready.eq(1)
                with m.If(self.axis.valid):
                    m.d.sync += [
                        side.eq(Mux(rows, command.rows, command.columns)),
                        position.eq(axis.first),
                        length.eq(axis.length),
                        self.box.payload.eq(axis.box),
                    ]
                    m.next = "choose"
            with m.State("choose"):
                m.d.comb += slips.look_up.eq(1)
                m.d.sync += [parts.eq(side.bins << two_samples), opening.eq(both_corners)]
                with m.If(self.window):
                    m.d.sync += [position.eq(-side.padding), length.eq(side.stride), parts.eq(1)]
                m.next = "aim"
            with m.State("aim"):
                # RoIAlign samples the middle of each part, to the nearest position.
                m.d.sync += error.eq(Mux(self.align, (length - parts) >> 1, -parts))
                m.next = "walk"
            with m.State("walk"):
                with m.If(~error[-1]):
                    m.d.comb += whole.eq(error == 0)
                    m.d.sync += [error.eq(error - parts), position.eq(position + 1)]
                with m.Else():
                    m.d.comb += self._edge.eq(1)
                    # Max pooling counts both corners' cells; the extra one comes in as a carry.
                    further = Cat(1, error) + Cat(both_corners, length)
                    m.d.sync += [error.eq(further[1:]), opening.eq(0)]
                    m.d.sync += sample.eq(two_samples & ~sample)
                    with m.If(~opening & (sample | ~two_samples)):
                        m.d.comb += next_bin.eq(1)
                        with m.If(index[-1]):
                            m.next = "flush"
            with m.State("flush"):
                m.d.sync += rows.eq(~rows)
                with m.If(rows):
                    m.next = "offer"
                with m.Else():
                    m.next = "idle"
            with m.State("offer"):
                m.d.comb += self.box.valid.eq(1)
                with m.If(self.box.ready):
                    m.d.sync += self.bank.eq(~self.bank)
                    m.next = "idle"
        m.d.comb += self.idle.eq(fsm.ongoing("idle"))
        with m.If(fsm.ongoing("choose") | next_bin):
            m.d.sync += count_down(index, side.bins, restart=fsm.ongoing("choose"))

        address = Signal(SPAN_ADDRESS, reset_less=True)
        writing = Signal()
        m.d.sync += writing.eq(self._edge & ~opening)
        with m.If(self._edge):
            m.d.sync += [address.sample.eq(sample), address.index.eq(index)]
            m.d.sync += address.bank.eq(self.bank)
        m.d.sync += [self.write.rows.eq(writing & rows), self.write.columns.eq(writing & ~rows)]
        with m.If(writing):
            m.d.sync += self.write.address.eq(address)

        first = self._bin_spans(m, writing, whole & ~slips.above, whole & slips.below)
        if self.general_layers:
            with m.If(writing & self.window):
                m.d.sync += self.write.span.first.eq(first)
                m.d.sync += self.write.span.more.eq(side.kernel - 2)
            self._sample_spans(m, writing & self.align, first)
        return m

    def _bin_spans(self, m: Module, writing: Value, ends_before: Value, early: Value) -> Value:
        """A bin runs from edge to edge. Returns where the span after the latest edge starts.

        Neighbours share the cell that an edge cuts, but not one that starts exactly on the edge.
        """
        first = Signal.like(self._position, reset_less=True)
        previous = Signal.like(self.write.span.first, reset_less=True)
        more = Signal(MORE, reset_less=True)
        closed = Signal(MORE, reset_less=True)
        shorter = Signal()
        earlier = Signal()
        m.d.sync += [shorter.eq(ends_before), earlier.eq(early & ~self.align & ~self.window)]
        with m.If(self._edge):
            m.d.sync += [previous.eq(first), closed.eq(more - shorter)]
            m.d.sync += [first.eq(self._position - earlier), more.eq(Mux(earlier, 0, -1))]
        with m.Elif(~self.idle):
            m.d.sync += more.eq(more + 1)
        with m.If(writing):
            m.d.sync += [self.write.span.first.eq(previous), self.write.span.more.eq(closed)]
        return first

    def _sample_spans(self, m: Module, writing: Value, sample: Value) -> None:
        """A sample blends two cells, or takes the border's if it is within a cell outside."""
        span, cells = self.write.span, self._side.cells
        last_cell = Signal.like(cells, reset_less=True)
        before = Signal()
        after = Signal()
        between = Signal()
        fraction, cell = self._position[:FRACTION_BITS], self._position >> FRACTION_BITS
        with m.If(~self.idle):
            m.d.sync += [
                last_cell.eq(cells - 1),
                before.eq(cell == -1),
                after.eq((cell == last_cell) | (cell == cells) & (fraction == 0)),
                between.eq(fraction.any()),
            ]
        with m.If(writing & (before | after)):
            m.d.sync += span.first.eq(Mux(before, 0, last_cell))
            m.d.sync += [span.fraction.eq(0), span.more.eq(-1)]
        with m.Elif(writing):
            m.d.sync += span.first.eq(sample >> FRACTION_BITS)
            m.d.sync += [span.fraction.eq(sample), span.more.eq(Mux(between, 0, -1))]
