"""Starting and stopping the core: faults, the watchdog and the counters."""

from typing import Any

from amaranth.hdl import Array, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.header import Engine, Status
from rtl.isa.transfer import MEMORY_ADDRESS_BITS
from rtl.lib.pipeline import delay
from rtl.lib.ports import CONTROL_PORT, COUNTER_BITS

WATCHDOG_BITS = 17
"""A core that moves no data for 2**17 cycles, with memory quiet, is deadlocked."""

FAULTS = data.StructLayout(
    {status.name.lower(): 1 for status in Status if status not in (Status.OK, Status.DEADLOCK)}
)

_SETTLE_CYCLES = 8
"""Long enough for a stop to reach every part, and for every fault flag to clear."""


class Supervisor(wiring.Component):
    """Holds the rest of the core in reset, by ``halt``, except while a program runs."""

    control: In(CONTROL_PORT)
    entry: Out(MEMORY_ADDRESS_BITS)
    halt: Out(1, init=1)
    finished: In(1)
    faults: In(FAULTS)
    active: In(1)
    memory_quiet: In(1)
    busy: In(len(Engine))
    stalled: In(len(Engine))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control = self.control
        timer = Signal(WATCHDOG_BITS + 1)
        m.d.sync += timer.eq(timer + 1)
        with m.If(delay(m, self.active | ~self.memory_quiet | ~control.busy)):
            m.d.sync += timer.eq(0)

        with m.FSM():
            with m.State("idle"):
                with m.If(control.start):
                    m.d.sync += [self.entry.eq(control.entry), control.status.eq(Status.OK)]
                    m.d.sync += [control.busy.eq(1), self.halt.eq(0)]
                    m.next = "running"
            with m.State("running"):
                with m.If(timer[-1]):
                    m.d.sync += control.status.eq(Status.DEADLOCK)
                for name, _ in FAULTS:
                    with m.If(self.faults[name]):
                        m.d.sync += control.status.eq(Status[name.upper()])
                with m.If(self.finished | self.faults.as_value().any() | timer[-1]):
                    m.d.sync += [self.halt.eq(1), timer.eq(0)]
                    m.next = "stopping"
            with m.State("stopping"):
                with m.If(self.memory_quiet & (timer & _SETTLE_CYCLES).any()):
                    m.d.sync += control.busy.eq(0)
                    m.next = "idle"

        clear = delay(m, control.start & ~control.busy, reset=True)
        events = [control.busy, *self.busy, *self.stalled]
        counters = [
            Signal(COUNTER_BITS, name=f"counter_{n}", reset_less=True) for n in range(len(events))
        ]
        for counter, event in zip(counters, events, strict=True):
            counted = delay(m, event)
            with m.If(clear):
                m.d.sync += counter.eq(0)
            with m.Elif(counted):
                m.d.sync += counter.eq(counter + 1)
        m.d.sync += control.counter.eq(Array(counters)[control.counter_index])
        return m
