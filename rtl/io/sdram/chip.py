"""The SDRAM chip as its controller sees it: geometry, commands, pins and timing."""

import math
from dataclasses import dataclass
from enum import IntEnum

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.transfer import BEAT_BYTES

DATA_BITS = 16
BURST = BEAT_BYTES * 8 // DATA_BITS
CAS_LATENCY = 3
MODE_REGISTER = CAS_LATENCY << 4 | int(math.log2(BURST))
PRECHARGE_BIT = 10
"""Of the address: all banks for a precharge; for a read or write, close the row afterwards."""

BEAT_ADDRESS = data.StructLayout({"column": 7, "bank": 2, "row": 13})


class Command(IntEnum):
    """RAS, CAS and WE from the top bit down, each 1 when its pin is low."""

    NOP = 0b000
    READ = 0b010
    WRITE = 0b011
    ACTIVATE = 0b100
    PRECHARGE = 0b101
    REFRESH = 0b110
    MODE = 0b111


SDRAM_PINS = wiring.Signature(
    {
        "clock_enable": Out(1),
        "command": Out(Command),
        "bank": Out(2),
        "address": Out(13),
        "mask": Out(1, init=1),
        "drive": Out(1),
        "data_out": Out(DATA_BITS),
        "data_in": In(DATA_BITS),
    }
)
"""Each of these passes through one register in an I/O cell. The chip is always selected."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Least cycles between commands. They hold at any slower clock too."""

    row_to_column: int
    row_active: int
    precharge: int
    write_recovery: int
    refresh: int

    @classmethod
    def at(cls, clock_hz: float) -> "Timing":
        """The slowest figures of the chips that a ULX3S may carry; see docs/sdram.md."""

        def cycles(nanoseconds: float) -> int:
            return max(2, math.ceil(nanoseconds * clock_hz / 1e9))

        return cls(
            row_to_column=cycles(21),
            row_active=cycles(45),
            precharge=cycles(21),
            write_recovery=cycles(15),
            refresh=cycles(70),
        )


def refresh_interval(clock_hz: float) -> int:
    """Most cycles between refreshes."""
    return int(7.8e-6 * clock_hz)
