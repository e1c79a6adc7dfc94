"""From bursts of beats to one beat at a time."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.sdram.chip import BEAT_ADDRESS
from rtl.lib.ports import BURST_BEATS, MEMORY_PORT, transfer


class Requests(wiring.Component):
    """The beat to move next, and a look at the request behind it. Steps are 2 cycles apart."""

    i: In(MEMORY_PORT.members["request"].signature)
    step: In(1)
    valid: Out(1)
    address: Out(BEAT_ADDRESS)
    write: Out(1)
    last: Out(1)
    row_ends: Out(1)
    """This is the last beat before a request for another row."""
    new_row: Out(1)
    """From the next cycle, ``address`` is in another row."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        queued = Signal.like(self.i.payload)
        waiting, other_row = Signal(), Signal()
        row = slice(BEAT_ADDRESS["bank"].offset, BEAT_ADDRESS.size)
        m.d.comb += self.i.ready.eq(~waiting)
        with m.If(transfer(self.i)):
            m.d.sync += [
                waiting.eq(1),
                queued.eq(self.i.payload),
                other_row.eq(self.i.payload.address[row] != queued.address[row]),
            ]

        left = Signal(range(BURST_BEATS))
        with m.If(~self.valid | self.step & self.last):
            m.d.sync += self.valid.eq(waiting)
            with m.If(waiting):
                m.d.comb += self.new_row.eq(other_row)
                m.d.sync += [
                    waiting.eq(0),
                    self.address.eq(queued.address),
                    self.write.eq(queued.write),
                    left.eq(queued.length),
                    self.last.eq(queued.length == 0),
                ]
        with m.Elif(self.step):
            column = self.address.column
            m.d.sync += [column.eq(column + 1), left.eq(left - 1), self.last.eq(left == 1)]
        m.d.comb += self.row_ends.eq(self.last & waiting & other_row)
        return m
