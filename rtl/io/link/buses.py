"""The slow two-wire buses of a camera, a PHY and a monitor. Their protocols are the host's work."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import BUS_STEP, BUS_STEP_SECONDS, Bus
from rtl.lib.pipeline import delay

BUS_PINS = wiring.Signature(
    {
        "clock": Out(len(Bus), init=(1 << len(Bus)) - 1),
        "data_out": Out(len(Bus)),
        "drive": Out(len(Bus)),
        "data_in": In(len(Bus)),
    }
)
"""A bit of each for every ``Bus``."""


class Buses(wiring.Component):
    """Sets one bus's lines, and takes the step when its time is up. ``level`` is its data."""

    step: In(stream.Signature(BUS_STEP))
    level: Out(1)
    pins: Out(BUS_PINS)

    def __init__(self, *, clock_hz: float) -> None:
        self._cycles = round(BUS_STEP_SECONDS * clock_hz)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins, levels, timer = self.pins, Signal(len(Bus)), Signal(range(self._cycles + 2))
        m.submodules.synchroniser = FFSynchronizer(pins.data_in, levels)
        step, begins = delay(m, self.step.payload), delay(m, timer == 1)
        m.d.sync += [timer.eq(timer + 1), self.step.ready.eq(timer == self._cycles)]
        with m.If(~self.step.valid | self.step.ready):
            m.d.sync += timer.eq(0)
        for bus in Bus:
            with m.If(step.bus == bus):
                m.d.sync += self.level.eq(levels[bus])
                with m.If(begins):
                    lines = Cat(pins.clock[bus], pins.data_out[bus], pins.drive[bus])
                    m.d.sync += lines.eq(Cat(step.clock, step.data, step.drive))
        return m
