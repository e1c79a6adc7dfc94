"""A stable counting sort by one byte, best first, which keeps only the first ``limit``."""

from itertools import pairwise
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import WRITE
from rtl.isa.boxes import CANDIDATE, COUNT_BITS, Key
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram

KEY_BITS = 8
_STAGES = 4
_READING, _COUNTED, _PLACED = 0, 2, 3


class Sorter(wiring.Component):
    """Asks for its input twice by pulsing ``scan``: to count each key, then to write in place.

    Without ``ordered`` it asks once, and writes candidates as they come. It takes one candidate in
    two cycles, so only the one just before can have a count that is not yet back in the RAM.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "ordered": In(1),
                "key": In(Key),
                "target": In(ADDRESS_BITS),
                "limit": In(COUNT_BITS),
                "scan": Out(1),
                "scanning": In(1),
                "i": In(stream.Signature(CANDIDATE)),
                "write": Out(WRITE),
                "written": Out(COUNT_BITS),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.counts = counts = Ram(COUNT_BITS, 1 << KEY_BITS)
        keys = [Signal(KEY_BITS, name=f"key{n}", reset_less=True) for n in range(_STAGES)]
        held = [Signal(CANDIDATE, name=f"held{n}", reset_less=True) for n in range(_STAGES + 1)]
        valid, repeated, follows = Signal(_STAGES), Signal(_STAGES - 2), Signal()
        count, position, total = (Signal(COUNT_BITS, reset_less=True) for _ in range(3))
        address = Signal(ADDRESS_BITS, reset_less=True)
        sweeping, summing, placing = Signal(), Signal(), Signal()
        advance = ~self.write.valid | self.write.ready

        candidate = self.i.payload
        key_bytes = Cat(candidate.score, candidate.logit)
        key = Mux(self.ordered, key_bytes.word_select(self.key, KEY_BITS), 0)
        m.d.comb += [
            self.i.ready.eq(advance & ~valid[_READING]),
            counts.read.eq(advance),
            counts.read_address.eq(keys[_READING]),
            *counts.store(
                keys[_PLACED], Mux(sweeping, total, position + 1), when=advance & valid[_PLACED]
            ),
            self.write.payload.address.eq(address),
            self.write.payload.word.eq(held[-1]),
        ]
        with m.If(advance):
            m.d.sync += [later.eq(earlier) for earlier, later in pairwise(keys)]
            m.d.sync += [later.eq(earlier) for earlier, later in pairwise([candidate, *held])]
            m.d.sync += [
                valid.eq(Cat(transfer(self.i), valid)),
                repeated.eq(Cat(follows & (keys[0] == keys[1]), repeated)),
                count.eq(counts.read_data),
                address.eq(self.target + position),
                self.write.valid.eq(valid[_PLACED] & placing & (position < self.limit)),
            ]
            with m.If(transfer(self.i)):
                m.d.sync += keys[_READING].eq(key)
            with m.If(valid[_READING]):
                m.d.sync += follows.eq(~sweeping)
            with m.If(valid[_COUNTED]):
                m.d.sync += position.eq(Mux(repeated[-1], position + 1, count))
        with m.If(valid[_PLACED] & summing):
            m.d.sync += total.eq(total + position)
        with m.If(transfer(self.write)):
            m.d.sync += self.written.eq(self.written + 1)

        # A sweep over all keys turns counts into first positions or, as a sum of nothing, clears.
        m.d.sync += self.scan.eq(0)
        empty = ~valid.any() & ~self.write.valid
        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += [self.busy.eq(1), self.written.eq(0), total.eq(0), placing.eq(0)]
                m.next = "prepare"
            with m.State("prepare"):
                m.d.sync += [sweeping.eq(1), follows.eq(0), keys[0].eq(-1), valid[0].eq(1)]
                m.next = "sweep"
            with m.State("sweep"):
                m.d.sync += [keys[0].eq(keys[0] - 1), valid[0].eq(1)]
                with m.If(keys[0] == 1):
                    m.next = "settle"
            with m.State("settle"), m.If(empty):
                m.d.sync += [
                    placing.eq(summing | ~self.ordered),
                    sweeping.eq(0),
                    summing.eq(0),
                    self.scan.eq(1),
                ]
                m.next = "scan"
            with m.State("scan"), m.If(~self.scan & ~self.scanning & empty):
                with m.If(placing):
                    m.d.sync += self.busy.eq(0)
                    m.next = "idle"
                with m.Else():
                    m.d.sync += summing.eq(1)
                    m.next = "prepare"
        return m
