"""From each bin's words to its one result."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from rtl.isa.pool import FRACTION_BITS
from rtl.lib.pipeline import Queue, delay, forward
from rtl.lib.ports import transfer, word_layout, write_layout
from rtl.pool.payloads import CORNERS, TAG, WEIGHT_BITS, Part

RESULT_DEPTH = 16
MEAN_SHIFT = FRACTION_BITS + 2
"""A bin of RoIAlign adds four samples, whose weights count sixteenths."""


class Reducer(Part):
    """Takes the maximum of a word a cycle, or for RoIAlign adds words by shifts of their weights.

    A weight of n bits takes n cycles, and a bin one more. Nothing stalls once a word is taken:
    words are held back while the queue of results is half full.
    """

    def __init__(self, *, lanes: int, general_layers: bool) -> None:
        self._lanes = lanes
        reply = data.StructLayout({"word": word_layout(lanes), "padding": 1, "tag": TAG})
        super().__init__(
            {
                "start": In(1),
                "reply": In(stream.Signature(reply)),
                "box": Out(stream.Signature(CORNERS, always_ready=True)),
                "write": Out(stream.Signature(write_layout(lanes))),
            },
            general_layers=general_layers,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.results = results = Queue(write_layout(self._lanes), RESULT_DEPTH)
        forward(m, results.o, self.write)

        reply, take = self.reply.payload, transfer(self.reply)
        tag, in_map = reply.tag, ~reply.padding
        room = Signal()
        adding = Signal()
        m.d.sync += room.eq(results.level < RESULT_DEPTH // 2)
        m.d.comb += self.reply.ready.eq(room & ~adding)

        word = Signal(word_layout(self._lanes), reset_less=True)
        m.d.sync += word.eq(Mux(in_map, reply.word, self.command.zero.replicate(self._lanes)))
        m.d.comb += self.box.payload.eq(word)
        m.d.sync += self.box.valid.eq(take & tag.box)

        # Until a bin meets a cell of the map, each word replaces the last, so an empty bin is zero.
        met_map = Signal()
        filled = Signal()
        replace = Signal()
        compete = Signal()
        taken = Signal(TAG, reset_less=True)
        cell = take & ~tag.box
        m.d.sync += [replace.eq(cell & ~met_map), compete.eq(cell & in_map)]
        with m.If(cell):
            m.d.sync += [met_map.eq((met_map | in_map) & ~tag.last), taken.eq(tag)]
            m.d.sync += filled.eq(met_map | in_map)

        result = self._maximum(m, word, replace, compete)
        finishing = take & tag.last & ~self.align
        if self.general_layers:
            finishing |= self._pace(m, adding) & taken.last
            mean = self._mean(m, word, clear=delay(m, delay(m, finishing) | self.start))
            result = Mux(delay(m, self.align & filled), mean, result)
        m.d.comb += [
            results.i.valid.eq(delay(m, finishing, 2, reset=True)),
            results.i.payload.address.eq(delay(m, taken.target)),
            results.i.payload.data.eq(result),
        ]
        return m

    def _maximum(self, m: Module, word: Any, replace: Value, compete: Value) -> Value:
        best = [Signal(8, reset_less=True, name=f"best{lane}") for lane in range(self._lanes)]
        with m.If(replace | compete):
            for largest, byte in zip(best, word, strict=True):
                with m.If(replace | (largest - byte)[-1]):
                    m.d.sync += largest.eq(byte)
        return Cat(best)

    def _pace(self, m: Module, adding: Signal) -> Value:
        """Hold ``adding`` while a word's weight has bits left. Returns its last cycle."""
        tag = self.reply.payload.tag
        later_bits = Mux(self.align & tag.last, tag.weight | 1, tag.weight >> 1)
        left = Signal(WEIGHT_BITS, reset_less=True)
        with m.If(adding):
            m.d.sync += [left.eq(left >> 1), adding.eq(left[1:].any())]
        with m.Else():
            m.d.sync += [left.eq(later_bits), adding.eq(transfer(self.reply) & later_bits.any())]
        return adding & ~left[1:].any()

    def _mean(self, m: Module, word: Any, *, clear: Value) -> Value:
        """Long multiplication, a bit of the weight a cycle, into one sum for each lane."""
        load = delay(m, transfer(self.reply), reset=True)
        bits = Signal(WEIGHT_BITS)
        m.d.sync += bits.eq(Mux(load, delay(m, self.reply.payload.tag.weight), bits >> 1))
        half = 1 << MEAN_SHIFT - 1
        lanes = range(self._lanes)
        multiples = [Signal(7 + WEIGHT_BITS, reset_less=True, name=f"multiple{n}") for n in lanes]
        sums = [Signal(8 + MEAN_SHIFT, reset_less=True, name=f"sum{n}") for n in lanes]
        with m.If(self.align):
            for multiple, byte in zip(multiples, word, strict=True):
                m.d.sync += multiple.eq(Mux(load, byte, multiple << 1))
        with m.If(clear):
            m.d.sync += [total.eq(half) for total in sums]
        with m.Elif(bits[0]):
            m.d.sync += [total.eq(total + n) for total, n in zip(sums, multiples, strict=True)]
        return Cat(total[MEAN_SHIFT:] for total in sums)
