"""How long memory and the hand-over between engines take."""

from compiler.lowering.pixels import Patches
from rtl.config import Target
from rtl.isa.header import Engine
from rtl.isa.transfer import BEAT_BYTES

TRANSFERS = (Engine.LOAD, Engine.STORE)
TRANSFER_GAP = 4
ENGINE_LATENCY = 50
"""From an engine's last read to the first read of a command that waited for it."""


class Port:
    """The memory port, which loads, stores and instruction fetch share."""

    def __init__(self, target: Target) -> None:
        memory = target.memory
        byte = memory.beat_cycles / BEAT_BYTES
        if memory.row_bytes:
            byte += memory.row_change_cycles / memory.row_bytes
        if memory.refresh_interval:
            byte /= 1 - memory.refresh_cycles / memory.refresh_interval
        self.byte_cycles = byte
        self.word_cycles = byte * target.core.lanes
        self.run_cycles = memory.row_change_cycles
        self.latency = memory.latency

    def transfer(self, words: int, runs: int) -> int:
        return round(words * runs * self.word_cycles) + runs * self.run_cycles + TRANSFER_GAP

    def picture(self, patches: Patches, rows: int) -> int:
        """The longer of reading these rows and of making their words."""
        row = max(patches.picture.row_bytes * self.byte_cycles + self.run_cycles, patches.row_units)
        return round(rows * row) + TRANSFER_GAP
