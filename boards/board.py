"""What the build needs to know about a board. Each file in ``boards/catalogue`` defines one."""

from dataclasses import dataclass

from amaranth.vendor import LatticePlatform

from rtl.config import Target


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

    @property
    def clock_hz(self) -> float:
        return self.clock_mhz * 1e6
