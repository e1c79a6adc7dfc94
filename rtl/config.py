"""Named configurations of the core, and the external memory that each one is given."""

import zlib
from dataclasses import dataclass, replace

from rtl.identity import instruction_set
from rtl.isa.header import Engine


@dataclass(frozen=True, kw_only=True)
class CoreConfig:
    """The size of the core. Every configuration computes the same results."""

    lanes: int
    """Channels in a scratchpad word, and both sides of the pointwise array: 8 or 16."""
    scratchpad_bytes: int
    scratchpad_banks: int
    pointwise_dsps: int
    """DSP blocks that the array may take; its other multipliers are built from logic."""
    depthwise_dsps: int
    depthwise_taps: int = 3
    """Kernel columns that the depthwise engine multiplies at once, in every lane: 3 or 5."""
    depthwise_curve_units: int = 4
    """A 3x3 kernel gives a word only every third cycle, so a few lanes' worth nearly keep up."""
    winograd: bool = False
    """Whether the array can run dense kernels three columns wide in two thirds of the cycles."""
    queue_words: int = 512
    """Depth of each engine's instruction queue."""
    accumulator_pixels: int = 512
    """Most output pixels in one pointwise instruction."""
    general_layers: bool = True
    """Whether to build what the shipped detector can do without: tables, RoIAlign, window max
    pooling and the depthwise engine, whose convolutions then run on the array."""

    @property
    def scratchpad_words(self) -> int:
        return self.scratchpad_bytes // self.lanes

    @property
    def engines(self) -> tuple[Engine, ...]:
        optional = Engine.DEPTHWISE, Engine.TABLE
        return tuple(e for e in Engine if self.general_layers or e not in optional)

    @property
    def identity(self) -> int:
        """32 bits that tell one core from another, so that a host can refuse the wrong program."""
        return zlib.crc32(repr((instruction_set(), self)).encode())


@dataclass(frozen=True, kw_only=True)
class MemoryConfig:
    """External memory as the core's port sees it, in core cycles. A beat is 8 bytes."""

    size_bytes: int
    latency: int
    """From a read request to its first beat, when the memory is idle."""
    beat_cycles: int
    row_bytes: int = 0
    """Size of a DRAM row; 0 if there are none."""
    row_change_cycles: int = 0
    turnaround_cycles: int = 0
    """Lost when reading changes to writing, or back."""
    refresh_interval: int = 0
    refresh_cycles: int = 0


@dataclass(frozen=True, kw_only=True)
class Target:
    """What the compiler and the simulator need to know about a board."""

    name: str
    core: CoreConfig
    memory: MemoryConfig


LARGE = CoreConfig(
    lanes=16,
    scratchpad_bytes=320 * 1024,
    scratchpad_banks=4,
    pointwise_dsps=136,
    depthwise_dsps=16,
    winograd=True,
)
WIDE = replace(LARGE, scratchpad_bytes=448 * 1024, depthwise_taps=5, depthwise_curve_units=8)
"""For a Zynq-7020, which has logic and block RAM to spare."""
MEDIUM = CoreConfig(
    lanes=8,
    scratchpad_bytes=128 * 1024,
    scratchpad_banks=4,
    pointwise_dsps=36,
    depthwise_dsps=24,
)
SMALL = CoreConfig(
    lanes=8,
    scratchpad_bytes=64 * 1024,
    scratchpad_banks=1,
    pointwise_dsps=24,
    depthwise_dsps=0,
    queue_words=16,
    general_layers=False,
)

SDRAM = MemoryConfig(
    size_bytes=32 << 20,
    latency=17,
    beat_cycles=4,
    row_bytes=1024,
    row_change_cycles=1,
    turnaround_cycles=2,
    refresh_interval=780,
    refresh_cycles=13,
)
"""``rtl.io.sdram`` at 100 MHz. A row change is free in a stream and up to 6 cycles otherwise."""
FAST_SDRAM = replace(SDRAM, refresh_interval=975, refresh_cycles=15)
"""The same at 125 MHz, where only a refresh takes more cycles."""
AXI_MEMORY = MemoryConfig(size_bytes=512 << 20, latency=30, beat_cycles=1)

TARGETS = {
    target.name: target
    for target in (
        Target(name="ulx3s-85f", core=LARGE, memory=FAST_SDRAM),
        Target(name="ulx3s-45f", core=MEDIUM, memory=SDRAM),
        Target(name="ulx3s-25f", core=SMALL, memory=SDRAM),
        Target(name="axi", core=WIDE, memory=AXI_MEMORY),
    )
}
"""Ready-made pairs of core and memory. ``boards.registry`` lists what ``--board`` takes."""
DEFAULT_TARGET = "ulx3s-85f"
