"""The end of both convolution engines: an activation curve, a residual, the clamp and the write."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import ADDRESS_BITS, CLAMP, CURVE, STEP_BITS
from rtl.lib.addressing import TileWalker
from rtl.lib.curves import Curves
from rtl.lib.loops import all_of
from rtl.lib.pipeline import Queue, assign, count, delay, forward
from rtl.lib.ports import transfer, word_layout, write_layout
from rtl.lib.scaling import scaled_layout

PLAIN_BITS = 11
"""With no curves, a shifted sum need only be wide enough for a residual to bring into range."""
WRITE_SLOTS = 16
FINISH_LATENCY = 3

FINISH = data.StructLayout(
    {"clamp": CLAMP, "curve": CURVE, "add_residual": 1, "residual_shift": 2, "discard": 1}
)


class OutputStage(wiring.Component):
    """Writes one word for each word of ``values``, over the tile that each ``job`` describes.

    A job whose tag says ``discard`` writes nothing, but is ``done`` in its turn. A curve takes
    ``curve_units`` lanes a cycle, and its words come from ``constants``.
    """

    def __init__(self, *, lanes: int, curve_units: int) -> None:
        self._lanes, self._curve_units = lanes, curve_units
        self._walker = TileWalker(FINISH)
        self.bits = STEP_BITS if curve_units else PLAIN_BITS
        super().__init__(
            {
                "job": In(self._walker.job.signature.flip()),
                "values": In(stream.Signature(data.ArrayLayout(scaled_layout(self.bits), lanes))),
                "residual": In(stream.Signature(word_layout(lanes))),
                "constants": In(stream.Signature(word_layout(lanes))),
                "write": Out(stream.Signature(write_layout(lanes))),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = self._walker
        wiring.connect(m, wiring.flipped(self.job), walker.job)
        entry = data.StructLayout({"write": write_layout(self._lanes), "discard": 1, "last": 1})
        m.submodules.output = output = Queue(entry, WRITE_SLOTS)

        # A word enters only once its place in the queue is certain, so nothing after it stalls.
        step, reserved = walker.steps.payload, Signal(range(WRITE_SLOTS + 1))
        offered = walker.steps.valid & self.values.valid & ~reserved[-1]
        offered &= self.residual.valid | ~step.tag.add_residual
        taken = walker.steps.ready
        m.d.comb += [
            self.values.ready.eq(taken),
            self.residual.ready.eq(taken & step.tag.add_residual),
        ]
        count(m, reserved, up=taken, down=delay(m, transfer(output.o), reset=True))

        fields = {"finish": FINISH, "residual": word_layout(self._lanes), "address": ADDRESS_BITS}
        note = Signal(data.StructLayout({**fields, "last": 1}))
        m.d.comb += assign(note, finish=step.tag, residual=self.residual.payload)
        m.d.comb += assign(note, address=step.address, last=all_of(step.last))
        if self._curve_units:
            valid, values, note = self._curve(m, offered, note)
        else:
            m.d.comb += [taken.eq(offered), self.constants.ready.eq(1)]
            valid, values = taken, self.values.payload

        word = self._finish(m, values, note)
        note = delay(m, note, FINISH_LATENCY)
        leaving = output.o.payload
        m.d.comb += [
            output.i.valid.eq(delay(m, valid, FINISH_LATENCY, reset=True)),
            *assign(output.i.payload.write, address=note.address, data=word),
            *assign(output.i.payload, discard=note.finish.discard, last=note.last),
            self.write.payload.eq(leaving.write),
            self.write.valid.eq(output.o.valid & ~leaving.discard),
            output.o.ready.eq(self.write.ready | leaving.discard),
        ]
        m.d.sync += self.done.eq(transfer(output.o) & leaving.last)
        return m

    def _curve(self, m: Module, offered: Value, note: data.View) -> tuple[Value, Any, data.View]:
        curves = Curves(note.shape(), lanes=self._lanes, units=self._curve_units)
        m.submodules.curves = curves
        forward(m, self.constants, curves.constants)
        steps = self._walker.steps
        curve, last = steps.payload.tag.curve, steps.payload.last
        m.d.comb += [curves.i.valid.eq(offered), steps.ready.eq(transfer(curves.i))]
        m.d.comb += assign(
            curves.i.payload,
            values=self.values.payload,
            tag=note,
            used=curve.used,
            rectify=curve.rectify,
            ends_block=all_of(last, "column", "row"),
            ends_job=all_of(last),
        )
        return curves.valid, curves.values, curves.tag

    def _finish(self, m: Module, values: Sequence[Any], note: data.View) -> Value:
        """The word to write, ``FINISH_LATENCY`` cycles later."""
        finish = note.finish
        low, high = (delay(m, bound, 2) for bound in (finish.clamp.low, finish.clamp.high))
        lowest, highest = delay(m, low), delay(m, high)
        word = []
        for value, byte in zip(values, note.residual, strict=True):
            lane = delay(m, value)
            addend = Mux(finish.add_residual, (byte << finish.residual_shift)[:10], 0)
            if self._curve_units:
                # These values count halves, so the low bit rounds them.
                addend = Cat(1, delay(m, addend + finish.curve.offset)).as_signed()
                total = delay(m, (lane.value + addend).shift_right(1))
            else:
                total = delay(m, lane.value + delay(m, addend))
            lane = delay(m, lane)
            negative = Mux(lane.overflow, lane.value[-1], total[-1])
            large = lane.overflow | total[8:-1].any()
            below = delay(m, negative | (~large & (total[:8] < low)))
            above = delay(m, large | (total[:8] > high))
            word.append(Mux(below, lowest, Mux(above, highest, delay(m, total[:8]))))
        return Cat(word)
