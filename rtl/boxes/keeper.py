"""Keeping the best of any number of boxes in a list of fixed length, with no sorting."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.boxes import COUNT_BITS, MAX_GATHERED, RANK_BITS, SCORE_BITS
from rtl.lib.pipeline import delay
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram

_NOWHERE = MAX_GATHERED


def _head(rank: Value) -> Value:
    """The node that leads to a rank's latest slot."""
    return Cat(rank, 1)


class Keeper(wiring.Component):
    """Gives each score a slot, or drops it. A score's *rank* is its upper ``RANK_BITS``.

    Slots are dealt in order until ``limit`` are in use. After that, a score of higher rank than the
    lowest takes the slot of the latest of that rank. A chain in RAM joins the slots of each rank.
    ``bar`` is the least score that still has a chance.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "clear": In(1),
                "limit": In(COUNT_BITS),
                "min_score": In(SCORE_BITS + 1),
                "i": In(stream.Signature(SCORE_BITS)),
                "o": Out(stream.Signature(range(MAX_GATHERED))),
                "bar": Out(SCORE_BITS + 1),
                "count": Out(range(MAX_GATHERED + 1)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.chains = chains = Ram(_NOWHERE.bit_length(), MAX_GATHERED + (1 << RANK_BITS))
        node, link = Signal.like(chains.read_address, reset_less=True), delay(m, chains.read_data)
        lowest, slot = Signal(RANK_BITS, reset_less=True), Signal.like(self.o.payload)
        rank, dropped = self.i.payload[-RANK_BITS:], Signal()
        full = delay(m, self.count == self.limit[: len(self.count)])
        worthy = delay(m, rank > lowest)
        next_rank = delay(m, (lowest + 1) << (SCORE_BITS - RANK_BITS))
        raised = full & delay(m, next_rank > self.min_score)
        m.d.sync += self.bar.eq(Mux(raised, delay(m, next_rank), self.min_score))
        m.d.comb += [
            chains.read_address.eq(node),
            self.o.payload.eq(slot),
            self.i.ready.eq(dropped | transfer(self.o)),
        ]

        # On every fourth cycle, ``link`` is what ``node`` leads to after the last write.
        phase = Signal(4, init=1)
        m.d.sync += [phase.eq(phase.rotate_left(1)), chains.write.eq(0), dropped.eq(0)]
        settled = phase[0]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)

        def join(first: Value, second: Value | int) -> None:
            m.d.sync += chains.store(first, second, when=1)

        with m.FSM() as fsm:
            with m.State("idle"):
                with m.If(self.clear):
                    m.d.sync += [self.count.eq(0), lowest.eq(0)]
                    m.next = "clear"
                with m.Elif(self.i.valid & ~self.o.valid & settled):
                    m.next = "judge"
            with m.State("clear"):
                join(_head(lowest), _NOWHERE)
                m.d.sync += lowest.eq(lowest + 1)
                with m.If(lowest.all()):
                    m.next = "idle"
            with m.State("judge"), m.If(settled):
                with m.If(~full):
                    m.d.sync += [slot.eq(self.count), self.count.eq(self.count + 1)]
                    m.d.sync += node.eq(_head(rank))
                    m.next = "link"
                with m.Elif(worthy):
                    m.d.sync += [slot.eq(link), node.eq(link)]
                    m.next = "unlink"
                with m.Else():
                    m.d.sync += dropped.eq(1)
                    m.next = "idle"
            with m.State("unlink"), m.If(settled):
                join(_head(lowest), link)
                m.d.sync += node.eq(_head(rank))
                m.next = "link"
            with m.State("link"), m.If(settled):
                join(slot, link)
                m.next = "lead"
            with m.State("lead"), m.If(settled):
                join(node, slot)
                m.d.sync += [self.o.valid.eq(1), node.eq(_head(lowest))]
                m.next = "find lowest"
            with m.State("find lowest"), m.If(settled):
                with m.If(full & link[-1]):
                    m.d.sync += [lowest.eq(lowest + 1), node.eq(_head((lowest + 1)[:RANK_BITS]))]
                with m.Else():
                    m.next = "idle"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m
