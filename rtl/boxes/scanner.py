"""Reading any ``Source`` as a stream of candidates."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.gate import CUTOFF_BITS
from rtl.boxes.memory import READ, READS_IN_FLIGHT, TABLE_WRITE
from rtl.boxes.scorer import LOGIT, Scorer
from rtl.boxes.walker import VISIT, Walker
from rtl.isa.boxes import BOX_NOTE, CANDIDATE, COUNT_BITS, SCAN, SCORE_BITS, Source
from rtl.lib.pipeline import Queue, delay, forward
from rtl.lib.ports import transfer


class Scanner(wiring.Component):
    """From ``start``, the source's candidates in order of index, at most one in two cycles.

    While ``gathering`` it needs no start, and scores what the sifter has read.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "start": In(1),
                "source": In(Source),
                "scan": In(SCAN),
                "count": In(COUNT_BITS),
                "table": In(TABLE_WRITE),
                "min_score": In(SCORE_BITS + 1),
                "gathering": In(1),
                "weighted": In(1),
                "sifted": In(stream.Signature(LOGIT)),
                "cutoff": Out(CUTOFF_BITS),
                "read": Out(READ),
                "o": Out(stream.Signature(CANDIDATE)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = Walker(lanes=self._lanes)
        # Deeper than the reader can fill, so that it never has to be asked for room.
        m.submodules.visits = visits = Queue(VISIT, 2 * READS_IN_FLIGHT)
        m.submodules.scorer = scorer = Scorer()
        wiring.connect(m, walker.request, wiring.flipped(self.read.request))

        softmax = delay(m, self.source == Source.HEAD)
        logits = delay(m, (self.source == Source.HEAD) | (self.source == Source.RPN))
        listed = delay(m, self.source == Source.LIST)
        reply, index = self.read.reply, Signal(COUNT_BITS, reset_less=True)
        candidate = Signal(CANDIDATE, reset_less=True)
        m.d.comb += [
            walker.start.eq(self.start),
            walker.scan.eq(self.scan),
            walker.cells.eq(self.count),
            walker.softmax.eq(softmax),
            visits.i.valid.eq(transfer(walker.request)),
            visits.i.payload.eq(walker.visit),
            visits.o.ready.eq(transfer(reply)),
            scorer.table.eq(self.table),
            scorer.softmax.eq(softmax),
            scorer.led.eq(delay(m, softmax | self.gathering)),
            scorer.weighted.eq(self.weighted),
            scorer.min_score.eq(delay(m, self.min_score)),
            self.cutoff.eq(scorer.cutoff),
            scorer.i.valid.eq(reply.valid & logits),
            scorer.i.payload.logit.eq(reply.payload.byte),
            scorer.i.payload.index.eq(index),
            scorer.i.payload.visit.eq(visits.o.payload),
            scorer.o.ready.eq(~self.o.valid),
            reply.ready.eq(logits & scorer.i.ready | ~logits & ~self.o.valid),
            self.o.payload.eq(candidate),
        ]
        with m.If(self.gathering):
            forward(m, self.sifted, scorer.i)
        working = walker.busy | (visits.level != 0) | scorer.busy | self.o.valid
        m.d.sync += self.busy.eq(self.start | self.sifted.valid | working)

        with m.If(self.start):
            m.d.sync += index.eq(0)
        with m.Elif(transfer(reply) & (visits.o.payload.ends_cell | ~softmax)):
            m.d.sync += index.eq(index + 1)

        with m.If(self.o.valid):
            m.d.sync += self.o.valid.eq(~self.o.ready)
        with m.Elif(logits):
            m.d.sync += [candidate.eq(scorer.o.payload), self.o.valid.eq(scorer.o.valid)]
        with m.Elif(listed):
            note = BOX_NOTE(reply.payload.word[: BOX_NOTE.size])
            m.d.sync += [
                candidate.score.eq(note.score),
                candidate.channel.eq(note.label),
                candidate.index.eq(index),
                candidate.deltas.eq(0),
                self.o.valid.eq(reply.valid & note.used[0]),
            ]
        with m.Else():
            m.d.sync += [candidate.as_value().eq(reply.payload.word), self.o.valid.eq(reply.valid)]
        return m
