"""What the build needs to know about a board. Each file in ``boards/catalogue`` defines one."""

from dataclasses import dataclass

from amaranth.build import Resource
from amaranth.vendor import LatticePlatform

from rtl.clocks import SEARCHING, Clocks
from rtl.config import Target
from rtl.system import Fitted


@dataclass(frozen=True, kw_only=True)
class BoardDefinition:
    """An ECP5 board with a default clock and ``sdram``, ``uart`` and ``led`` resources."""

    platform: type[LatticePlatform]
    target: Target
    clock_mhz: float
    seed: int
    loader_name: str
    """What openFPGALoader calls the board."""
    held_high: tuple[tuple[str, str], ...] = ()
    """Other pins to drive, each as a resource and its subsignal."""
    held_low: tuple[str, ...] = ()
    """Other pins to drive, by their balls' names."""
    ethernet: Resource | None = None
    camera: Resource | None = None
    """``boards.wiring`` makes these two. A camera needs the platform's ``hdmi`` as well."""
    flash: bool = False
    """Whether to start from a store in the platform's ``spi_flash``."""
    phase_search: bool = False
    """Whether to find the SDRAM's phase at power-up, and if need be fall back to 100 MHz."""

    @property
    def fitted(self) -> Fitted:
        return Fitted(ethernet=bool(self.ethernet), camera=bool(self.camera), flash=self.flash)

    @property
    def clock_hz(self) -> float:
        return self.clock_mhz * 1e6

    @property
    def clocks(self) -> Clocks:
        return Clocks(self.clock_hz, SEARCHING.fallback_hz if self.phase_search else None)
