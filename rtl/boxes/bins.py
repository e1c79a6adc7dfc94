"""Box sides that are each the mean of a softmax over bins, as in YOLOv8."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import READ, TABLE_WRITE, Cursor, look_up
from rtl.boxes.transform import FACTORS
from rtl.isa.boxes import (
    BYTE,
    COUNT_BITS,
    GROWTH_FRACTION_BITS,
    MAX_BINS,
    MOVE_FRACTION_BITS,
    SCORE_BITS,
)
from rtl.lib.counting import Divider, Tally
from rtl.lib.pipeline import delay

_SIDES = 4
_BIN_BITS = (MAX_BINS - 1).bit_length()


class Bins(wiring.Component):
    """From ``start``, turns the left, right, top and bottom bins into each axis's ``factors``.

    It reads all the bins to find each side's largest, and again to sum them. ``found`` pulses twice
    for each axis, as if for its move and its growth. A side's bins come highest first, so that
    adding up the running sums weighs each by its number, with no multiplier.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "start": In(1),
                "first": In(BYTE),
                "bins": In(range(MAX_BINS + 1)),
                "columns": In(COUNT_BITS),
                "table": In(TABLE_WRITE),
                "read": Out(READ),
                "factors": Out(FACTORS),
                "found": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        total = Signal(SCORE_BITS + _BIN_BITS, reset_less=True)
        moment = Signal(len(total) + _BIN_BITS, reset_less=True)
        m.submodules.divider = divider = Divider(
            divisor_bits=len(total), quotient_bits=_BIN_BITS + GROWTH_FRACTION_BITS
        )
        request, reply = self.read.request, self.read.reply
        asking, hearing = Tally(m, self.bins), Tally(m, self.bins)
        asked, heard = (Signal(range(2 * _SIDES)) for _ in range(2))
        running, rewinding, first = Signal(), Signal(), Signal()

        cursor = Cursor(m, request, self.columns, lanes=self._lanes)
        with m.If(running & ~request.valid):
            cursor.ask(self.first, Const(0), jump=rewinding)
            asking.step()
            m.d.sync += rewinding.eq(asking.last & (asked == _SIDES - 1))
            with m.If(asking.last):
                # A sum must hold still until it has been divided.
                m.d.sync += [asked.eq(asked + 1), running.eq(~asked[-1])]
        with m.If(divider.done):
            m.d.sync += running.eq(asked.any())

        logit, top = reply.payload.byte, Signal(8, reset_less=True)
        tops = Signal(8 * _SIDES, reset_less=True)
        with m.If(reply.valid):
            hearing.step()
            m.d.sync += [first.eq(hearing.last), heard.eq(heard + hearing.last)]
            m.d.sync += top.eq(Mux(first | (logit > top), logit, top))
        ended = delay(m, reply.valid & hearing.last, reset=True)
        with m.If(ended):
            m.d.sync += tops.eq(Cat(tops[8:], top))

        distance = delay(m, (tops[:8] - logit)[:8])
        power = look_up(m, self.table, self.table.entry.growth[:SCORE_BITS], distance, Const(1))
        adding = delay(m, reply.valid & heard[-1], 3, reset=True)
        with m.If(self.start | divider.done):
            m.d.sync += [total.eq(0), moment.eq(0)]
        with m.Elif(adding):
            m.d.sync += [total.eq(total + power), moment.eq(moment + total)]
        m.d.sync += divider.start.eq(adding & delay(m, ended, 2))

        near, far = Signal.like(divider.quotient, reset_less=True), divider.quotient
        axis_done = divider.done & ~asked[0]
        with m.If(divider.done):
            # The centre moves by half the difference.
            move = (far - near) << (MOVE_FRACTION_BITS - GROWTH_FRACTION_BITS - 1)
            m.d.sync += [near.eq(far), self.factors.move.eq(move)]
            m.d.sync += self.factors.growth.eq(far + near)
        m.d.sync += self.found.eq(axis_done | delay(m, axis_done, 2, reset=True))

        with m.If(self.start):
            m.d.sync += [running.eq(1), rewinding.eq(1), first.eq(1)]
            asking.restart()
            hearing.restart()
        m.d.comb += [
            reply.ready.eq(1),
            divider.dividend.eq(moment << GROWTH_FRACTION_BITS),
            divider.divisor.eq(total),
        ]
        return m
