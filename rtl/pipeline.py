"""Registers between pipeline stages, with and without back-pressure."""

from typing import Any, TypeVar

from amaranth.hdl import Module, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from rtl.ports import transfer

T = TypeVar("T", bound=ValueLike)

LOGIC_RAM_DEPTH = 32
"""Deeper memories go to block RAM."""


def delay(m: Module, value: T, cycles: int = 1, *, reset: bool = False) -> T:
    """``value``, some cycles later. Only flags that say whether data is valid need ``reset``."""
    for _ in range(cycles):
        later = Signal.like(value, name="delayed", reset_less=not reset)
        m.d.sync += Value.cast(later).eq(value)
        value = later
    return value


def forward(m: Module, source: stream.Interface, sink: stream.Interface) -> None:
    """Join two streams, whichever way their signatures face."""
    m.d.comb += [
        Value.cast(sink.payload).eq(source.payload),
        sink.valid.eq(source.valid),
        source.ready.eq(sink.ready),
    ]


class _Buffer(wiring.Component):
    def __init__(self, shape: ShapeLike, **more: wiring.Member) -> None:
        self._shape = shape
        super().__init__(
            {"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape)), **more}
        )


class Stage(_Buffer):
    """One register, at full rate. ``i.ready`` depends on ``o.ready`` in the same cycle."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal(self._shape, reset_less=True)
        m.d.comb += [self.i.ready.eq(self.o.ready | ~self.o.valid), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += [held.eq(self.i.payload), self.o.valid.eq(self.i.valid)]
        return m


class Skid(_Buffer):
    """Two registers, at full rate, with no path from any input to any output."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held, spare = (Signal(self._shape, reset_less=True) for _ in range(2))
        room = Signal(init=1)
        m.d.comb += [self.i.ready.eq(room), self.o.payload.eq(held)]
        with m.If(room):
            m.d.sync += spare.eq(self.i.payload)
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [self.o.valid.eq(self.i.valid | ~room), room.eq(1), held.eq(spare)]
            with m.If(room):
                m.d.sync += held.eq(self.i.payload)
        with m.Elif(self.i.valid):
            m.d.sync += room.eq(0)
        return m


class Queue(_Buffer):
    """A FIFO of ``depth`` entries, a power of two, whose outputs all come from registers.

    The output register holds one more; ``level`` counts that too. Amaranth's own FIFOs compare their
    level on the way to ``ready``, which is too slow here.
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._depth = depth
        super().__init__(shape, level=Out(range(depth + 3)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(Value.cast(self.i.payload))
        m.submodules.ram = ram = Memory(shape=width, depth=self._depth, init=[])
        write = ram.write_port()
        head, tail = (Signal(range(self._depth)) for _ in range(2))
        stored = Signal(range(self._depth + 1))
        push, pop, filled = transfer(self.i), Signal(), Signal()

        m.submodules.output = output = Stage(self._shape)
        forward(m, output.o, self.o)
        if self._depth <= LOGIC_RAM_DEPTH:
            read = ram.read_port(domain="comb")
            m.d.comb += [output.i.valid.eq(filled), pop.eq(transfer(output.i))]
        else:
            read = ram.read_port()
            m.d.comb += [read.en.eq(output.i.ready | ~output.i.valid), pop.eq(read.en & filled)]
            with m.If(read.en):
                m.d.sync += output.i.valid.eq(filled)

        m.d.comb += [
            self.i.ready.eq(~stored[-1]),
            write.en.eq(push),
            write.addr.eq(tail),
            write.data.eq(self.i.payload),
            read.addr.eq(head),
            Value.cast(output.i.payload).eq(read.data),
        ]
        with m.If(push):
            m.d.sync += tail.eq(tail + 1)
        with m.If(pop):
            m.d.sync += head.eq(head + 1)
        m.d.sync += filled.eq(push | (stored[1:] != 0) | (filled & ~pop))
        count(m, stored, up=push, down=pop)
        count(m, self.level, up=push, down=transfer(self.o))
        return m


def count(m: Module, counter: Signal, *, up: Value, down: Value) -> None:
    """Step ``counter`` both ways. Late ``up`` and ``down`` only choose between ready sums."""
    with m.If(up & ~down):
        m.d.sync += counter.eq(counter + 1)
    with m.Elif(down & ~up):
        m.d.sync += counter.eq(counter - 1)
