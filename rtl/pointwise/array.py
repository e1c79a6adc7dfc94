"""The weight-stationary systolic array.

A pixel's activations step from column to column, one a cycle. The first pixel of a tile is a
wavefront: each column takes its new weights from a shared bus just as that pixel reaches it, while
the columns ahead finish the old tile. So weights load behind the computation with no second set of
registers. Nothing stalls inside; a pixel enters only once its weights and its room are certain.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.convolution import POINTWISE_CHANNEL
from rtl.lib.pipeline import Queue, Stage, assign, count, delay, forward
from rtl.lib.ports import transfer, word_layout
from rtl.lib.ram import Ram
from rtl.lib.scaling import scaled_layout
from rtl.pointwise import pairing
from rtl.pointwise.column import (
    Accumulator,
    DotProduct,
    channel_layout,
    dot_latency,
    paired_products,
)
from rtl.pointwise.tiles import TileBuffer

CHANNEL_WORDS = 8
"""Words that hold a block's ``POINTWISE_CHANNEL`` entries, whatever the lanes."""

RESULT_SLOTS = 32
"""Just more than the cycles that a result takes, so that one can leave on every cycle."""

_MARKED = ("new_tile", "channels", "first_tile", "emit", "bytewise")
ROLE = data.StructLayout(dict.fromkeys(("new_block", "new_command", *_MARKED), 1))
"""What a pixel opens; and whether it takes new channels, starts from the bias and gives a result.

Each block of a command has the accumulators after the last one's, going round when they run out.
"""

_ENTRY = 3
"""Cycles from a pixel's handshake to column 0, in which its weights reach the bus."""


class SystolicArray(wiring.Component):
    """``lanes`` x ``lanes`` multiply-adds a cycle. A tile takes at least ``lanes`` cycles."""

    def __init__(self, *, lanes: int, pixels: int, dsps: int, bits: int, winograd: bool) -> None:
        self._lanes, self._pixels, self._dsps, self._bits = lanes, pixels, dsps, bits
        self._winograd = winograd
        operands = data.ArrayLayout(pairing.OPERAND_BITS if winograd else 8, lanes)
        pixel = data.StructLayout({"word": operands, "role": ROLE, "pair": pairing.PAIR})
        flags = dict.fromkeys(("channels", "in_pairs", "ends_tile"), 1)
        constant = data.StructLayout({"word": word_layout(lanes), **flags})
        super().__init__(
            {
                "pixels": In(stream.Signature(pixel)),
                "constants": In(stream.Signature(constant)),
                "results": Out(stream.Signature(data.ArrayLayout(scaled_layout(bits), lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, winograd = self._lanes, self._winograd
        dot = dot_latency(lanes) + pairing.BUTTERFLY_LATENCY * winograd
        # words[k] and marks[k] describe the pixel that entered k cycles ago.
        words = _history(m, self.pixels.payload.word, _ENTRY + lanes)
        marks = self._marks(m, _ENTRY + lanes + dot + Accumulator.LATENCY)
        weights, channel, has_tile = self._constants(m, marks, summed=_ENTRY + dot)

        pairs = lanes // 2
        correction = paired_products(m, list(words[_ENTRY - 1]), dsps=self._dsps - lanes * pairs)
        results = []
        for n in range(lanes):
            product = DotProduct(words[0].shape(), weights.shape(), self._dsps - n * pairs)
            sums = Accumulator(pixels=self._pixels, bits=self._bits, winograd=winograd)
            m.submodules[f"product_{n}"], m.submodules[f"sums_{n}"] = product, sums
            arrives = _ENTRY + n
            summed = arrives + dot
            correction = delay(m, correction)
            term = delay(m, (product.total - correction)[: len(product.total)].as_signed())
            if winograd:
                closes, opened = marks[summed - 1].closes, marks[summed].opens
                term = pairing.butterfly(m, platform, term, closes, opened)
            m.d.comb += [
                product.activations.eq(words[arrives]),
                product.weights.eq(weights),
                product.odd.eq(marks[arrives].odd),
                product.load.eq(marks[arrives - 1].new_tile),
                sums.pixel.eq(marks[summed - sums.READ_LEAD].pixel),
                sums.load.eq(marks[summed - 1].channels),
                sums.channel.eq(channel),
                sums.term.eq(term),
                sums.odd.eq(marks[summed].odd),
                sums.first.eq(marks[summed].first_tile),
                sums.rotate.eq(marks[summed].bytewise),
                sums.write.eq(marks[summed + sums.WRITE_LAG].valid),
                sums.write_pixel.eq(marks[summed + sums.WRITE_LAG].pixel),
            ]
            results.append((sums.scaled, marks[summed + sums.LATENCY]))
        reserved = self._align(m, results, reserve=marks[0].emit)
        # The pixel that closes a pair cannot wait, so the one that opens it sees to its room.
        room_for_two = delay(m, reserved < RESULT_SLOTS - 2)

        spaced = _flag(m, init=1, rise=marks[lanes - 1].new_tile, fall=marks[0].new_tile)
        can_open = delay(m, has_tile & _sums_written(m, marks), reset=True)
        role, pair = self.pixels.payload.role, self.pixels.payload.pair
        m.d.comb += self.pixels.ready.eq(
            (~role.new_tile | (spaced & can_open))
            & (~role.emit | ~reserved[-1])
            & (~pair.opens | room_for_two)
        )
        return m

    def _marks(self, m: Module, length: int) -> list[data.View]:
        flags = dict.fromkeys(("valid", *_MARKED, *pairing.PAIR.members), 1)
        layout = data.StructLayout(
            {**flags, "pixel": range(self._pixels), "slot": range(RESULT_SLOTS)}
        )
        role, entering = self.pixels.payload.role, transfer(self.pixels)
        now, latest = Signal(layout), Signal(layout)
        m.d.comb += assign(
            now,
            valid=entering,
            new_tile=entering & role.new_tile,
            channels=entering & role.channels,
            first_tile=role.first_tile,
            bytewise=role.bytewise,
            emit=entering & role.emit,
            **{name: self.pixels.payload.pair[name] for name in pairing.PAIR.members},
        )
        m.d.sync += assign(latest, **{name: now[name] for name in flags})
        m.d.sync += latest.slot.eq(latest.slot + latest.emit)
        base = Signal.like(latest.pixel, reset_less=True)
        with m.If(delay(m, entering & role.new_block)):
            m.d.sync += base.eq(latest.pixel)
        with m.If(entering):
            following = Mux(role.new_tile & ~role.new_block, base, latest.pixel + 1)
            m.d.sync += latest.pixel.eq(Mux(role.new_command, 0, following))
        return [now, *_history(m, latest, length - 1, reset=True)]

    def _constants(
        self, m: Module, marks: list[data.View], summed: int
    ) -> tuple[data.View, Value, Value]:
        """The weight bus, the channel bus, and whether a whole tile of weights is waiting."""
        lanes, constant = self._lanes, self.constants.payload
        per_word = lanes // CHANNEL_WORDS
        kept = channel_layout(winograd=self._winograd)
        m.submodules.weights = weights = TileBuffer(lanes, winograd=self._winograd)
        m.submodules.channels = channels = Queue(data.ArrayLayout(kept, per_word), 16)
        entries = data.ArrayLayout(POINTWISE_CHANNEL, per_word)(constant.word.as_value())
        m.d.comb += [
            self.constants.ready.eq(Mux(constant.channels, channels.i.ready, weights.i.ready)),
            weights.i.valid.eq(self.constants.valid & ~constant.channels),
            *assign(weights.i.payload, word=constant.word, in_pairs=constant.in_pairs),
            weights.i.payload.ends_tile.eq(constant.ends_tile),
            channels.i.valid.eq(self.constants.valid & constant.channels),
            channels.i.payload.as_value().eq(Cat(e.as_value()[: kept.size] for e in entries)),
            weights.read.eq(_flag(m, rise=marks[0].new_tile, fall=marks[lanes].new_tile)),
            weights.claim.eq(marks[1].new_tile),
        ]

        start = summed - 3
        loading = _flag(m, rise=marks[start].channels, fall=marks[start + lanes].channels)
        entry = Signal(range(per_word))
        with m.If(loading):
            m.d.sync += entry.eq(entry + 1)
        m.d.comb += channels.o.ready.eq(loading & entry.all())
        channel = delay(m, channels.o.payload[entry])
        return weights.weights, channel, weights.waiting

    def _align(self, m: Module, results: list[tuple[Value, data.View]], reserve: Value) -> Value:
        """Queue each column's results, and read all together. Returns the slots in use."""
        m.submodules.output = output = Stage(self.results.payload.shape())
        forward(m, output.o, self.results)
        head, leaving = Signal(range(RESULT_SLOTS)), transfer(output.i)
        for n, (scaled, mark) in enumerate(results):
            whole = Value.cast(scaled)
            m.submodules[f"results_{n}"] = ram = Ram(len(whole), RESULT_SLOTS)
            m.d.comb += [
                *ram.store(mark.slot, Mux(mark.bytewise, whole[:8], whole), when=mark.emit),
                ram.read_address.eq(head),
                output.i.payload[n].eq(ram.read_data),
            ]
        with m.If(leaving):
            m.d.sync += head.eq(head + 1)
        # Offset by one, so that the sign bit says whether any is there.
        complete = Signal(range(-1, RESULT_SLOTS), init=-1)
        count(m, complete, up=results[-1][1].emit, down=leaving)
        m.d.comb += output.i.valid.eq(~complete[-1])
        reserved = Signal(range(RESULT_SLOTS + 1))
        count(m, reserved, up=reserve, down=delay(m, leaving, reset=True))
        return reserved


def _sums_written(m: Module, marks: list[data.View]) -> Value:
    """Whether a tile that opens on the next cycle reads no sum before it is written.

    Only a tile of a few pixels, the last of them late, can be followed that closely.
    """
    turnaround = Accumulator.READ_LEAD + Accumulator.WRITE_LAG
    passed = Signal(turnaround, reset_less=True)
    with m.If(marks[0].valid):
        m.d.sync += passed.eq(Mux(marks[0].new_tile, 0, Cat(1, passed)))
    early = marks[0].valid & ~passed[-1]
    return ~Cat(_history(m, early, turnaround, reset=True)).any()


def _history(m: Module, value: Any, length: int, *, reset: bool = False) -> list[Any]:
    values = [value]
    for _ in range(length - 1):
        values.append(delay(m, values[-1], reset=reset))
    return values


def _flag(m: Module, *, rise: Value, fall: Value, init: int = 0) -> Signal:
    flag = Signal(init=init)
    with m.If(rise | fall):
        m.d.sync += flag.eq(rise)
    return flag
