"""From logits to scores: a table for a sigmoid, perhaps times an objectness, or softmax."""

from itertools import pairwise
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.gate import CUTOFF_BITS
from rtl.boxes.memory import TABLE_WRITE, look_up
from rtl.boxes.walker import VISIT, Sweep
from rtl.isa.boxes import CANDIDATE, COUNT_BITS, LABEL_BITS, SCORE_BITS, TABLE_ENTRIES
from rtl.lib.counting import Divider
from rtl.lib.pipeline import delay

LOGIT = data.StructLayout({"logit": 8, "index": COUNT_BITS, "visit": VISIT})


class Scorer(wiring.Component):
    """Passes on the candidates that score at least ``min_score``.

    If ``led``, channel 0 is no class; if ``weighted``, its entry multiplies the others. A score is
    at most its own table entry, so most classes are dropped with no arithmetic. ``cutoff`` is the
    least distance below the top at which one has been, since the table was loaded.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "table": In(TABLE_WRITE),
                "softmax": In(1),
                "led": In(1),
                "weighted": In(1),
                "min_score": In(SCORE_BITS + 1),
                "i": In(stream.Signature(LOGIT)),
                "o": Out(stream.Signature(CANDIDATE)),
                "cutoff": Out(CUTOFF_BITS),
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
        m.submodules.scaler = scaler = _Scaler()
        opens_cell = Signal(len(stages) - 1, reset_less=True)
        failed = Signal()

        m.d.sync += [divider.start.eq(0), scaler.start.eq(0), failed.eq(0)]
        m.d.sync += checking.eq(divider.done | scaler.done)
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
            enough = ~(entry - self.min_score)[-1]
            m.d.sync += failed.eq(scored & ~enough)
            failed_distance = delay(m, distance, 3)
            with m.If(scored & opens_cell[-1]):
                m.d.sync += scaler.weight.eq(entry)
            with m.If(scored & ~(self.led & opens_cell[-1]) & enough):
                m.d.sync += [
                    advance.eq(0),
                    divider.start.eq(self.softmax),
                    scaler.start.eq(self.weighted),
                    self.o.valid.eq(~self.softmax & ~self.weighted),
                ]
        with m.If(~self.softmax):
            m.d.sync += top.eq(255)

        with m.If(self.table.valid):
            m.d.sync += self.cutoff.eq(TABLE_ENTRIES)
        with m.Elif(failed & (failed_distance < self.cutoff)):
            m.d.sync += self.cutoff.eq(failed_distance)

        with m.If(scaler.done):
            m.d.sync += score.eq(scaler.scaled)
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
            scaler.score.eq(score),
            divider.divisor.eq(total),
            candidate.score.eq(score),
            candidate.logit.eq(last.logit),
            candidate.channel.eq(last.visit.channel),
            candidate.index.eq(last.index),
            candidate.deltas.eq(last.visit.deltas),
        ]
        return m


class _Scaler(wiring.Component):
    """The upper half of ``score`` times a ``weight`` that holds still, a bit a cycle."""

    start: In(1)
    score: In(SCORE_BITS)
    weight: In(SCORE_BITS)
    scaled: Out(SCORE_BITS)
    done: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits = Signal(SCORE_BITS, reset_less=True)
        steps, running = Signal(range(SCORE_BITS), reset_less=True), Signal()
        m.d.sync += self.done.eq(running & steps.all())
        with m.If(running):
            m.d.sync += [
                self.scaled.eq((self.scaled + Mux(bits[0], self.weight, 0)) >> 1),
                bits.eq(bits >> 1),
                steps.eq(steps + 1),
                running.eq(~steps.all()),
            ]
        with m.Else():
            m.d.sync += [self.scaled.eq(0), bits.eq(self.score), steps.eq(0)]
            m.d.sync += running.eq(self.start)
        return m
