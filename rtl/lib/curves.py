"""Activation functions of shifted sums, as straight segments between knots."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import (
    CURVE_SEGMENTS,
    CURVE_SHIFT_BITS,
    SEGMENT,
    SEGMENT_BITS,
    SEGMENT_PAIR,
    STEP_BITS,
)
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import Queue, assign, delay, forward
from rtl.lib.ports import transfer
from rtl.lib.ram import Ram
from rtl.lib.scaling import SCALE_LATENCY, exceeds, scale, scaled_layout

ARGUMENT = scaled_layout(STEP_BITS)
HALVES = scaled_layout(13)
"""A result in halves, wide enough for any offset and residual to bring back into range."""
_KNOT_WRITE = data.StructLayout({"valid": 1, "index": range(CURVE_SEGMENTS), "segment": SEGMENT})


class CurveUnit(wiring.Component):
    """One lane's curve and second shift. Unless ``used``, the argument passes unchanged.

    ``shift`` comes ``SHIFT_LAG`` cycles after the other inputs.
    """

    SHIFT_LAG = 3 + MULTIPLIER_LATENCY
    LATENCY = SHIFT_LAG + SCALE_LATENCY

    store: In(_KNOT_WRITE)
    argument: In(ARGUMENT)
    used: In(1)
    rectify: In(1)
    shift: In(CURVE_SHIFT_BITS)
    result: Out(HALVES)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.segments = segments = Ram(SEGMENT.size, CURVE_SEGMENTS)
        m.d.comb += segments.store(self.store.index, self.store.segment, when=self.store.valid)

        value, overflow = self.argument.value, self.argument.overflow
        sign, bits = value[-1], SEGMENT_BITS + len(segments.read_address) - 1
        outside = overflow | exceeds(value[bits:-1], sign)
        place = delay(m, Cat(Mux(outside, (~sign).replicate(bits), value[:bits]), ~sign))
        saturated = Cat(Mux(overflow, (~sign).replicate(STEP_BITS - 1), value[:-1]), sign)
        passes = ~self.used | (self.rectify & ~sign)
        linear = delay(m, Mux(passes, saturated, 0).as_signed(), 2)

        m.d.comb += segments.read_address.eq(place[SEGMENT_BITS:])
        segment = SEGMENT(delay(m, Mux(delay(m, self.used), segments.read_data, 0)))
        m.submodules.slope = slope = Multiplier(segment.rise.shape(), SEGMENT_BITS, dsp=False)
        m.d.comb += [slope.a.eq(segment.rise), slope.b.eq(delay(m, place[:SEGMENT_BITS]))]
        base = delay(m, linear + segment.knot, MULTIPLIER_LATENCY)

        # The low bit of this sum rounds the product half up.
        total = Signal(signed(STEP_BITS + 1), reset_less=True)
        halves = Cat(1, base).as_signed() + slope.product.shift_right(SEGMENT_BITS - 1)
        m.d.sync += total.eq(halves.shift_right(1))
        m.d.comb += self.result.eq(scale(m, Cat(0, total), self.shift, HALVES["value"].width))
        return m


class Curves(wiring.Component):
    """Puts words through their job's curve, ``units`` lanes a cycle. Nothing stalls after ``i``.

    A word with no curve takes one cycle. ``constants`` are the words that ``CURVE`` describes.
    """

    def __init__(self, tag: ShapeLike, *, lanes: int, units: int) -> None:
        self._lanes, self._units = lanes, units
        flags = dict.fromkeys(("used", "rectify", "ends_block", "ends_job"), 1)
        word = data.StructLayout({"values": data.ArrayLayout(ARGUMENT, lanes), "tag": tag, **flags})
        constant = max(SEGMENT_PAIR.size, lanes * CURVE_SHIFT_BITS)
        super().__init__(
            {
                "constants": In(stream.Signature(constant)),
                "i": In(stream.Signature(word)),
                "valid": Out(1),
                "values": Out(data.ArrayLayout(HALVES, lanes)),
                "tag": Out(tag),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        store, shifts, prepared = self._load(m)
        word, units = self.i.payload, [CurveUnit() for _ in range(self._units)]
        for n, unit in enumerate(units):
            m.submodules[f"unit_{n}"] = unit
            m.d.comb += unit.store.eq(store)
        if self._units < self._lanes:
            self._in_turns(m, units, shifts, prepared)
            return m
        m.d.comb += [
            self.i.ready.eq(prepared | ~word.used),
            self.valid.eq(delay(m, transfer(self.i), CurveUnit.LATENCY, reset=True)),
            self.values.eq(_feed(m, units, word.values, Mux(word.used, shifts, 0), word)),
            self.tag.eq(delay(m, word.tag, CurveUnit.LATENCY)),
        ]
        return m

    def _load(self, m: Module) -> tuple[data.View, Value, Value]:
        """Knots to store, this block's shifts, and whether both are in place."""
        # Room for the next command's knots, so that its weights need not wait behind them.
        m.submodules.constants = queue = Queue(len(self.constants.payload), 32)
        forward(m, self.constants, queue.i)
        stored, store = Signal(range(CURVE_SEGMENTS + 1)), Signal(_KNOT_WRITE)
        loaded, word = stored[-1], self.i.payload
        taken = transfer(self.i) & word.used
        pair = SEGMENT_PAIR(queue.o.payload[: SEGMENT_PAIR.size])
        m.d.sync += assign(store, valid=~loaded, index=stored, segment=pair[stored[0]])
        m.d.comb += queue.o.ready.eq(Mux(loaded, taken & word.ends_block, stored[0]))
        with m.If(~loaded & queue.o.valid):
            m.d.sync += stored.eq(stored + 1)
        # The last knot takes a cycle more to reach the units than a word does.
        settled = Signal()
        m.d.sync += settled.eq(loaded)
        with m.If(taken & word.ends_job):
            m.d.sync += [loaded.eq(0), settled.eq(0)]
        shifts = queue.o.payload[: self._lanes * CURVE_SHIFT_BITS]
        return delay(m, store), shifts, settled & queue.o.valid

    def _in_turns(self, m: Module, units: list[CurveUnit], shifts: Value, prepared: Value) -> None:
        """A word waits while its parts enter the units. Words with no curve go round them."""
        word, turns, latency = self.i.payload, self._lanes // self._units, CurveUnit.LATENCY + 1
        turn, feeding = Signal(range(turns)), self.i.valid & word.used & prepared
        fed = Signal(latency)
        m.d.sync += fed.eq(Cat(feeding, fed))
        with m.If(feeding):
            m.d.sync += turn.eq(turn + 1)
        busy = delay(m, feeding | fed[:-1].any(), reset=True)
        m.d.comb += self.i.ready.eq(Mux(word.used, turn.all(), ~busy))

        values, shifts = (
            delay(m, whole.word_select(turn, len(whole) // turns))
            for whole in (word.values.as_value(), shifts)
        )
        results = _feed(
            m, units, data.ArrayLayout(ARGUMENT, len(units))(values), shifts, delay(m, word)
        )
        gathered = Signal(len(results) * (turns - 1), reset_less=True)
        with m.If(fed[-1]):
            m.d.sync += gathered.eq(Cat(gathered, results)[len(results) :])
        complete = delay(m, transfer(self.i) & word.used, latency, reset=True)
        m.d.comb += [
            self.valid.eq(complete | (transfer(self.i) & ~word.used)),
            self.values.eq(Mux(busy, Cat(gathered, results), Cat(map(_halves, word.values)))),
            self.tag.eq(Mux(busy, delay(m, word.tag, latency), word.tag)),
        ]


def _feed(m: Module, units: list[CurveUnit], values: Any, shifts: Value, word: data.View) -> Value:
    """Give each unit its lane, and return their results."""
    shifts = delay(m, shifts, CurveUnit.SHIFT_LAG)
    for n, unit in enumerate(units):
        m.d.comb += [unit.argument.eq(values[n]), unit.used.eq(word.used)]
        m.d.comb += unit.rectify.eq(word.rectify)
        m.d.comb += unit.shift.eq(shifts.word_select(n, CURVE_SHIFT_BITS))
    return Cat(unit.result for unit in units)


def _halves(lane: data.View) -> Value:
    sign, kept = lane.value[-1], HALVES["value"].width - 2
    return Cat(0, lane.value[:kept], sign, lane.overflow | exceeds(lane.value[kept:-1], sign))
