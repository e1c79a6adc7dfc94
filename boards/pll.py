"""The ECP5's PLLs, making the clocks of the core, the SDRAM and the display."""

from typing import Any, NamedTuple

from amaranth.hdl import ClockDomain, ClockSignal, Instance, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from boards.changeover import Changeover, outlasting
from compiler.errors import UserError
from rtl.clocks import PLL_PINS, SDRAM_LEAD_SECONDS, SEARCHING, STEPS_A_CYCLE, Clocks
from rtl.io.live.dvi import TMDS_HZ

SLOWEST_HZ, FASTEST_HZ = 75e6, 125e6
"""The clocks for which docs/sdram.md works out the margins."""

VCO_RANGE_HZ = 400e6, 800e6
SLOWEST_COMPARISON_HZ = 10e6
PHASE_STEPS = 8
"""In each cycle of the oscillator."""
TOLERANCE_HZ = 10e3


class Dividers(NamedTuple):
    input: int
    feedback: int
    output: int

    def vco_hz(self, input_hz: float) -> float:
        return input_hz / self.input * self.feedback

    def output_hz(self, input_hz: float) -> float:
        return self.vco_hz(input_hz) / self.output


def choose_dividers(input_hz: float, clock_hz: float, slowest_hz: float = SLOWEST_HZ) -> Dividers:
    """Prefers the fastest phase comparison, then the middle of the oscillator's range."""
    lowest, highest = VCO_RANGE_HZ
    possible = [
        Dividers(divider, feedback, output)
        for divider in range(1, int(input_hz / SLOWEST_COMPARISON_HZ) + 1)
        for feedback in range(1, 129)
        if lowest <= (vco := input_hz / divider * feedback) <= highest
        for output in range(1, 129)
        if slowest_hz <= vco / output <= FASTEST_HZ
    ]

    def error(dividers: Dividers) -> float:
        return abs(dividers.output_hz(input_hz) - clock_hz)

    exact = [dividers for dividers in possible if error(dividers) < TOLERANCE_HZ]
    if not exact:
        nearest = min(possible, key=error).output_hz(input_hz)
        raise UserError(
            f"the PLL cannot make {clock_hz / 1e6:g} MHz; the nearest is {nearest / 1e6:.2f} MHz"
        )
    return min(exact, key=lambda d: (d.input, abs(d.vco_hz(input_hz) - (lowest + highest) / 2)))


def _cell(
    dividers: Dividers, reference: Value, clocks: dict[str, tuple[Value, int]], **more: Any
) -> Instance:
    """``clocks`` gives, for each output that is used, what it drives and its delay in steps."""
    feedback = Signal()

    def output(name: str, clock: Any, divider: int, delay_steps: int = 0) -> dict[str, Any]:
        coarse, fine = divmod(delay_steps, PHASE_STEPS)
        return {
            f"o_{name}": clock,
            f"p_{name}_ENABLE": "ENABLED",
            f"p_{name}_DIV": divider,
            f"p_{name}_CPHASE": divider - 1 + coarse,
            f"p_{name}_FPHASE": fine,
        }

    # An output of its own closes the loop, so the clock need not be a multiple of the input.
    outputs = output("CLKOP", feedback, dividers.feedback)
    for name, (clock, delay_steps) in clocks.items():
        outputs |= output(name, clock, dividers.output, delay_steps)
    return Instance(
        "EHXPLLL",
        a_ICP_CURRENT="6",
        a_LPF_RESISTOR="16",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_CLKI_DIV=dividers.input,
        p_CLKFB_DIV=1,
        p_FEEDBK_PATH="CLKOP",
        i_CLKI=reference,
        i_CLKFB=feedback,
        i_STDBY=0,
        **{"i_RST": 0, **outputs, **more},
    )


class TmdsPll(wiring.Component):
    """Drives the ``tmds`` clock. A PLL of its own leaves the core's clock free to be chosen."""

    reference: In(1)

    def __init__(self, *, input_hz: float) -> None:
        self._dividers = choose_dividers(input_hz, TMDS_HZ)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.pll = _cell(
            self._dividers, self.reference, {"CLKOS": (ClockSignal("tmds"), 0)}
        )
        return m


class Pll(wiring.Component):
    """Drives the ``sync`` and ``sdram`` clocks, and holds the chip in reset until it locks.

    To fall back, it is given a slower reference, which slows both clocks alike. So nothing lies
    between the PLL and the clock networks, and no running logic sees a clock change.
    """

    reference: In(1)
    control: In(PLL_PINS)
    locked: Out(1)

    def __init__(self, clocks: Clocks, *, input_hz: float) -> None:
        self._clocks, self._input_hz = clocks, input_hz
        self._dividers = choose_dividers(input_hz, clocks.hz)
        steps = self._dividers.output * PHASE_STEPS
        if clocks.fallback_hz and (clocks, steps) != (SEARCHING, STEPS_A_CYCLE):
            raise UserError("phase_search needs clock_mhz=125, and a 25 MHz oscillator")
        super().__init__()

    @property
    def sdram_delay_steps(self) -> int:
        """A lead is a delay of nearly a whole cycle."""
        lead = SDRAM_LEAD_SECONDS * self._dividers.vco_hz(self._input_hz) * PHASE_STEPS
        return self._dividers.output * PHASE_STEPS - round(lead)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        reference, running, controls = self.reference, self.locked, dict[str, Any]()
        if self._clocks.fallback_hz:
            changeover, slower = self._add_fallback(m, self._clocks.fallback_hz)
            reference = Mux(self.control.slow, slower, reference)
            running = running & ~changeover.hold
            controls = {
                "p_PLLRST_ENA": "ENABLED",
                "i_RST": changeover.reset_pll,
                "p_DPHASE_SOURCE": "ENABLED",
                # This selects CLKOS2.
                "i_PHASESEL1": 0,
                "i_PHASESEL0": 1,
                "i_PHASEDIR": self.control.earlier,
                "i_PHASESTEP": self.control.step,
                "i_PHASELOADREG": 0,
            }
        clocks = {
            "CLKOS": (ClockSignal(), 0),
            "CLKOS2": (ClockSignal("sdram"), self.sdram_delay_steps),
        }
        m.submodules.pll = _cell(self._dividers, reference, clocks, o_LOCK=self.locked, **controls)

        # The chip's global reset takes no routing from the core, as a reset signal would.
        for _ in range(2):
            running = outlasting(m, running, "sync")
        m.submodules.reset = Instance("SGSR", i_CLK=ClockSignal(), i_GSR=running)
        return m

    def _add_fallback(self, m: Module, fallback_hz: float) -> tuple[Changeover, Signal]:
        """The changeover, and the reference that gives the slower clock."""
        slower, slower_hz = Signal(), self._input_hz * fallback_hz / self._clocks.hz
        dividers = choose_dividers(self._input_hz, slower_hz, slowest_hz=slower_hz)
        m.submodules.slower = _cell(dividers, self.reference, {"CLKOS": (slower, 0)})
        m.domains.oscillator = ClockDomain(reset_less=True)
        m.submodules.changeover = changeover = Changeover()
        m.d.comb += [
            ClockSignal("oscillator").eq(self.reference),
            changeover.give_up.eq(self.control.give_up),
            self.control.slow.eq(changeover.slow),
        ]
        return changeover, slower
