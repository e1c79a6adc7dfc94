"""Greedy NMS of boxes that arrive best first, written straight into a box list."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.decoder import SCORED_BOX
from rtl.boxes.memory import READ, WRITE
from rtl.boxes.overlap import Overlap
from rtl.isa.boxes import BOX_NOTE, COUNT_BITS, LABEL_BITS, MAX_KEPT, THRESHOLD
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.pipeline import count, delay
from rtl.lib.ram import Ram

NODE_BITS = MAX_KEPT.bit_length()


def _head(label: Value) -> Value:
    """The node that leads to a label's first box."""
    return Cat(label, Const(MAX_KEPT >> LABEL_BITS))


class Suppressor(wiring.Component):
    """Keeps each box that no kept box of its label suppresses, and at the end zeroes what is left.

    Kept boxes are read back from the list, two cycles each. A chain in RAM joins the slots of each
    label, so that other labels cost nothing. Once ``full``, it drops whatever still arrives.
    While ``gathering`` it only writes each box, into the given ``slot``.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "more": In(1),
                "suppress": In(1),
                "gathering": In(1),
                "slot": In(NODE_BITS),
                "threshold": In(THRESHOLD),
                "target": In(ADDRESS_BITS),
                "target_stride": In(ADDRESS_BITS),
                "limit": In(COUNT_BITS),
                "i": In(stream.Signature(SCORED_BOX)),
                "read": Out(READ),
                "write": Out(WRITE),
                "flushed": In(1),
                "full": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.overlap = overlap = Overlap()
        m.submodules.chains = chains = Ram(NODE_BITS, 1 << NODE_BITS)
        held, used = Signal(SCORED_BOX, reset_less=True), Signal(reset_less=True)
        slot, node, successor = (Signal(NODE_BITS, reset_less=True) for _ in range(3))
        wanted, written = (Signal(ADDRESS_BITS, reset_less=True) for _ in range(2))
        pending, suppressed, noting = Signal(6), Signal(), Signal()
        request, note = self.read.request, Signal(BOX_NOTE)
        ended = successor[-2:].all()
        m.d.comb += [
            overlap.threshold.eq(self.threshold),
            overlap.box.eq(held.box),
            overlap.other.eq(self.read.reply.payload.word),
            overlap.other_valid.eq(self.read.reply.valid),
            request.payload.address.eq(wanted),
            self.read.reply.ready.eq(1),
            chains.read_address.eq(successor),
            note.score.eq(held.score),
            note.label.eq(held.label),
            note.used.eq(used),
            self.write.payload.address.eq(written),
            self.write.payload.word.eq(Mux(noting, note, held.box)),
        ]
        count(m, pending, up=request.valid & request.ready, down=overlap.decided)
        m.d.sync += [overlap.measure.eq(0), chains.write.eq(0)]
        with m.If(request.ready):
            m.d.sync += request.valid.eq(0)
        with m.If(overlap.decided & overlap.suppresses):
            m.d.sync += suppressed.eq(1)
        last_slot = delay(m, delay(m, slot + 1) == self.limit)

        def join(first: Value, second: Value | int) -> None:
            m.d.sync += chains.store(first, second, when=1)

        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += [self.busy.eq(1), self.full.eq(0), slot.eq(0), node.eq(0)]
                with m.If(self.gathering):
                    m.next = "take"
                with m.Else():
                    m.next = "clear"
            with m.State("clear"):
                join(_head(node[:LABEL_BITS]), MAX_KEPT)
                m.d.sync += node.eq(node + 1)
                with m.If(node[LABEL_BITS]):
                    m.next = "take"
            with m.State("take"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += [held.eq(self.i.payload), used.eq(1), suppressed.eq(0)]
                with m.If(self.gathering):
                    m.d.sync += [slot.eq(self.slot), self.full.eq(1)]  # So that none is zeroed.
                with m.If(self.i.valid & self.gathering):
                    m.next = "keep"
                with m.Elif(self.i.valid & ~self.full):
                    m.next = "first"
                with m.Elif(~self.more):
                    m.next = "fill"
            with m.State("first"):
                # The last box that was kept must be in the scratchpad before it is read back.
                m.d.comb += chains.read_address.eq(_head(held.label))
                m.d.sync += node.eq(_head(held.label))
                with m.If(~self.suppress):
                    m.next = "keep"
                with m.Elif(self.flushed):
                    m.d.sync += overlap.measure.eq(1)
                    m.next = "follow"
            with m.State("follow"):
                m.d.sync += successor.eq(chains.read_data)
                m.next = "compare"
            with m.State("compare"):
                with m.If(ended | suppressed):
                    m.next = "decide"
                with m.Elif(~request.valid):
                    m.d.sync += [wanted.eq(self.target + successor), request.valid.eq(1)]
                    m.d.sync += node.eq(successor)
                    m.next = "follow"
            with m.State("decide"), m.If(~request.valid & (pending == 0)):
                with m.If(suppressed):
                    m.next = "take"
                with m.Else():
                    m.next = "keep"
            with m.State("keep"):
                join(node, slot)
                m.d.sync += [written.eq(self.target + slot), self.write.valid.eq(1)]
                m.next = "box"
            with m.State("box"), m.If(self.write.ready):
                join(slot, MAX_KEPT)
                m.d.sync += [written.eq(written + self.target_stride), noting.eq(1)]
                m.next = "note"
            with m.State("note"), m.If(self.write.ready):
                m.d.sync += [self.write.valid.eq(0), noting.eq(0)]
                m.d.sync += [slot.eq(slot + 1), self.full.eq(last_slot)]
                m.next = "take"
            with m.State("fill"):
                m.d.sync += [held.eq(0), used.eq(0)]
                with m.If(self.full):
                    m.d.sync += self.busy.eq(0)
                    m.next = "idle"
                with m.Else():
                    m.next = "keep"
        return m
