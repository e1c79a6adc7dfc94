"""The PLL, and the delays between the FPGA and its SDRAM. Times are in nanoseconds."""

from dataclasses import dataclass

from compiler.errors import HardwareError
from rtl.clocks import SDRAM_LEAD_SECONDS, STEPS_A_CYCLE, Clocks

LINES = 16
CHIP_SETUP, CHIP_HOLD = 1.5, 0.8
FPGA_SETUP, FPGA_HOLD = 0.4, 0.3
STEP_SETTLING = 10
"""The PLL's phase controls must stand still for this long after any change."""
ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Delays:
    """One board's; docs/sdram.md gives the range of each. The defaults are middling."""

    access: float = 5.0
    """From the chip's clock until its word is valid: tAC."""
    hold: float = 2.7
    """From the chip's next clock until that word may change: tOH."""
    round_trip: float = 4.6
    """The clock's way out to the chip, and the fastest data line's way back."""
    spread: float = 0.2
    """How much slower than DQ0 the last line is; the others lie evenly between."""
    command_lag: float = 0.2
    """How much longer a command takes than the clock to reach the chip."""
    stuck_lines: int = 0
    """A bit for each data line that always reads as 0."""
    steps: tuple[int, int] = (1, -1)
    """How far the PLL moves the clock when it is told "later", and "earlier"."""


SLOW_MEMORY = Delays(access=6.9, round_trip=5.1)
"""Beyond its datasheet, but with room to spare at 100 MHz."""


class Clocking:
    """Follows the SDRAM's clock, and says which data lines the FPGA reads at the wrong time."""

    def __init__(self, clocks: Clocks, delays: Delays, *, slow: bool) -> None:
        self.hz = clocks.fallback_hz if slow and clocks.fallback_hz else clocks.hz
        self._delays, self._period = delays, 1e9 / self.hz
        self.lead = SDRAM_LEAD_SECONDS * clocks.hz * self._period
        self._controls, self._changed = (0, 0), 0

    def see(self, cycle: int, *, step: int, earlier: int) -> None:
        """The PLL's phase controls. A step is taken as its pulse ends."""
        (was_step, was_earlier), delays = self._controls, self._delays
        if (step, earlier) == self._controls:
            return
        too_soon = (cycle - self._changed) * self._period < STEP_SETTLING
        if too_soon or (earlier != was_earlier and (step or was_step)):
            raise HardwareError(f"the PLL's phase controls were hurried at cycle {cycle:,}")
        self._controls, self._changed = (step, earlier), cycle
        if was_step:
            self.lead -= delays.steps[earlier] * self._period / STEPS_A_CYCLE
        held = self.lead + delays.command_lag
        if min(self._period - held - CHIP_SETUP, held - CHIP_HOLD) < -ROUNDING:
            raise HardwareError(f"the SDRAM cannot read commands at a lead of {self.lead:.2f} ns")

    def margins(self, line: int) -> tuple[float, float]:
        """What a data line has to spare of the FPGA's setup time, and of its hold time."""
        delays = self._delays
        # The chip's edge, as it looks from the input register, after the core's edge.
        edge = delays.round_trip + delays.spread * line / (LINES - 1) - self.lead
        return self._period - edge - delays.access - FPGA_SETUP, edge + delays.hold - FPGA_HOLD

    def faults(self) -> int:
        """For the SDRAM's model: the lines that are late, those that are early, and those stuck."""
        late, early = (
            sum((self.margins(line)[side] < -ROUNDING) << line for line in range(LINES))
            for side in range(2)
        )
        return late | early << LINES | self._delays.stuck_lines << 2 * LINES
