"""Making scratchpad words from memory's beats: whole, or by sliding along rows of pixels."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.transfer import BEAT_BYTES, LOAD, PICTURE
from rtl.lib.loops import LoopNest, Walker, all_of
from rtl.lib.pipeline import Pipeline, Skid, assign, handshake
from rtl.lib.ports import transfer, write_layout

_PLACE_BITS = PICTURE["phase"].width


class Unpacker(wiring.Component):
    """Shifts one unit into a word on each cycle. Without a picture, a unit is a whole beat."""

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "command": In(stream.Signature(LOAD)),
                "beats": In(stream.Signature(BEAT_BYTES * 8)),
                "write": Out(stream.Signature(write_layout(lanes))),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = _UnitWalker(self._lanes)
        entry = data.StructLayout({"write": write_layout(self._lanes), "last": 1})
        m.submodules.output = output = Skid(entry)
        handshake(m, self.command, walker.job)
        handshake(m, output.o, self.write)
        m.d.comb += walker.offer(self.command.payload)
        m.d.comb += self.write.payload.eq(output.o.payload.write)
        m.d.sync += self.done.eq(transfer(output.o) & output.o.payload.last)

        step = walker.steps.payload
        pipe = Pipeline(m, walker.steps.valid & (self.beats.valid | ~step.real), output.i.ready)
        m.d.comb += [
            walker.steps.ready.eq(pipe.valid & pipe.enable),
            self.beats.ready.eq(walker.steps.valid & step.ends_beat & pipe.enable),
        ]
        step, beat = pipe.stage(step, self.beats.payload)
        # A triple may begin in the beat before.
        earlier = Signal(16, reset_less=True)
        with m.If(pipe.valid & pipe.enable & step.ends_beat):
            m.d.sync += earlier.eq(beat[-len(earlier) :])
        found = Array(Cat(earlier, beat)[8 * n :][:24] for n in range(BEAT_BYTES))[step.place]
        step, beat, triple = pipe.stage(step, beat, Mux(step.real, found, step.border))

        word = Signal(8 * self._lanes, reset_less=True)
        with m.If(pipe.valid & pipe.enable):
            whole, by_three, by_one = (Cat(word, u)[len(u) :] for u in (beat, triple, triple[-8:]))
            m.d.sync += word.eq(Mux(step.tag.used, Mux(step.tag.triple, by_three, by_one), whole))
        (step,) = pipe.stage(step)
        m.d.comb += [
            output.i.valid.eq(pipe.valid & step.emit),
            *assign(output.i.payload.write, address=step.address, data=word),
            output.i.payload.last.eq(all_of(step.last)),
        ]
        return m


class _UnitWalker(Walker):
    """For each unit: where in its beat it ends or what stands for it, and what it completes."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        job = {"picture": PICTURE, "units": ADDRESS_BITS + 1}
        step = {"address": ADDRESS_BITS, "place": _PLACE_BITS, "border": 24}
        super().__init__(
            ("unit", "run"),
            job=job | dict.fromkeys(("address", "runs"), ADDRESS_BITS),
            step=step | dict.fromkeys(("real", "ends_beat", "emit"), 1),
            tag=data.StructLayout({"used": 1, "triple": 1}),
        )

    def offer(self, command: data.View) -> list[Any]:
        """Statements that drive the job from a ``LOAD``."""
        job, picture = self.job.payload, command.picture
        units = Mux(picture.used, picture.units, command.words * (self._lanes // BEAT_BYTES))
        return [
            *assign(job, picture=picture, units=units, runs=command.runs),
            job.address.eq(command.scratchpad_address),
            *assign(job.tag, used=picture.used, triple=picture.triple),
        ]

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {"unit": job.units, "run": job.runs}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        picture, lanes = job.picture, self._lanes
        beats = lanes // BEAT_BYTES
        full = Mux(picture.used, Mux(picture.triple, lanes // 3, lanes), beats)
        wait, address = Signal.like(picture.pitch), Signal(ADDRESS_BITS, reset_less=True)
        emit = wait == 1
        with m.If(~nest.running):
            m.d.sync += [wait.eq(full), address.eq(job.address)]
        with m.Elif(pipe.enable & emit):
            m.d.sync += wait.eq(Mux(nest.last["unit"] | ~picture.used, full, picture.pitch))
            m.d.sync += address.eq(address + 1)
        with m.Elif(pipe.enable):
            m.d.sync += wait.eq(wait - 1)

        unit = nest.offset("unit", 1, len(picture.units))
        place = nest.offset("unit", Cat(1, picture.triple), _PLACE_BITS, picture.phase)
        crosses = place >= Mux(picture.triple, BEAT_BYTES - 3, BEAT_BYTES - 1)
        border = picture.border
        top = border[Mux(picture.triple, 2, unit[:2])]
        address, emit, place, top, started, unfinished, ends = pipe.stage(
            address,
            emit,
            place,
            top,
            unit >= picture.first,
            unit <= picture.last,
            crosses | (unit == picture.last),
        )
        real = started & unfinished & ~picture.blank
        return {
            "address": address,
            "emit": emit,
            "place": place,
            "border": Cat(border[0], border[1], top),
            "real": real | ~picture.used,
            "ends_beat": real & ends | ~picture.used,
        }
