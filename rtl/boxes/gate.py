"""Passing over the cells that can hold no candidate, a word of logits at a time."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import READ, Cursor
from rtl.isa.boxes import CELLS, COUNT_BITS, GRID_BITS, Scoring
from rtl.lib.counting import Tally
from rtl.lib.pipeline import Queue, delay, forward

CUTOFF_BITS = 9
_WAITING = 8
"""No more cells are read while this many wait. The queue has room for all that are in flight."""


class Gate(wiring.Component):
    """From ``start``, the columns of the cells with a logit less than ``cutoff`` below the top.

    The top is 255 or, for softmax, the background's logit. Whole words are judged, so a cell may
    pass for its neighbour's sake. That costs time and changes no result.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "start": In(1),
                "cells": In(CELLS),
                "columns": In(COUNT_BITS),
                "cutoff": In(CUTOFF_BITS),
                "read": Out(READ),
                "o": Out(stream.Signature(GRID_BITS)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.passed = passed = Queue(GRID_BITS, 4 * _WAITING)
        forward(m, passed.o, self.o)
        cells, request, reply = self.cells, self.read.request, self.read.reply
        asking, hearing = Tally(m, cells.gate_reads), Tally(m, cells.gate_reads)
        asked, heard = (Signal(GRID_BITS + 1, reset_less=True) for _ in range(2))
        opening, first, working = Signal(2), Signal(), Signal()
        m.d.comb += [reply.ready.eq(1), self.busy.eq(working | (passed.level != 0))]

        cursor = Cursor(m, request, self.columns, lanes=1)
        room, all_asked = delay(m, passed.level < _WAITING), delay(m, asked == self.columns)
        with m.If(working & room & ~all_asked & ~request.valid):
            cursor.ask(Mux(opening[0], cells.lead, cells.logits), asked, jump=opening.any())
            asking.step()
            m.d.sync += opening.eq(Mux(asking.last, 1, opening << 1))
            m.d.sync += asked.eq(asked + asking.last)

        softmax = delay(m, cells.scoring == Scoring.SOFTMAX)
        bar = Signal(signed(CUTOFF_BITS + 1), reset_less=True)
        with m.If(reply.valid):
            hearing.step()
            m.d.sync += first.eq(hearing.last)
            with m.If(first):
                m.d.sync += bar.eq(Mux(softmax, reply.payload.byte, 255) - self.cutoff)

        # The reply is still there a cycle later, when the bar is ready.
        logits = Cat(reply.payload.word, reply.payload.upper)
        above = delay(m, Cat(logits.word_select(n, 8) > bar[:8] for n in range(self._lanes)))
        lead_above = delay(m, ~softmax & (reply.payload.byte > bar[:8]))
        passing, leading = Signal(reset_less=True), delay(m, first, 2)
        with m.If(delay(m, reply.valid, 2, reset=True)):
            m.d.sync += passing.eq(Mux(leading, lead_above | bar[-1], passing | above.any()))
        judged = delay(m, reply.valid & hearing.last, 3, reset=True)
        m.d.comb += [passed.i.valid.eq(judged & passing), passed.i.payload.eq(heard)]
        m.d.sync += heard.eq(heard + judged)

        all_heard = delay(m, heard == self.columns)
        with m.If(~working):
            m.d.sync += [working.eq(self.start), asked.eq(0), heard.eq(0)]
            m.d.sync += [opening.eq(1), first.eq(1)]
            asking.restart()
            hearing.restart()
        with m.Elif(all_heard):
            m.d.sync += working.eq(0)
        return m
