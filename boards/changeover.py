"""Starting the chip again on its fallback clock."""

from typing import Any

from amaranth.hdl import ClockSignal, Instance, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

STAGE_BITS = 15
"""A stage lasts 1.3 ms at 25 MHz."""
HOLD, RESET_PLL, RELOCK, DONE = range(4)


def outlasting(m: Module, value: Value, domain: str) -> Signal:
    """``value`` a cycle later, from flip-flops that the chip's global reset leaves alone."""
    later = Signal(len(value))
    for before, after in zip(value, later, strict=True):
        clock = ClockSignal(domain)
        m.submodules += Instance("FD1S3AX", p_GSR="DISABLED", i_CK=clock, i_D=before, o_Q=after)
    return later


class Changeover(wiring.Component):
    """Runs once, in the ``oscillator`` domain, whose clock never stops.

    The chip is put in reset while its clock still runs, and stays there until the PLL has been
    reset on its new reference. Only loading the bitstream again brings the faster clock back.
    """

    give_up: In(1)
    hold: Out(1)
    reset_pll: Out(1)
    slow: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()

        def registered(value: Value) -> Signal:
            return outlasting(m, value, "oscillator")

        asked, begun, timer = registered(registered(self.give_up)), Signal(), Signal(STAGE_BITS + 2)
        stage = timer[STAGE_BITS:]
        m.d.comb += [
            begun.eq(registered(begun | asked)),
            timer.eq(registered((timer + self.hold)[: len(timer)])),
            self.hold.eq(registered(begun & (stage != DONE))),
            self.reset_pll.eq(registered(stage == RESET_PLL)),
            self.slow.eq(registered(stage != HOLD)),
        ]
        return m
