"""Registers between pipeline stages, with and without back-pressure."""

from typing import Any, TypeVar

from amaranth.hdl import Module, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.ports import transfer
from rtl.lib.ram import LOGIC_RAM_DEPTH, Ram

T = TypeVar("T", bound=ValueLike)


def delay(m: Module, value: T, cycles: int = 1, *, reset: bool = False) -> T:
    """``value``, some cycles later. Only flags that say whether data is valid need ``reset``."""
    for _ in range(cycles):
        later = Signal.like(value, name="delayed", reset_less=not reset, src_loc_at=1)
        m.d.sync += Value.cast(later).eq(value)
        value = later
    return value


def handshake(m: Module, source: stream.Interface, sink: stream.Interface) -> None:
    """Move two streams together. The caller wires the payload."""
    m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def forward(m: Module, source: stream.Interface, sink: stream.Interface) -> None:
    """Join two streams, whichever way their signatures face."""
    handshake(m, source, sink)
    m.d.comb += Value.cast(sink.payload).eq(source.payload)


def fork(m: Module, source: stream.Interface, *sinks: tuple[stream.Interface, ValueLike]) -> None:
    """Offer each item to every sink whose condition holds. The caller wires the payloads."""
    taken = Signal(len(sinks))
    m.d.comb += source.ready.eq(taken.all())
    for done, (sink, wanted) in zip(taken, sinks, strict=True):
        m.d.comb += sink.valid.eq(source.valid & ~done & wanted)
        with m.If(source.ready):
            m.d.sync += done.eq(0)
        with m.Elif(source.valid & (sink.ready | ~Value.cast(wanted))):
            m.d.sync += done.eq(1)


def assign(target: data.View, **fields: ValueLike) -> list[Any]:
    """Statements that drive the named fields of a struct."""
    return [Value.cast(target[name]).eq(value) for name, value in fields.items()]


class Pipeline:
    """Stages that all move when ``enable`` is high. ``valid`` follows the latest stage."""

    def __init__(self, m: Module, valid: Value, enable: Value) -> None:
        self._m, self.enable = m, enable
        self.valid, self.depth = valid, 0

    def stage(self, *values: Any) -> list[Any]:
        """Add a stage, and return ``values`` as they leave it."""
        self.depth += 1
        with self._m.If(self.enable):
            self.valid = delay(self._m, self.valid, reset=True)
            return [delay(self._m, value) for value in values]

    def catch_up(self, value: T, depth: int = 0) -> T:
        """Carry a value from when the pipeline was ``depth`` stages long to its end."""
        with self._m.If(self.enable):
            return delay(self._m, value, self.depth - depth)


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

    The output register holds one more; ``level`` counts that too. Amaranth's own FIFOs compare
    their level on the way to ``ready``, which is too slow here.
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._depth = depth
        super().__init__(shape, level=Out(range(depth + 3)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(Value.cast(self.i.payload))
        m.submodules.ram = ram = Ram(width, self._depth)
        head, tail = (Signal(range(self._depth)) for _ in range(2))
        stored = Signal(range(self._depth + 1))
        push, pop, filled = transfer(self.i), Signal(), Signal()

        m.submodules.output = output = Stage(self._shape)
        forward(m, output.o, self.o)
        if self._depth <= LOGIC_RAM_DEPTH:
            m.d.comb += [output.i.valid.eq(filled), pop.eq(transfer(output.i))]
        else:
            m.d.comb += [ram.read.eq(output.i.ready | ~output.i.valid), pop.eq(ram.read & filled)]
            with m.If(ram.read):
                m.d.sync += output.i.valid.eq(filled)

        m.d.comb += [
            self.i.ready.eq(~stored[-1]),
            *ram.store(tail, self.i.payload, when=push),
            ram.read_address.eq(head),
            Value.cast(output.i.payload).eq(ram.read_data),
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
