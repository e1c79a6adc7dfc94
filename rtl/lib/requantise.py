"""The end of both convolution engines: shift each sum, add a residual, clamp, and write."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import CLAMP
from rtl.lib.addressing import TileWalker
from rtl.lib.pipeline import Pipeline, Skid, assign, delay
from rtl.lib.ports import transfer, word_layout, write_layout

SCALED = data.StructLayout({"value": signed(11), "overflow": 1})
"""A shifted sum, wide enough for any residual to bring back into range. The sign is always true."""

SCALE_LATENCY = 2

FINISH = data.StructLayout({"clamp": CLAMP, "add_residual": 1, "residual_shift": 2, "discard": 1})


def scale(m: Module, total: Value, shift: Value) -> data.View:
    """``total >> shift``, ``SCALE_LATENCY`` cycles later: by fours, then by ones."""
    magnitude_bits = SCALED["value"].width - 1
    sign = total[-1]
    coarse, lost = _shift_step(total[:-1], sign, shift[2:], 4, magnitude_bits + 3)
    coarse, lost, sign, fine_shift = (delay(m, x) for x in (coarse, lost, sign, shift[:2]))
    fine, lost_now = _shift_step(coarse, sign, fine_shift, 1, magnitude_bits)
    return SCALED(delay(m, Cat(fine, sign, lost | lost_now)))


def _shift_step(
    bits: Value, sign: Value, amount: Value, unit: int, kept: int
) -> tuple[Value, Value]:
    """The ``kept`` bits from ``amount * unit`` up, and whether any above differ from the sign."""
    starts = range(0, unit << len(amount), unit)
    windows = [bits[start : start + kept] for start in starts]
    lost = [Mux(sign, ~bits[start + kept :].all(), bits[start + kept :].any()) for start in starts]
    return Array(windows)[amount], Array(lost)[amount]


class OutputStage(wiring.Component):
    """Writes one word for each word of ``values``, over the tile that each ``job`` describes.

    A job whose tag says ``discard`` writes nothing, but is ``done`` in its turn.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        self._walker = TileWalker(FINISH)
        super().__init__(
            {
                "job": In(self._walker.job.signature.flip()),
                "values": In(stream.Signature(data.ArrayLayout(SCALED, lanes))),
                "residual": In(stream.Signature(word_layout(lanes))),
                "write": Out(stream.Signature(write_layout(lanes))),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = self._walker
        wiring.connect(m, wiring.flipped(self.job), walker.job)
        entry = data.StructLayout({"write": write_layout(self._lanes), "discard": 1, "last": 1})
        m.submodules.output = output = Skid(entry)

        step, finish = walker.steps.payload, walker.steps.payload.tag
        joined = (
            walker.steps.valid & self.values.valid & (self.residual.valid | ~finish.add_residual)
        )
        pipe = Pipeline(m, joined, output.i.ready)
        m.d.comb += [
            walker.steps.ready.eq(joined & pipe.enable),
            self.values.ready.eq(joined & pipe.enable),
            self.residual.ready.eq(joined & pipe.enable & finish.add_residual),
        ]

        word = self._finish(pipe, finish)
        m.d.comb += output.i.valid.eq(pipe.valid)
        m.d.comb += assign(output.i.payload.write, address=pipe.catch_up(step.address), data=word)
        m.d.comb += assign(
            output.i.payload,
            discard=pipe.catch_up(finish.discard),
            last=pipe.catch_up(step.last.as_value().all()),
        )

        leaving = output.o.payload
        m.d.comb += [
            self.write.payload.eq(leaving.write),
            self.write.valid.eq(output.o.valid & ~leaving.discard),
            output.o.ready.eq(self.write.ready | leaving.discard),
        ]
        m.d.sync += self.done.eq(transfer(output.o) & leaving.last)
        return m

    def _finish(self, pipe: Pipeline, finish: data.View) -> Value:
        addends = [
            Mux(finish.add_residual, (byte << finish.residual_shift)[:10], 0)
            for byte in self.residual.payload
        ]
        clamp, values, *addends = pipe.stage(finish.clamp, self.values.payload, *addends)
        totals = [lane.value + addend for lane, addend in zip(values, addends, strict=True)]
        clamp, values, *totals = pipe.stage(clamp, values, *totals)
        below, above = [], []
        for lane, total in zip(values, totals, strict=True):
            negative = Mux(lane.overflow, lane.value[-1], total[-1])
            large = lane.overflow | total[8:-1].any()
            below.append(negative | (~large & (total[:8] < clamp.low)))
            above.append(large | (total[:8] > clamp.high))
        clamp, too_low, too_high, *totals = pipe.stage(clamp, Cat(below), Cat(above), *totals)
        clamped = (
            Mux(low, clamp.low, Mux(high, clamp.high, total[:8]))
            for low, high, total in zip(too_low, too_high, totals, strict=True)
        )
        return pipe.stage(Cat(clamped))[0]
