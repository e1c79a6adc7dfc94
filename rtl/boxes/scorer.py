"""From logits to scores: a table for the RPN's sigmoid, and softmax for the head."""

from itertools import pairwise
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import TABLE_WRITE, look_up
from rtl.boxes.walker import VISIT, Sweep
from rtl.isa.boxes import CANDIDATE, COUNT_BITS, LABEL_BITS, SCORE_BITS
from rtl.lib.counting import Divider

LOGIT = data.StructLayout({"logit": 8, "index": COUNT_BITS, "visit": VISIT})


class Scorer(wiring.Component):
    """Passes on the candidates that score at least ``min_score``, but never softmax's channel 0.

    A softmax score is at most its own table entry, so most classes are dropped with no division.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "table": In(TABLE_WRITE),
                "softmax": In(1),
                "min_score": In(SCORE_BITS + 1),
                "i": In(stream.Signature(LOGIT)),
                "o": Out(stream.Signature(CANDIDATE)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        stages = [Signal(LOGIT, name=f"stage{n}", reset_less=True) for n in range(5)]
        entered, _, _, looked_up, last = stages
        valid, advance = Signal(len(stages) - 1), Signal(init=1)
        top, distance = (Signal(8, reset_less=True) for _ in range(2))
        total = Signal(SCORE_BITS + LABEL_BITS, reset_less=True)
        score, checking = Signal(SCORE_BITS, reset_less=True), Signal()
        entry = look_up(m, self.table, self.table.entry.score, distance, advance)
        m.submodules.divider = divider = Divider(divisor_bits=len(total), quotient_bits=SCORE_BITS)
        opens_cell = Signal(len(stages) - 1, reset_less=True)

        m.d.sync += [divider.start.eq(0), checking.eq(divider.done)]
        with m.If(advance):
            m.d.sync += [
                later.eq(earlier) for earlier, later in pairwise([self.i.payload, *stages])
            ]
            m.d.sync += [
                valid.eq(Cat(self.i.valid, valid)),
                opens_cell.eq(Cat(self.i.payload.visit.channel == 0, opens_cell)),
                distance.eq(top - entered.logit),
                score.eq(entry),
            ]
            with m.If(valid[0] & (entered.visit.sweep == Sweep.MAXIMUM)):
                m.d.sync += top.eq(Mux(opens_cell[0] | (entered.logit > top), entered.logit, top))
            with m.If(valid[-1] & (looked_up.visit.sweep == Sweep.SUM)):
                m.d.sync += total.eq(Mux(opens_cell[-1], 0, total) + entry)
            scored = valid[-1] & (looked_up.visit.sweep == Sweep.SCORE)
            with m.If(scored & ~(self.softmax & opens_cell[-1]) & (entry >= self.min_score)):
                m.d.sync += [
                    advance.eq(0),
                    divider.start.eq(self.softmax),
                    self.o.valid.eq(~self.softmax),
                ]
        with m.If(~self.softmax):
            m.d.sync += top.eq(255)

        with m.If(divider.done):
            m.d.sync += score.eq(divider.quotient)
        with m.If(checking):
            passes = score >= self.min_score
            m.d.sync += [self.o.valid.eq(passes), advance.eq(~passes)]
        with m.If(self.o.valid & self.o.ready):
            m.d.sync += [self.o.valid.eq(0), advance.eq(1)]

        candidate = self.o.payload
        m.d.comb += [
            self.i.ready.eq(advance),
            self.busy.eq(valid.any() | ~advance),
            divider.dividend.eq(score << SCORE_BITS),
            divider.divisor.eq(total),
            candidate.score.eq(score),
            candidate.logit.eq(last.logit),
            candidate.channel.eq(last.visit.channel),
            candidate.index.eq(last.index),
            candidate.deltas.eq(last.visit.deltas),
        ]
        return m
