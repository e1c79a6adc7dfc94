"""The core's clock, the slower one that it may fall back to, and the PLL's controls."""

from collections.abc import Callable
from typing import NamedTuple

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

SDRAM_LEAD_SECONDS = 4e-9
"""How far the SDRAM's clock starts ahead of the core's; docs/sdram.md gives the reasoning."""
STEPS_A_CYCLE = 40
"""Of the SDRAM's clock, at either of the ``SEARCHING`` clocks."""

PLL_PINS = wiring.Signature({"step": Out(1), "earlier": Out(1), "give_up": Out(1), "slow": In(1)})
"""A ``step`` moves the SDRAM's clock. After ``give_up``, the chip starts again, ``slow``."""


class Clocks(NamedTuple):
    """With a fallback, the design searches for the SDRAM's phase."""

    hz: float
    fallback_hz: float | None = None

    def follow(self, m: Module, slow: Value, figure: Callable[[float], int]) -> Value:
        """A figure that depends on the clock, for the one in use. It comes from a register."""
        if self.fallback_hz is None:
            return Const(figure(self.hz))
        usual, fallback = figure(self.hz), figure(self.fallback_hz)
        chosen = Signal(range(max(usual, fallback) + 1), init=usual)
        m.d.sync += chosen.eq(Mux(slow, fallback, usual))
        return chosen


SEARCHING = Clocks(125e6, fallback_hz=100e6)
