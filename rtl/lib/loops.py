"""Nested loops in hardware, one step a cycle."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Module, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.pipeline import Pipeline, Skid, assign, delay, forward
from rtl.lib.ports import transfer


class LoopNest:
    """Counters for ``counts``, innermost first, which run once through after each ``start``."""

    def __init__(
        self, m: Module, counts: Mapping[str, Value], *, start: Value, enable: Value
    ) -> None:
        self._m = m
        self.running = Signal()
        self.first = {name: Signal(name=f"first_{name}", reset_less=True) for name in counts}
        self.last = {name: Signal(name=f"last_{name}", reset_less=True) for name in counts}
        self.remaining: dict[str, Signal] = {}
        self._steps: dict[str, Value] = {}
        step = enable
        for name, total in counts.items():
            self._steps[name] = step
            left = self.remaining[name] = Signal(len(total), name=f"{name}s_left", reset_less=True)
            self._update(name, left, total, left - 1)
            self._update(name, self.last[name], total == 1, left == 2)
            self._update(name, self.first[name], 1, 0)
            step = step & self.last[name]
        with m.If(start | step):
            m.d.sync += self.running.eq(start)

    def offset(self, name: str, step: ValueLike, bits: int, start: ValueLike = 0) -> Signal:
        """``start`` plus ``step`` times the index of loop ``name``."""
        offset = Signal(bits, name=f"{name}_offset", reset_less=True)
        self._update(name, offset, start, offset + step)
        return offset

    def _update(self, name: str, signal: Signal, initial: ValueLike, stepped: ValueLike) -> None:
        m = self._m
        with m.If(~self.running | self._steps[name]):
            with m.If(~self.running | self.last[name]):
                m.d.sync += signal.eq(initial)
            with m.Else():
                m.d.sync += signal.eq(stepped)


class Walker(wiring.Component):
    """Turns each job into a stream of steps, one for each turn of its innermost loop.

    A step says which loops are on their ``first`` and ``last`` turn, and repeats the job's ``tag``.
    A few cycles pass between jobs.
    """

    def __init__(
        self,
        loops: Sequence[str],
        *,
        job: Mapping[str, ShapeLike],
        step: Mapping[str, ShapeLike],
        tag: ShapeLike,
    ) -> None:
        self._loops = loops
        flags = data.StructLayout(dict.fromkeys(loops, 1))
        self._mark = data.StructLayout({"first": flags, "last": flags, "tag": tag})
        super().__init__(
            {
                "job": In(stream.Signature(data.StructLayout({**job, "tag": tag}))),
                "steps": Out(stream.Signature(data.StructLayout({**step, **self._mark.members}))),
            }
        )

    @abstractmethod
    def counts(self, job: data.View) -> Mapping[str, Value]:
        """The turns of each loop."""

    @abstractmethod
    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        """The step's own fields, at the end of as many stages of ``pipe`` as they need."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.output = output = Skid(self.steps.payload.shape())
        forward(m, output.o, self.steps)
        enable = output.i.ready

        job, idle = Signal(self.job.payload.shape(), reset_less=True), Signal(init=1)
        m.d.comb += self.job.ready.eq(idle)
        with m.If(idle):
            m.d.sync += [job.eq(self.job.payload), idle.eq(~self.job.valid)]

        counts = self.counts(job)
        start = delay(m, transfer(self.job), reset=True)
        nest = LoopNest(m, {name: counts[name] for name in self._loops}, start=start, enable=enable)
        pipe = Pipeline(m, nest.running, enable)
        fields = self.describe(m, job, nest, pipe)
        first, last = (pipe.catch_up(Cat(flags.values())) for flags in (nest.first, nest.last))
        m.d.comb += output.i.valid.eq(pipe.valid)
        m.d.comb += assign(output.i.payload, first=first, last=last, tag=job.tag, **fields)
        with m.If(transfer(output.i) & last.all()):
            m.d.sync += idle.eq(1)
        return m


def all_of(flags: data.View, *loops: str) -> Value:
    """Whether the named loops' flags are all set; every loop's, if none is named."""
    return Cat(flags[name] for name in loops).all() if loops else flags.as_value().all()
